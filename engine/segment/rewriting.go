package segment

import (
	"context"
	"errors"
	"io"
	"math"

	"topicfs/internal/data/datadir"
	"topicfs/internal/data/record"
)

const rewriteBuffer = 1 << 20

// Rewriting is a new segment that compaction or a repair is writing. It belongs to one
// goroutine until swapIn puts the segment into the partition.
type Rewriting struct {
	*Segment
	buf         []byte
	beforeWrite func(size int)
	committed   bool
	// unmeasured stops add from extending the position indexes. It is set from the first
	// batch that may be hidden from readers, whose rendered size add cannot know.
	unmeasured bool
	// undecoded means that add is given no tallies.
	undecoded bool
}

// NewRewriting starts an empty segment, under a name that the next mount removes.
func NewRewriting(h *Dir, base int64, beforeWrite func(size int)) (*Rewriting, error) {
	seg := newSegment(h, base)
	seg.name.Store(&segmentNames{datadir.SegmentName(base) + datadir.LogSuffix + datadir.CleanedSuffix, h.newAlias()})
	if err := datadir.RemoveIfPresent(h.FS, seg.LogPath()); err != nil {
		return nil, err
	}
	if err := seg.create(); err != nil {
		return nil, err
	}
	return &Rewriting{Segment: seg, beforeWrite: beforeWrite, buf: make([]byte, 0, rewriteBuffer)}, nil
}

func (r *Rewriting) Add(b record.Batch, tally record.Tally) error {
	if len(r.buf)+len(b) > rewriteBuffer {
		if err := r.flush(); err != nil {
			return err
		}
	}
	r.buf = append(r.buf, b...)
	r.mu.Lock()
	defer r.mu.Unlock()
	from := r.end
	r.indexBatch(b, r.home.Settings().IndexIntervalBytes)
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

func (r *Rewriting) flush() error {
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

func (r *Rewriting) Abandon() {
	if !r.committed {
		_ = r.Free() // the next Open removes what is left
	}
}

// Finish completes and syncs the file. old is the segments that it replaces.
func (r *Rewriting) Finish(ctx context.Context, old []*Segment) error {
	last := old[len(old)-1]
	sum, err := last.Describe(ctx)
	if err != nil {
		return err
	}
	if reach := max(sum.End.Offset-1, last.Base); r.end.Offset <= reach {
		if err := r.Add(record.Empty(reach, r.end.Position == 0), record.Tally{}); err != nil {
			return err
		}
	}
	if err := r.flush(); err != nil {
		return err
	}
	r.end.Offset = last.Limit().Offset
	// A file's time says when its last record arrived, which retention goes by. After a step of the
	// clock, that need not be the largest of the times.
	r.modified = last.ModTime()
	if err := r.home.FS.Chtimes(r.LogPath(), r.modified); err != nil {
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

// LoadSwap indexes a committed rewriting that a crash has left under its .swap name.
func LoadSwap(ctx context.Context, h *Dir, base int64, name string) (*Segment, error) {
	seg := newSegment(h, base)
	seg.name.Store(&segmentNames{name, h.newAlias()})
	if err := seg.stat(); err != nil {
		return nil, err
	}
	_, err := seg.buildIndexes(ctx, math.MaxInt64, func(*DamageError) bool { return false })
	if err != nil {
		seg.Release()
	}
	return seg, err
}

// AddUnseen is Add for a caller who keeps the batches of aborted transactions, which readers do not see.
func (r *Rewriting) AddUnseen(b record.Batch, tally record.Tally) error {
	r.unmeasured = r.unmeasured || b.Transactional()
	return r.Add(b, tally)
}

// CopyFrom adds a segment's batches, from the one that covers offset on, without decoding them.
func (r *Rewriting) CopyFrom(ctx context.Context, from *Segment, offset int64) error {
	r.undecoded = true
	var w Walker
	defer w.Release()
	err := w.StartNear(ctx, from, offset)
	for err == nil {
		var b record.Batch
		if b, err = w.NextBatch(offset, record.NoEnd); err == nil {
			err = r.Add(b, record.Tally{})
		}
	}
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}

// Commit gives the finished file its .swap name. From then on, a mount after a crash finishes the swap.
func (r *Rewriting) Commit() (*Segment, error) {
	err := r.rename(datadir.SegmentName(r.Base)+datadir.LogSuffix+datadir.SwapSuffix, r.Alias())
	r.committed = err == nil
	return r.Segment, err
}

// TakeOrdinaryNames is the last step of a swap, once the segments that it replaces are gone.
func (s *Segment) TakeOrdinaryNames() error {
	return s.rename(datadir.SegmentName(s.Base)+datadir.LogSuffix, 0)
}
