package engine

import (
	"context"
	"errors"
	"io"
	"math"

	"topicfs/internal/data/datadir"
	"topicfs/internal/data/record"
)

const rewriteBuffer = 1 << 20

// rewriting is a new segment that compaction or a repair is writing. It belongs to one
// goroutine until swapIn puts the segment into the partition.
type rewriting struct {
	*segment
	buf         []byte
	beforeWrite func(size int)
	committed   bool
	// unmeasured stops add from extending the position indexes. It is set from the first
	// batch that may be hidden from readers, whose rendered size add cannot know.
	unmeasured bool
	// undecoded means that add is given no tallies.
	undecoded bool
}

// newRewriting starts an empty segment, under a name that the next mount removes.
func newRewriting(h *home, base int64, beforeWrite func(size int)) (*rewriting, error) {
	seg := newSegment(h, base)
	seg.name.Store(&segmentNames{datadir.SegmentName(base) + datadir.LogSuffix + datadir.CleanedSuffix, h.newAlias()})
	if err := datadir.RemoveIfPresent(h.fs, seg.logPath()); err != nil {
		return nil, err
	}
	if err := seg.create(); err != nil {
		return nil, err
	}
	return &rewriting{segment: seg, beforeWrite: beforeWrite, buf: make([]byte, 0, rewriteBuffer)}, nil
}

func (r *rewriting) add(b record.Batch, tally record.Tally) error {
	if len(r.buf)+len(b) > rewriteBuffer {
		if err := r.flush(); err != nil {
			return err
		}
	}
	r.buf = append(r.buf, b...)
	r.mu.Lock()
	defer r.mu.Unlock()
	from := r.end
	r.indexBatch(b, r.home.settings().IndexIntervalBytes)
	r.end = r.sum.End
	if r.undecoded {
		return nil
	}
	r.noteContents(from, r.end, tally)
	if b.Control() {
		tally = record.Tally{}
	}
	if !r.unmeasured {
		r.measureTally(from, r.end, tally)
	}
	return nil
}

func (r *rewriting) flush() error {
	r.beforeWrite(len(r.buf))
	f, err := r.acquire()
	if err != nil {
		return err
	}
	defer r.file.Release()
	_, err = f.WriteAt(r.buf, r.end.Position-int64(len(r.buf)))
	r.buf = r.buf[:0]
	r.spillIndexes()
	return err
}

func (r *rewriting) abandon() {
	if !r.committed {
		_ = r.free() // the next Open removes what is left
	}
}

// finish completes and syncs the file. old is the segments that it replaces.
func (r *rewriting) finish(ctx context.Context, old []*segment) error {
	last := old[len(old)-1]
	sum, err := last.describe(ctx)
	if err != nil {
		return err
	}
	if reach := max(sum.End.Offset-1, last.base); r.end.Offset <= reach {
		if err := r.add(record.Empty(reach, r.end.Position == 0), record.Tally{}); err != nil {
			return err
		}
	}
	if err := r.flush(); err != nil {
		return err
	}
	r.end.Offset = last.limit().Offset
	// A file's time says when its last record arrived, which retention goes by. After a step of the
	// clock, that need not be the largest of the times.
	r.modified = last.modTime()
	if err := r.home.fs.Chtimes(r.logPath(), r.modified); err != nil {
		return err
	}
	r.FinishIndexes()
	f, err := r.acquire()
	if err != nil {
		return err
	}
	defer r.file.Release()
	return f.Sync()
}

// loadSwap indexes a committed rewriting that a crash has left under its .swap name.
func loadSwap(ctx context.Context, h *home, base int64, name string) (*segment, error) {
	seg := newSegment(h, base)
	seg.name.Store(&segmentNames{name, h.newAlias()})
	if err := seg.stat(); err != nil {
		return nil, err
	}
	_, err := seg.buildIndexes(ctx, math.MaxInt64, func(*DamageError) bool { return false })
	if err != nil {
		seg.release()
	}
	return seg, err
}

// AddUnseen is Add for a caller who keeps the batches of aborted transactions, which readers do not see.
func (r *rewriting) AddUnseen(b record.Batch, tally record.Tally) error {
	r.unmeasured = r.unmeasured || b.Transactional()
	return r.add(b, tally)
}

// CopyFrom adds a segment's batches, from the one that covers offset on, without decoding them.
func (r *rewriting) CopyFrom(ctx context.Context, from *segment, offset int64) error {
	r.undecoded = true
	var w walker
	defer w.release()
	err := w.startNear(ctx, from, offset)
	for err == nil {
		var b record.Batch
		if b, err = w.nextBatch(offset, record.NoEnd); err == nil {
			err = r.add(b, record.Tally{})
		}
	}
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}

// Commit gives the finished file its .swap name. From then on, a mount after a crash finishes the swap.
func (r *rewriting) Commit() (*segment, error) {
	err := r.rename(datadir.SegmentName(r.base)+datadir.LogSuffix+datadir.SwapSuffix, r.Alias())
	r.committed = err == nil
	return r.segment, err
}

// TakeOrdinaryNames is the last step of a swap, once the segments that it replaces are gone.
func (s *segment) TakeOrdinaryNames() error {
	return s.rename(datadir.SegmentName(s.base)+datadir.LogSuffix, 0)
}
