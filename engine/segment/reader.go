package segment

import (
	"context"
	"errors"
	"io"

	"topicfs/internal/data/datadir"
	"topicfs/internal/data/format"
	"topicfs/internal/sys/fault"
)

// PartReader reads the parts of one file, from any byte. It remembers where its last read ended, so reading
// straight through never searches or decodes twice. It belongs to one goroutine at a time.
type PartReader struct {
	how      Rendering
	from     int64
	revision int64

	renderer Renderer
	walker   Walker
	// These four say where the last read ended: in which segment and part, and at which byte as index counts.
	// If seg is nil, the next read must seek.
	seg      *Segment
	start    *partStart
	index    *positionIndex
	rendered int64

	resumeAt int64
	// lastShared is the start of the last large batch that was read, as lastSharedIndex counts. A seek starts
	// there if it can, because from the position index's entry it might first have to decode another large batch.
	lastShared      mark
	lastSharedIndex *positionIndex
}

// NewPartReader returns a reader for a file whose records start at the offset from. revision is the
// directory's revision when the file's parts were measured.
func NewPartReader(how Rendering, from, revision int64) PartReader {
	return PartReader{how: how, from: from, revision: revision, renderer: NewRenderer(how.Format), resumeAt: from}
}

// ResumeAt returns the offset of the first record that has not been read whole, at which a new reader could go on.
func (r *PartReader) ResumeAt() int64 { return r.resumeAt }

// ExpectSeeks makes later seeks within a batch fast, at some cost in memory.
func (r *PartReader) ExpectSeeks() { r.walker.seeksBackward = true }

// Rest must be called when the reader goes idle. It lets go of any large batch, so that the cache can free
// that, and returns how many bytes DropMemory would still give back.
func (r *PartReader) Rest() (memory int) {
	if r.walker.IsInSharedBatch() {
		buf := r.renderer.buf
		r.DropMemory()
		r.renderer.buf = buf // The buffer does not point into the batch, and keeping it saves an allocation.
	}
	return r.walker.MemoryUsed() + r.renderer.MemoryUsed()
}

// DropMemory gives back the reader's buffers. The next read must then seek, except in the batches format,
// where nothing is decoded.
func (r *PartReader) DropMemory() {
	r.walker.DropMemory()
	r.renderer = NewRenderer(r.renderer.format)
	if !r.how.Verbatim() {
		r.seg = nil
	}
}

// Release gives back all that the reader holds, and makes it forget its place. It must be called after an
// error. The reader can be used again.
func (r *PartReader) Release() {
	r.DropMemory()
	r.walker.Release()
	r.seg = nil
}

// Read copies a piece into dst, which must be of the piece's size. Records below the offset expired count
// as deleted, so it fails with ErrGone when it comes to one.
func (r *PartReader) Read(ctx context.Context, p Piece, dst []byte, expired int64) (n int, err error) {
	switch {
	case !r.how.Verbatim():
		n, err = r.renderPiece(ctx, p, dst, expired)
	case p.part.Mixed:
		n, err = r.copyScattered(p, dst, expired)
	default:
		n, err = r.copyExtent(ctx, p, dst, expired)
	}
	return n, explainEnd(err, p)
}

// explainEnd turns io.EOF inside a piece into an error. The segment is then shorter than it was measured
// to be, which must not pass for the end of the file.
func explainEnd(err error, p Piece) error {
	if errors.Is(err, io.EOF) {
		return fault.Of(datadir.ErrShortSegment, "%s is shorter than its index says", p.part.Segment.LogPath())
	}
	return err
}

func (r *PartReader) renderPiece(ctx context.Context, p Piece, dst []byte, expired int64) (int, error) {
	if r.seg != p.part.Segment || r.start != p.part.start || r.rendered != p.rendered {
		if err := r.seek(ctx, p); err != nil {
			return 0, err
		}
	}
	n, err := r.render(dst, expired)
	r.rendered += int64(n)
	if n > 0 && r.renderer.IsMidRecord() {
		r.resumeAt = r.walker.record.Offset
	}
	return n, err
}

