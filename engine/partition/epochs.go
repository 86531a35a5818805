package partition

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"sync/atomic"

	"topicfs/engine/segmentset"
	"topicfs/internal/data/datadir"
	"topicfs/internal/data/record"
	"topicfs/internal/sys/fault"
)

// NoEpoch is the leader epoch of a partition that keeps none, because it is read-only or a replica.
const NoEpoch = -1

const (
	// restoreRise is how far the epoch rises in a directory that was copied or restored. The original may have gone
	// on to later epochs after the copy was made, and clients ignore a broker whose epoch is below one they have seen.
	restoreRise = 1000
	// maxEpochs bounds the file. A consumer from before the oldest epoch that is kept is told that its epoch ended there.
	maxEpochs = 1000
)

// Clients says what Kafka's clients may have seen of a store's partitions. A store that has never had any
// keeps the epochs that its records came with, so that a broker can take them over.
type Clients struct {
	// Present means that this process serves clients, and Past that an earlier one did.
	Present, Past bool
	// MayHaveSeenLost means that the last process to serve them, which may be a broker, did not close the store.
	MayHaveSeenLost bool
}

// Any reports whether clients may ever have been served.
func (c Clients) Any() bool { return c.Present || c.Past }

// epochs owns a partition's leader epochs, and Kafka's file of them.
//
// A consumer can read records that are not synced yet, and that a power cut then takes. New records get the same
// offsets, and the consumer would skip them. So each batch carries an epoch, and the epoch rises whenever the end of
// the log may have been lost. A consumer that sees a rise asks where its own epoch ended, and goes back to there.
//
// An epoch is on the disk before any batch is given it.
type epochs struct {
	*common
	segments *segmentset.Set
	// starts is never empty. It is replaced whole by loading, or under the appender's mu.
	starts atomic.Pointer[[]datadir.EpochStart]
	// isUnsaved means that loading found no room to save starts.
	isUnsaved atomic.Bool
}

func (e *epochs) all() []datadir.EpochStart { return *e.starts.Load() }

func (e *epochs) current() int32 {
	starts := e.all()
	return starts[len(starts)-1].Epoch
}

// areKept is false for a read-only partition, and for a replica, whose epochs are its cluster's business.
func (e *epochs) areKept() bool { return !e.dir.ReadOnly && !e.store.isReplica }

// LeaderEpoch returns the epoch that new batches get, or NoEpoch.
func (p *Partition) LeaderEpoch() int32 {
	if !p.epochs.areKept() {
		return NoEpoch
	}
	return p.epochs.current()
}

// EpochAt returns the epoch in which an offset was written, or will be. It can be NoEpoch.
func (p *Partition) EpochAt(offset int64) int32 {
	epoch := int32(NoEpoch)
	for _, start := range p.epochs.all() {
		if p.epochs.areKept() && start.Offset <= offset {
			epoch = start.Epoch
		}
	}
	return epoch
}

// EndOfEpoch returns the latest epoch that is not above the one asked for, and the offset after its last record.
// For an epoch that is yet to come, it returns NoEpoch and -1. Without epochs, each lasts to the log's end.
func (p *Partition) EndOfEpoch(asked int32) (epoch int32, end int64) {
	end = p.LogEnd()
	starts := p.epochs.all()
	later := slices.IndexFunc(starts, func(start datadir.EpochStart) bool { return start.Epoch > asked })
	switch {
	case asked < 0:
		return NoEpoch, -1
	case !p.epochs.areKept() || asked == starts[len(starts)-1].Epoch:
		return asked, end
	case later < 0:
		return NoEpoch, -1
	case later == 0:
		return asked, max(starts[0].Offset, p.Start())
	}
	return starts[later-1].Epoch, max(starts[later].Offset, p.Start())
}

// withStart returns a copy of starts that ends with a new epoch. Those that would have no record are left out.
func withStart(starts []datadir.EpochStart, next datadir.EpochStart) []datadir.EpochStart {
	kept := slices.DeleteFunc(slices.Clone(starts), func(start datadir.EpochStart) bool {
		return start.Offset >= next.Offset || start.Epoch >= next.Epoch
	})
	return append(kept[max(0, len(kept)+1-maxEpochs):], next)
}

func (e *epochs) save(starts []datadir.EpochStart) error {
	if err := e.saveForClients(datadir.EpochCheckpoint, datadir.FormatEpochs(starts)); err != nil {
		return fmt.Errorf("cannot save the leader epoch: %w", err)
	}
	e.starts.Store(&starts)
	e.isUnsaved.Store(false)
	return nil
}

// saveForClients replaces one of the partition's files, but not on a full disk. There are too many such files
// for the store's reserve, which must stay free for deleting records.
func (c *common) saveForClients(name string, content []byte) error {
	if err := c.store.Reserve.Require(); err != nil {
		return err
	}
	return c.dir.ReplaceFile(c.store.Reserve, name, content)
}

// ensureSaved must come before each append. The caller holds the appender's mu.
func (e *epochs) ensureSaved() error {
	if !e.isUnsaved.Load() {
		return nil
	}
	return e.save(e.all())
}

// HasSavedEpoch is false while a full disk keeps the leader epoch from being saved.
func (p *Partition) HasSavedEpoch() bool { return !p.epochs.isUnsaved.Load() }

// stamp gives the current epoch to a batch that has no offsets yet.
func (e *epochs) stamp(b record.Batch) { b.SetLeaderEpoch(e.current()) }

