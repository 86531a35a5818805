package segment

import (
	"context"
	"errors"
	"io"

	"topicfs/internal/data/datadir"
	"topicfs/internal/data/record"
	"topicfs/internal/sys/vfs"
)

const rewriteBuffer = 1 << 20

// Rewriting writes a new segment to replace old ones, for compaction, packing, a repair, or to free the
// space of deleted records. One goroutine adds the batches, and then calls Finish and Commit, or else Abandon.
type Rewriting struct {
	seg         *Segment
	buf         []byte
	beforeWrite func(size int)
	committed   bool
	// unmeasured is set from the first batch that readers may not see, since Add cannot know its rendered
	// size. The first reader then measures the rest.
	unmeasured bool
	// undecoded means that Add is given empty tallies, so it knows neither dates nor sizes.
	undecoded bool
	// packs is the segment of which this one is a packed copy, or nil if it may have other records.
	packs *Segment
}

// NewRewriting starts an empty segment as BASE.log.cleaned, which the next mount removes if the work is cut
// short. It calls beforeWrite before each write, so that the caller can make room.
func NewRewriting(dir *Dir, base int64, beforeWrite func(size int)) (*Rewriting, error) {
	s := newSegment(dir, base, fileNames{ordinaryNames(base).log + datadir.CleanedSuffix, dir.newAlias()})
	if err := datadir.RemoveIfPresent(dir.FS, s.LogPath()); err != nil {
		return nil, err
	}
	if err := s.createFiles(); err != nil {
		return nil, err
	}
	return &Rewriting{seg: s, beforeWrite: beforeWrite, buf: make([]byte, 0, rewriteBuffer)}, nil
}

// Add appends a batch, given a tally of its records. The batch must not belong to an aborted transaction.
func (r *Rewriting) Add(b record.Batch, tally record.Tally) error {
	if len(r.buf)+len(b) > rewriteBuffer {
		if err := r.flush(); err != nil {
			return err
		}
	}
	r.buf = append(r.buf, b...)
	s := r.seg
	s.mu.Lock()
	defer s.mu.Unlock()
	from := s.end
	s.indexBatch(b, s.dir.Settings().IndexIntervalBytes)
	s.end = s.sum.End
	if r.undecoded {
		return nil
	}
	s.noteContents(from, s.end, tally)
	if b.Control() { // Readers never see a marker, so it renders no bytes.
		tally = record.Tally{}
	}
	if !r.unmeasured {
		s.measureTally(from, s.end, tally)
	}
	return nil
}

// AddUnseen is like Add, but the batch may belong to an aborted transaction, whose records readers do not see.
func (r *Rewriting) AddUnseen(b record.Batch, tally record.Tally) error {
	r.unmeasured = r.unmeasured || b.Transactional()
	return r.Add(b, tally)
}

// CopyFrom adds a segment's batches, from the one that covers offset on, without decoding them.
func (r *Rewriting) CopyFrom(ctx context.Context, from *Segment, offset int64) error {
	r.undecoded = true
	var w Walker
	defer w.Release()
	if err := w.StartNear(ctx, from, offset); err != nil {
		return err
	}
	for {
		b, err := w.NextBatch(offset, record.NoEnd)
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if err := r.Add(b, record.Tally{}); err != nil {
			return err
		}
	}
}

func (r *Rewriting) flush() error {
	r.beforeWrite(len(r.buf))
	return r.seg.withLog(func(f vfs.File) error {
		_, err := f.WriteAt(r.buf, r.seg.end.Position-int64(len(r.buf)))
		r.buf = r.buf[:0]
		r.seg.spillIndexes()
		return err
	})
}

// Finish completes and syncs the new segment, which is to replace the segments in old.
func (r *Rewriting) Finish(ctx context.Context, old []*Segment) error {
	s := r.seg
	last := old[len(old)-1]
	facts, err := last.Describe(ctx)
	if err != nil {
		return err
	}
	// The new log must reach into the last old segment, if only with an empty batch. After a crash, that is
	// all that tells which segments it replaces.
	if reach := max(facts.End.Offset-1, last.Base); s.end.Offset <= reach {
		if err := r.Add(record.Empty(reach, s.end.Position == 0), record.Tally{}); err != nil {
			return err
		}
	}
	if err := r.flush(); err != nil {
		return err
	}
	s.end.Offset = last.Limit().Offset
	// Retention takes a log's modification time for the arrival of its last record, so the new log gets
	// that of the last old one.
	s.modified = last.ModTime()
	if err := s.dir.FS.Chtimes(s.LogPath(), s.modified); err != nil {
		return err
	}
	s.FinishIndexes()
	return s.withLog(func(f vfs.File) error { return f.Sync() })
}

// Commit renames the finished log to BASE.log.swap, and returns its segment. From then on, a mount after a
// crash finishes replacing the old segments.
func (r *Rewriting) Commit() (*Segment, error) {
	if r.packs != nil {
		if err := r.seg.descendFrom(r.packs); err != nil {
			return nil, err
		}
	}
	err := r.seg.rename(fileNames{ordinaryNames(r.seg.Base).log + datadir.SwapSuffix, r.seg.Alias()})
	r.committed = err == nil
	return r.seg, err
}

// Abandon removes the new segment, unless it has been committed.
func (r *Rewriting) Abandon() {
	if !r.committed {
		_ = r.seg.Free() // If this fails, the next mount removes the files.
	}
}

// TakeOrdinaryNames renames a compacted segment from BASE.log.swap to BASE.log, with its indexes. The
// segments that it replaces must be gone by then.
func (s *Segment) TakeOrdinaryNames() error { return s.rename(ordinaryNames(s.Base)) }