// render fills dst from where the reader is. Text has two fast paths that copy lines without decoding each
// record: one within a batch, and one across small batches.
func (r *PartReader) render(dst []byte, expired int64) (int, error) {
	w := &r.walker
	if r.renderer.IsMidRecord() && w.record.Offset < expired {
		return 0, ErrGone
	}
	n := r.renderer.Drain(dst, &w.record)
	for n < len(dst) {
		if r.renderer.format == format.Text && w.batchStart.Offset >= expired {
			if copied, last := w.decoder.CopyLines(dst[n:]); copied > 0 {
				n += copied
				r.resumeAt = last + 1
				if n == len(dst) {
					break
				}
			}
		}
		if !w.decoder.Next(&w.record) {
			if r.renderer.format == format.Text && w.at.Offset >= expired {
				if copied := w.copyBatchLines(dst[n:]); copied > 0 {
					n += copied
					r.resumeAt = w.at.Offset
					continue
				}
			}
			if err := w.decodeMore(); err != nil {
				return n, err
			}
			r.noteShared(r.rendered + int64(n))
			continue
		}
		if w.record.Offset < r.from { // A seek can stop before the file's first record, if the records between render as no bytes.
			continue
		}
		if w.record.Offset < expired {
			r.resumeAt = w.record.Offset
			return n, ErrGone
		}
		n += r.renderer.Put(dst[n:], &w.record)
		r.resumeAt = w.record.Offset + 1
	}
	return n, nil
}

// noteShared remembers at which rendered byte the current batch starts, if it is a large one, for later seeks.
func (r *PartReader) noteShared(rendered int64) {
	if r.walker.shared != nil {
		r.lastShared, r.lastSharedIndex = mark{r.walker.batchStart, rendered}, r.index
	}
}

// seek moves to the first byte of a piece. It jumps to the nearest known batch before that, and decodes from there.
func (r *PartReader) seek(ctx context.Context, p Piece) error {
	r.seg = nil
	r.renderer.pending, r.renderer.hasMoreParts = nil, false
	px, err := p.part.positionIndex(ctx, r.how.Format)
	if err != nil {
		return err
	}
	r.start, r.index = p.part.start, px
	r.renderer.format = px.format
	// The position index may have been rebuilt since the part was measured, and not reach as far now.
	if _, err = px.extend(ctx, p.part.To); err != nil {
		return err
	}
	from, err := px.floor(byRendered, p.rendered)
	if err != nil {
		return err
	}
	if r.start != nil && from.Position < r.start.anchor.Position {
		from = r.start.anchor
	}
	if r.lastSharedIndex == px && r.lastShared.Position > from.Position && r.lastShared.Rendered <= p.rendered {
		from = r.lastShared
	}
	r.walker.start(p.part.Segment, from.Place)
	if err := r.advance(from.Rendered, p.rendered); err != nil {
		return err
	}
	r.seg, r.rendered = p.part.Segment, p.rendered
	return r.seg.CheckSizes(r.revision, r.walker.at.Position)
}

// advance skips the rendered bytes from at to target. If target lies inside a record, the rest of that is left in the renderer.
func (r *PartReader) advance(at, target int64) error {
	w := &r.walker
	// Past damage, the count of rendered bytes may be only an estimate. doubt is that damage, and is
	// returned if the count is still inexact at the target, so that a reader never gets the wrong bytes.
	var doubt error
	for at < target || doubt != nil {
		switch {
		case r.renderer.hasMoreParts:
			r.renderer.nextPart(&w.record)
		case w.decoder.Next(&w.record):
			if format.Bulk(&w.record) <= format.PartSize {
				if size := r.renderer.format.Measure(&w.record, &w.scratch); at+size <= target {
					at += size
					continue
				}
			}
			r.renderer.begin(&w.record)
		default:
			err := w.decodeMore()
			if d, ok := errors.AsType[*DamageError](err); ok {
				var exact bool
				if at, exact, err = r.index.renderedAfter(d); err != nil {
					return err
				}
				if at > target {
					return d
				}
				doubt = d
				if exact {
					doubt = nil
				}
			} else if err != nil {
				return err
			} else if w.shared != nil && doubt == nil {
				r.noteShared(at)
				at += r.skipWithinShared(target - at)
			}
			continue
		}
		if at+int64(len(r.renderer.pending)) > target {
			r.renderer.pending = r.renderer.pending[target-at:]
			return doubt
		}
		at += int64(len(r.renderer.pending))
		r.renderer.pending = nil
	}
	return nil
}

// skipWithinShared jumps over up to size rendered bytes from the start of a large batch, without decoding
// their records. It returns how many bytes it has skipped.
func (r *PartReader) skipWithinShared(size int64) int64 {
	w := &r.walker
	point := w.shared.waypointBefore(r.renderer.format, size, w.seg.dir.Clock)
	w.decoder.Skip(point.record)
	if point.midRecord {
		r.renderer.hasMoreParts = w.decoder.Next(&w.record)
		r.renderer.progress = point.progress
	}
	return point.rendered
}
