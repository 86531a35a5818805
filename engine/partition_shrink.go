package engine

import (
	"context"
	"errors"
	"fmt"
	"math"
	"sort"

	"topicfs/internal/data/datadir"
	"topicfs/internal/data/record"
	"topicfs/internal/sys/fault"
)

// Records before the start keep their bytes until their segment goes. Where that matters, the rest of
// the segment is copied to a new one, and swapped in as after compaction. A hole could not be read by Kafka.

// TrimTo deletes the oldest batches, and frees their space, for as long as size bytes of log remain.
// It cuts only inside the oldest segment.
func (p *Partition) TrimTo(ctx context.Context, size int64) error {
	segments := p.segments.all()
	for _, seg := range segments {
		size -= seg.limit().Position
	}
	offset, err := segments[0].offsetAtByte(ctx, -size)
	if err == nil && min(offset, p.End()) > p.Start() {
		err = p.deleteBefore(min(offset, p.End()))
	}
	if err != nil {
		return err
	}
	return p.dropDeleted(p.room())
}

// offsetAtByte returns where the batch that has a byte of the log starts, or else the last batch.
func (s *segment) offsetAtByte(ctx context.Context, position int64) (offset int64, err error) {
	offset = s.base
	sort.Search(int(s.limit().Offset-s.base), func(i int) bool {
		start, _, failure := s.locateBatch(ctx, s.base+int64(i))
		if err = errors.Join(err, failure); start.Position <= position {
			offset = max(offset, start.Offset)
		}
		return start.Position > position
	})
	return offset, err
}

func (p *Partition) freeOnDisk() int64 {
	free, err := p.disk.FreeBytes(p.dataDir)
	if err != nil {
		return math.MaxInt64
	}
	return free
}

// room returns how many bytes a copy may take.
func (p *Partition) room() int64 {
	free := p.freeOnDisk()
	if q := p.quota; q != nil && q.used() <= q.max { // past the quota, a copy is the way back
		free = min(free, q.max-q.used())
	}
	return free
}

// freeIfShort frees the deleted records in the oldest segment, if space is short enough to be worth a
// copy. If that fails they are deleted all the same, so it only reports.
func (p *Partition) freeIfShort() {
	head := p.segments.all()[0]
	if head.base >= p.Start() {
		return
	}
	size, room, isFull := head.limit().Position, p.room(), p.IsOutOfSpace()
	if room >= size && !isFull {
		return
	}
	first, _, err := head.locateBatch(context.Background(), p.Start())
	if err == nil && (isFull || first.Position >= size/4) {
		err = p.dropDeleted(p.room())
	}
	if err != nil {
		p.report(err)
	}
}

// dropDeleted replaces the oldest segment by one without the batches before the start. It does
// nothing while compaction is rewriting, which drops them too.
func (p *Partition) dropDeleted(room int64) error {
	if !p.rewriting.TryLock() {
		return nil
	}
	defer p.rewriting.Unlock()
	ctx, head := context.Background(), p.segments.all()[0]
	first, _, err := head.locateBatch(ctx, p.Start())
	if err != nil || first.Position == 0 {
		return err
	}
	size, room := head.limit().Position, min(room, math.MaxInt64/2)+datadir.ReserveSize/2
	if size-first.Position > room {
		err = datadir.ErrDiskFull
	} else if err = p.copyFrom(ctx, head, first); errors.Is(err, errSegmentGone) {
		return nil
	}
	if !fault.IsFull(err) {
		return err
	}
	advice := fmt.Sprintf("deleting before offset %d frees all its %d bytes", head.limit().Offset, size)
	if offset, err := head.offsetAtByte(ctx, size-room/2); err == nil && offset > p.Start() {
		if at, _, _ := head.locateBatch(ctx, offset); size-at.Position <= room {
			advice += fmt.Sprintf(", and before offset %d about %d", offset, at.Position)
		}
	}
	return fault.Of(errNothingFreed, "the deleted records keep their space, as there is no room to copy the %d bytes that follow them in their segment; %s", size-first.Position, advice)
}

func (p *Partition) copyFrom(ctx context.Context, head *segment, first place) error {
	if err := p.appender.whileIdle(func() error {
		if err := p.writable(); err != nil || p.segments.active() != head {
			return err
		}
		return p.reserve.Spend(func() error { return p.appender.roll(p.LogEnd()) })
	}); err != nil {
		return err
	}
	if err := head.prepare(ctx); err != nil {
		return err
	}
	_, err := p.rewrite(ctx, []*segment{head}, func(out *rewriting) (bool, error) {
		out.undecoded = true
		return true, copyBatches(head, first, out)
	})
	return err
}

func copyBatches(from *segment, first place, to *rewriting) error {
	var w walker
	defer w.release()
	for w.start(from, first); ; {
		b, err := w.nextBatch(0, NoEnd)
		if isEnd(err) {
			return nil
		} else if err == nil {
			err = to.add(b, record.Tally{})
		}
		if err != nil {
			return err
		}
	}
}
