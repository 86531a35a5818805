package partition

import (
	"sync/atomic"

	"topicfs/engine/segment"
	"topicfs/internal/syntax/settings"
	"topicfs/internal/sys/fault"
	"topicfs/internal/sys/handover"
)

// common is what all of a partition's parts share: the directory, the settings, and whether the
// partition still takes writes.
type common struct {
	dir     *segment.Dir
	store   *Resources
	topic   PartitionTopic
	flusher *flusher

	arrived   arrival               // set by loading
	lastStamp atomic.Int64          // the last time that was given to a record; moved by appends
	failed    atomic.Pointer[error] // why writes are refused; once it is set, it stays
	// hasTransactions is false only if the log is known to have none. It is set before the first is written.
	hasTransactions atomic.Bool

	counts counts
}

// PartitionTopic is what a partition needs of its topic.
type PartitionTopic interface {
	Name() string
	// Settings returns those that are in force. They must not be changed.
	Settings() *settings.Settings
	// OthersThan returns the topic's other partitions, loaded or not.
	OthersThan(p *Partition) []*Partition
	// Grew is told of each append, with the end that readers now see. It must be quick, and must not use the partition.
	Grew(name string, number int, end int64)
	// StartMoved is told when a partition's start has moved.
	StartMoved(p *Partition) error
}

func (c *common) writable() error {
	if err := c.failed.Load(); err != nil {
		return *err
	}
	if c.dir.ReadOnly {
		return ErrReadOnly
	}
	return c.dir.Readable()
}

func (c *common) failureKey() handover.Key {
	return handover.Key{Kind: handover.Failure, Name: c.dir.Name}
}

// fail makes the partition refuse writes, because what the disk holds is no longer known. After a
// failed fsync, a second one can succeed without writing anything.
func (c *common) fail(cause error) error {
	if gone := c.dir.Readable(); gone != nil {
		return gone
	}
	err := fault.Of(ErrFailed, "%s refuses writes since %w", c.dir.Name, cause)
	if c.failed.CompareAndSwap(nil, &err) {
		c.store.ForSets.Stash.Apply(handover.Put(c.failureKey(), err.Error()))
		c.dir.Report(err)
	}
	return *c.failed.Load()
}

// restoreFailure keeps a restart of the worker from letting writes in again.
func (c *common) restoreFailure() {
	if cause, found := handover.Load[string](c.store.ForSets.Stash, c.failureKey()); found {
		c.failed.Store(new(fault.Of(ErrFailed, "%s", cause)))
	}
}

// segmentOwner is a partition as its segments see it.
type segmentOwner struct{ p *Partition }

func (o segmentOwner) Settings() *settings.Settings { return o.p.topic.Settings() }
func (o segmentOwner) End() int64                   { return o.p.End() }
func (o segmentOwner) MayHaveTransactions() bool    { return o.p.MayHaveTransactions() }
func (o segmentOwner) Report(err error)             { o.p.store.ReportAt(o.p.dir.Name, err) }
func (o segmentOwner) Fail(cause error) error       { return o.p.fail(cause) }
func (o segmentOwner) SaveLater(s *segment.Segment) { o.p.flusher.saveLater(s) }
func (o segmentOwner) SaveSoon(s *segment.Segment)  { o.p.flusher.saveSoon(s) }

func (o segmentOwner) OutcomeOf(s *segment.Segment, producer, offset int64) (segment.Outcome, error) {
	return o.p.producers.outcomeOf(s, producer, offset)
}
