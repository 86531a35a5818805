package partition

import (
	"sync/atomic"

	"topicfs/engine/segment"
	"topicfs/internal/data/datadir"
	"topicfs/internal/syntax/settings"
	"topicfs/internal/sys/fault"
	"topicfs/internal/sys/handover"
)

// Topic is what a partition needs of its topic.
type Topic interface {
	Name() string
	// Settings returns the topic's current settings. The caller must not change them.
	Settings() *settings.Settings
	// IDToSave returns the id by which Kafka's clients know the topic, and whether its partitions are to save it.
	IDToSave() (_ datadir.TopicID, isWanted bool)
	// FirstEpoch returns the leader epoch with which a new partition begins.
	FirstEpoch() int32
	// OthersThan returns the topic's other partitions, loaded or not.
	OthersThan(p *Partition) []*Partition
	// Grew is told of each append, and of a cursor that moves back, with the end that readers now see. It runs
	// inside the append, so it must be quick and must not use the partition.
	Grew(name string, number int, end int64)
	// StartMoved is told when a partition's oldest records have been deleted, so that it can
	// update Kafka's checkpoint of start offsets.
	StartMoved(p *Partition) error
}

// common is what a partition's parts share: the directory, the settings, the counters, and whether
// the partition still takes writes.
type common struct {
	dir     *segment.Dir
	store   *Resources
	topic   Topic
	flusher *flusher
	counts  counts

	lastStamp atomic.Int64          // the last timestamp that an append gave to records that had none
	failed    atomic.Pointer[error] // why writes are refused; once it is set, it stays
}

// Writable returns why the partition takes no writes, or nil if it takes them.
func (c *common) Writable() error {
	if err := c.failed.Load(); err != nil {
		return *err
	}
	if c.dir.ReadOnly {
		return ErrReadOnly
	}
	return c.dir.Readable()
}

// fail makes the partition refuse writes, because what the disk holds is no longer known. Trying
// again would not help: after a failed fsync, a second one can succeed without writing anything.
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

// restoreFailure goes on refusing writes if the last process of this mount did. Otherwise a reload
// or a crash would let writes in again after a failed sync.
func (c *common) restoreFailure() {
	if cause, found := handover.Load[string](c.store.ForSets.Stash, c.failureKey()); found {
		c.failed.Store(new(fault.Of(ErrFailed, "%s", cause)))
	}
}

func (c *common) failureKey() handover.Key {
	return handover.Key{Kind: handover.Failure, Name: c.dir.Name}
}

// segmentOwner implements segment.Owner, without adding those methods to Partition.
type segmentOwner struct{ p *Partition }

func (o segmentOwner) Settings() *settings.Settings { return o.p.topic.Settings() }
func (o segmentOwner) End() int64                   { return o.p.End() }
func (o segmentOwner) MayHaveTransactions() bool    { return o.p.MayHaveTransactions() }
func (o segmentOwner) Report(err error)             { o.p.store.ReportAt(o.p.dir.Name, err) }
func (o segmentOwner) Fail(cause error) error       { return o.p.fail(cause) }
func (o segmentOwner) SaveLater(s *segment.Segment) { o.p.flusher.saveLater(s) }
func (o segmentOwner) SaveSoon(s *segment.Segment)  { o.p.flusher.saveSoon(s) }

func (o segmentOwner) FollowPacking(s *segment.Segment) bool { return o.p.followPacking(s) }

func (o segmentOwner) OutcomeOf(s *segment.Segment, producer, offset int64) (segment.Outcome, error) {
	return o.p.producers.outcomeOf(s, producer, offset)
}
