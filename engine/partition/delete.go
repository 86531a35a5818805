package partition

import (
	"context"
	"errors"
	"fmt"
	"math"
	"syscall"

	"topicfs/engine/segment"
	"topicfs/internal/data/datadir"
	"topicfs/internal/sys/fault"
)

// Records before the start keep their bytes until their segment goes. Where that matters, the rest of
// the segment is copied to a new one, and swapped in as after compaction. A hole could not be read by Kafka.

// TrimTo deletes the oldest batches, and frees their space, for as long as size bytes of log remain.
// It cuts only inside the oldest segment.
func (p *Partition) TrimTo(ctx context.Context, size int64) error {
	segments := p.segments.All()
	for _, seg := range segments {
		size -= seg.Limit().Position
	}
	offset, err := segments[0].OffsetAtByte(ctx, -size)
	if err == nil && min(offset, p.End()) > p.Start() {
		err = p.deleteBefore(min(offset, p.End()))
	}
	if err != nil {
		return err
	}
	return p.dropDeleted(p.room())
}

func (p *Partition) freeOnDisk() int64 {
	free, err := p.dir.Disk.FreeBytes(p.store.dataDir)
	if err != nil {
		return math.MaxInt64
	}
	return free
}

// room returns how many bytes a copy may take.
func (p *Partition) room() int64 {
	return min(p.freeOnDisk(), p.store.Quota.Room())
}

// freeIfShort frees the deleted records in the oldest segment, if space is short enough to be worth a
// copy. If that fails they are deleted all the same, so it only reports.
func (p *Partition) freeIfShort() {
	head := p.segments.All()[0]
	if head.Base >= p.Start() {
		return
	}
	size, room, isFull := head.Limit().Position, p.room(), p.IsOutOfSpace()
	if room >= size && !isFull {
		return
	}
	first, err := head.PositionOf(context.Background(), p.Start())
	if err == nil && (isFull || first >= size/4) {
		err = p.dropDeleted(p.room())
	}
	if err != nil {
		p.dir.Report(err)
	}
}

// dropDeleted replaces the oldest segment by one without the batches before the start. It does
// nothing while compaction is rewriting, which drops them too.
func (p *Partition) dropDeleted(room int64) error {
	if !p.rewriting.TryLock() {
		return nil
	}
	defer p.rewriting.Unlock()
	ctx, head := context.Background(), p.segments.All()[0]
	start := p.Start()
	first, err := head.PositionOf(ctx, start)
	if err != nil || first == 0 {
		return err
	}
	size, room := head.Limit().Position, min(room, math.MaxInt64/2)+datadir.ReserveSize/2
	if size-first > room {
		err = datadir.ErrDiskFull
	} else if err = p.copyFrom(ctx, head, start); errors.Is(err, segment.ErrGone) {
		return nil
	}
	if !fault.IsFull(err) {
		return err
	}
	advice := fmt.Sprintf("deleting before offset %d frees all its %d bytes", head.Limit().Offset, size)
	if offset, err := head.OffsetAtByte(ctx, size-room/2); err == nil && offset > p.Start() {
		if at, _ := head.PositionOf(ctx, offset); size-at <= room {
			advice += fmt.Sprintf(", and before offset %d about %d", offset, at)
		}
	}
	return fault.New(syscall.ENOSPC, "the deleted records keep their space, as there is no room to copy the %d bytes that follow them in their segment; %s", size-first, advice)
}

func (p *Partition) copyFrom(ctx context.Context, head *segment.Segment, start int64) error {
	if err := p.appender.whileIdle(func() error {
		if err := p.writable(); err != nil || p.segments.Active() != head {
			return err
		}
		return p.store.Reserve.Spend(func() error { return p.appender.roll(p.LogEnd()) })
	}); err != nil {
		return err
	}
	_, err := p.Rewrite(ctx, []*segment.Segment{head}, func(out *segment.Rewriting) (bool, error) {
		return true, out.CopyFrom(ctx, head, start)
	})
	return err
}