// follow keeps the epochs from going back when another partition's batches are copied to the end of this one. A
// batch with a later epoch begins that epoch here, and one with an earlier epoch gets the current one.
func (e *epochs) follow(buf []byte, batches []record.Built) error {
	if !e.areKept() {
		return nil
	}
	starts := e.all()
	latest := e.current()
	next := e.segments.LogEnd()
	for _, built := range batches {
		b := record.Batch(buf[:built.Size])
		if b.LeaderEpoch() > latest {
			latest = b.LeaderEpoch()
			starts = withStart(starts, datadir.EpochStart{Epoch: latest, Offset: next})
		} else if latest > 0 {
			b.SetLeaderEpoch(latest)
		}
		next = b.LastOffset() + 1
		buf = buf[built.Size:]
	}
	if latest == e.current() {
		return nil
	}
	return e.save(starts)
}

// catchUpWith begins a later epoch that a stored batch has, before a client is given that batch. Releases 1 and 2
// copied batches without noting their epochs. It takes the appender's mu.
func (p *Partition) catchUpWith(stored int32) error {
	if !p.epochs.areKept() || stored <= p.epochs.current() {
		return nil
	}
	return p.appender.whileIdle(func() error {
		if err := p.dir.Readable(); err != nil || stored <= p.epochs.current() {
			return err
		}
		return p.epochs.save(withStart(p.epochs.all(), datadir.EpochStart{Epoch: stored, Offset: p.LogEnd()}))
	})
}

// loadEpochs reads the epochs, and begins a new one if clients may have seen records that the log lacks. saved is
// the state file as it was found. That file shows a restore or a lost tail, so it must not be replaced before this.
func (p *Partition) loadEpochs(ctx context.Context, saved state) error {
	if !p.epochs.areKept() {
		return nil
	}
	onDisk, err := datadir.ReadEpochs(p.dir.FS, p.dir.PathOf(datadir.EpochCheckpoint))
	isGarbled := errors.Is(err, datadir.ErrGarbledEpochs)
	if isGarbled {
		p.dir.Report(fmt.Errorf("the leader epochs start again from the last batch's: %w", err))
	} else if err != nil {
		return err
	}
	clients := p.store.Clients
	isRestored := p.arrival.Born != saved.Arrival.Born && !p.isNew && !p.dir.FromBroker
	starts := onDisk
	if len(starts) == 0 {
		// A missing file usually stands for epoch 0. But releases 1 and 2 noted no epochs, nor an arrival, and a
		// replica notes none that its snapshot could have.
		starts = p.guessEpochs(ctx, isGarbled || saved.Arrival == arrival{} || saved.Arrival.Born == bornOfSnapshot)
	}
	end := p.LogEnd()
	last := starts[len(starts)-1]
	var rise int64
	switch {
	case clients.Past && (isRestored || isGarbled):
		rise = restoreRise
	case p.isNew:
	case clients.MayHaveSeenLost, clients.Past && max(saved.Synced, last.Offset) > end:
		rise = 1
	}
	if next := int64(max(last.Epoch, saved.UnsavedEpoch)) + rise; next > int64(last.Epoch) {
		starts = withStart(starts, datadir.EpochStart{Epoch: int32(min(next, math.MaxInt32)), Offset: end})
	} else if last.Offset > end { // A copy had begun these epochs, and a power cut took their records.
		starts = slices.DeleteFunc(slices.Clone(starts), func(start datadir.EpochStart) bool { return start.Offset > end })
	}
	if len(starts) == 0 {
		starts = firstEpochs
	}
	p.epochs.starts.Store(&starts)
	needsNoFile := onDisk == nil && !isGarbled && slices.Equal(starts, firstEpochs)
	p.epochs.isUnsaved.Store(!needsNoFile && !slices.Equal(starts, onDisk))
	// A full disk must not keep the partition from loading, or its records could not be deleted.
	if err := p.epochs.ensureSaved(); !fault.IsFull(err) {
		return err
	}
	return nil
}

// noteUnsavedEpoch puts an epoch that found no room into the state, whose file is overwritten and so needs none.
// Otherwise the next load could arrive at a lower one. A state file that is not right is about to be replaced.
func (p *Partition) noteUnsavedEpoch(found state, stateFileIsRight bool) error {
	if p.HasSavedEpoch() {
		return nil
	}
	found.UnsavedEpoch = p.epochs.current()
	p.durability.restore(found)
	if !stateFileIsRight {
		return nil
	}
	if err := p.durability.resyncState(found); !fault.IsFull(err) { // On some filesystems even overwriting takes room.
		return err
	}
	return nil
}

// firstEpochs is what a missing file stands for.
var firstEpochs = []datadir.EpochStart{{Epoch: 0, Offset: 0}}

// guessEpochs returns the epochs of a partition that has no file of them. With readsLog, it looks at the last batch.
func (p *Partition) guessEpochs(ctx context.Context, readsLog bool) []datadir.EpochStart {
	end := p.LogEnd()
	if end == 0 {
		return []datadir.EpochStart{{Epoch: p.topic.FirstEpoch(), Offset: 0}}
	}
	if !readsLog {
		return firstEpochs
	}
	for last, err := range p.Batches(ctx, record.Offsets(max(end-1, p.Start()), end)) {
		if err == nil && last.LeaderEpoch > 0 {
			return withStart(firstEpochs, datadir.EpochStart{Epoch: last.LeaderEpoch, Offset: last.FirstOffset})
		}
	}
	return firstEpochs
}
