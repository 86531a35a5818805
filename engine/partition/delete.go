package partition

import (
	"context"
	"errors"
	"fmt"
	"math"
	"syscall"

	"topicfs/engine/segment"
	"topicfs/engine/segmentset"
	"topicfs/internal/data/datadir"
	"topicfs/internal/sys/fault"
)

// DeleteBefore durably moves the start up to offset, and removes the segments that lie wholly below it.
// If disk space is short, it also frees the deleted records in the segment that has the new start.
func (p *Partition) DeleteBefore(offset int64) error {
	if end := p.End(); offset > end {
		return segmentset.PastTheEnd(offset, p.Start(), end)
	}
	if end := p.DeletableEnd(); offset > end {
		return fault.New(syscall.EBUSY, "a transaction is open from offset %d, so nothing from there on can be deleted yet", end)
	}
	if err := p.deleteBefore(offset); err != nil {
		return err
	}
	if err := p.freeDeletedIfShort(); err != nil {
		p.dir.Report(err) // The records are deleted all the same, so the call has not failed.
	}
	return nil
}

// DeletableEnd returns the offset below which records may be deleted. That is End, but even where readers see
// open transactions, it stops at the first that the store's coordinator may yet commit.
func (p *Partition) DeletableEnd() int64 {
	end := p.End()
	for _, open := range p.OpenTransactions() {
		if open.Producer.IsCoordinatedHere() && !p.store.isReplica {
			return min(end, max(open.First, p.Start()))
		}
	}
	return end
}

// deleteBefore moves the start up to offset, which must not be past the log's end, and removes whole segments.
func (p *Partition) deleteBefore(offset int64) error {
	// The last segment cannot be removed. If all its records are to go, an empty one must first follow it.
	err := p.appender.rollIf(func(active *segment.Segment) bool { return offset >= p.LogEnd() && offset > active.Base })
	if err != nil {
		return err
	}
	if err := p.upkeep.moveStart(offset); err != nil {
		return err
	}
	return p.topic.StartMoved(p)
}

// TrimTo deletes the oldest batches and frees their space, but leaves at least size bytes of log.
// It deletes only within the oldest segment.
func (p *Partition) TrimTo(ctx context.Context, size int64) error {
	segments := p.segments.All()
	offset, err := segments[0].OffsetAtByte(ctx, sizeOf(segments)-size)
	if err != nil {
		return err
	}
	offset = min(offset, p.DeletableEnd())
	if offset > p.Start() {
		if err := p.deleteBefore(offset); err != nil {
			return err
		}
	}
	return p.freeDeleted(p.roomToCopy())
}

// DeleteOldest deletes the oldest segment to make room for a quota, and returns the offsets [from, to) that
// went. Of a segment larger than largest bytes, it deletes only the first wanted bytes. That is raised to a
// quarter of the segment, since the rest must be copied to free them. It deletes nothing from the offset spared on.
func (p *Partition) DeleteOldest(wanted, largest, spared int64) (from, to int64, _ error) {
	oldest := p.segments.All()[0]
	size := oldest.Limit().Position
	from, to = p.Start(), oldest.Limit().Offset
	if part := max(wanted, size/4); size > largest && part < size {
		inside, err := oldest.OffsetAtByte(context.Background(), part)
		if errors.Is(err, segment.ErrGone) { // The cleaner has just replaced it, which may have made the room.
			return from, from, nil
		}
		if err == nil && inside > from {
			to = inside
		}
	}
	if from >= spared {
		return from, from, nil
	}
	to = min(max(to, from+1), p.DeletableEnd(), spared)
	if err := p.deleteBefore(to); err != nil {
		return 0, 0, err
	}
	if err := p.freeDeleted(p.freeOnDisk()); err != nil {
		p.dir.Report(err) // The next call deletes more of the segment, and so has less to copy.
	}
	p.segments.FreeEarly()
	p.counts.quotaCuts.Add(1)
	return from, to, nil
}

// freeDeletedIfShort frees the deleted records in the oldest segment, if appends are being refused for lack of
// space. It also does so if they are a quarter of a segment that is larger than the room that is left.
func (p *Partition) freeDeletedIfShort() error {
	oldest := p.segments.All()[0]
	if oldest.Base >= p.Start() {
		return nil
	}
	size := oldest.Limit().Position
	isFull := p.IsOutOfSpace()
	if !isFull && p.roomToCopy() >= size {
		return nil
	}
	deletedBytes, err := oldest.PositionOf(context.Background(), p.Start())
	if err != nil || !isFull && deletedBytes < size/4 {
		return err
	}
	return p.freeDeleted(p.roomToCopy())
}

// freeDeleted frees the batches before the start in the oldest segment, by copying the rest to a new segment
// of at most room bytes. Punching a hole would be cheaper, but Kafka could not read the file.
func (p *Partition) freeDeleted(room int64) error {
	if !p.dir.Settings().Compact {
		p.rewriting.Lock() // A packing may be under way, and it keeps the deleted batches.
	} else if !p.rewriting.TryLock() {
		return nil // Compaction can take long, and it drops the deleted batches too.
	}
	defer p.rewriting.Unlock()
	ctx := context.Background()
	oldest := p.segments.All()[0]
	start := p.Start()
	deletedBytes, err := oldest.PositionOf(ctx, start)
	if err != nil || deletedBytes == 0 {
		return err
	}
	size := oldest.Limit().Position
	room = min(room, math.MaxInt64/2) + datadir.ReserveSize/2
	if size-deletedBytes <= room {
		err := p.rewriteFrom(ctx, oldest, start)
		if errors.Is(err, segment.ErrGone) {
			return nil
		}
		if !fault.IsFull(err) {
			return err
		}
	}
	advice := fmt.Sprintf("deleting before offset %d frees all its %d bytes", oldest.Limit().Offset, size)
	if offset, err := oldest.OffsetAtByte(ctx, size-room/2); err == nil && offset > p.Start() {
		if freed, _ := oldest.PositionOf(ctx, offset); size-freed <= room {
			advice += fmt.Sprintf(", and before offset %d about %d", offset, freed)
		}
	}
	return fault.New(syscall.ENOSPC, "the deleted records keep their space, as there is no room to copy the %d bytes that follow them in their segment; %s", size-deletedBytes, advice)
}

// rewriteFrom replaces seg by a copy of its batches from the offset start on.
func (p *Partition) rewriteFrom(ctx context.Context, seg *segment.Segment, start int64) error {
	if err := p.appender.rollIf(func(active *segment.Segment) bool { return active == seg }); err != nil {
		return err
	}
	_, err := p.Rewrite(ctx, []*segment.Segment{seg}, func(out *segment.Rewriting) (bool, error) {
		return true, out.CopyFrom(ctx, seg, start)
	})
	return err
}
