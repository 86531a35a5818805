package segment

import (
	"context"
	"errors"
	"io"

	"topicfs/internal/data/datadir"
	"topicfs/internal/data/format"
	"topicfs/internal/sys/fault"
)

// Piece is some bytes of one part. It is a plain value.
type Piece struct {
	part     Part
	rendered int64 // where they start in the segment's rendering
	Size     int64
}

// Piece returns size bytes of the part, from a position in it.
func (p Part) Piece(position, size int64) Piece { return Piece{p, p.skip() + position, size} }

// Segment returns the segment that has the bytes.
func (p Piece) Segment() *Segment { return p.part.Segment }

// PartReader gives the bytes of parts. It remembers where its last read ended, so reading straight
// through never searches or decodes twice. It belongs to one goroutine at a time.
type PartReader struct {
	how      Rendering
	from     int64 // no part has a lower offset
	revision int64 // the directory's, when the parts were measured

	renderer Renderer
	walker   Walker
	// The next byte is at position rendered in seg's rendering, as the part with that entry and
	// that position index counts. If seg is nil, a read must seek.
	seg      *Segment
	entry    *partEntry
	index    *positionIndex
	rendered int64

	resumeAt int64 // the offset of the first record that has not been given whole
	// lastShared is the start of the last shared batch that was read, as sharedIn counts. A seek starts from
	// there if it can. From the position index's entry, it might first decode another large batch.
	lastShared mark
	sharedIn   *positionIndex
}

// NewPartReader returns a reader for parts that start at an offset or later, and were measured at a revision.
func NewPartReader(how Rendering, from, revision int64) PartReader {
	return PartReader{how: how, from: from, revision: revision, renderer: NewRenderer(how.Format), resumeAt: from}
}

// ResumeAt returns the offset at which a new reader would go on without a gap.
func (r *PartReader) ResumeAt() int64 { return r.resumeAt }

// ExpectSeeks makes later seeks within a batch fast, at some cost in memory.
func (r *PartReader) ExpectSeeks() { r.walker.seeksBackward = true }

// Rest comes between the calls of the reader's user. It lets go of a shared batch, and returns how
// much memory DropMemory would give back.
func (r *PartReader) Rest() (memory int) {
	if r.walker.IsInSharedBatch() {
		buf := r.renderer.buf
		r.DropMemory()
		r.renderer.buf = buf // It does not point into the batch, and keeping it saves an allocation.
	}
	return r.walker.MemoryUsed() + r.renderer.MemoryUsed()
}

// DropMemory gives back the reader's memory. The next read must seek, except in the batches format,
// where the reader remembers what it has checked.
func (r *PartReader) DropMemory() {
	r.walker.DropMemory()
	r.renderer = NewRenderer(r.renderer.format)
	if !r.how.Verbatim() {
		r.seg = nil
	}
}

// Release gives up all that the reader has. It can still be used, and must be released after an error.
func (r *PartReader) Release() {
	r.DropMemory()
	r.walker.Release()
	r.seg = nil
}

// Read fills dst, which is as long as the piece. It fails with ErrGone at a record below the offset expired.
func (r *PartReader) Read(ctx context.Context, p Piece, dst []byte, expired int64) (int, error) {
	if r.how.Verbatim() {
		return r.copyPiece(ctx, p, dst, expired)
	}
	if r.seg != p.part.Segment || r.entry != p.part.entry || r.rendered != p.rendered {
		if err := r.seek(ctx, p); err != nil {
			return 0, explainEnd(err, p)
		}
	}
	n, err := r.render(dst, expired)
	r.rendered += int64(n)
	if n > 0 && r.renderer.IsMidRecord() {
		r.resumeAt = r.walker.record.Offset
	}
	return n, explainEnd(err, p)
}

func (r *PartReader) render(dst []byte, expired int64) (int, error) {
	w := &r.walker
	if r.renderer.IsMidRecord() && w.record.Offset < expired {
		return 0, ErrGone
	}
	n := r.renderer.Drain(dst, &w.record)
	for n < len(dst) {
		if r.renderer.format == format.Text && w.batchAt.Offset >= expired {
			if copied, last := w.decoder.CopyLines(dst[n:]); copied > 0 {
				if n, r.resumeAt = n+copied, last+1; n == len(dst) {
					break
				}
			}
		}
		if !w.decoder.Next(&w.record) {
			if r.renderer.format == format.Text && w.at.Offset >= expired {
				if copied := w.copyBatchLines(dst[n:]); copied > 0 {
					n, r.resumeAt = n+copied, w.at.Offset
					continue
				}
			}
			if err := w.decodeMore(); err != nil {
				return n, err
			}
			r.noteShared(r.rendered + int64(n))
			continue
		}
		if w.record.Offset < r.from { // a seek stops short of such records if they take no bytes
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

// noteShared remembers where the batch just begun starts, if it is a shared one.
func (r *PartReader) noteShared(rendered int64) {
	if w := &r.walker; w.shared != nil {
		r.sharedIn, r.lastShared = r.index, mark{w.batchAt, rendered}
	}
}

// explainEnd turns io.EOF inside a piece into an error. The segment is then shorter than
// it was measured to be, which must not pass for the end of the view.
func explainEnd(err error, p Piece) error {
	if errors.Is(err, io.EOF) {
		return fault.Of(datadir.ErrShortSegment, "%s is shorter than its index says", p.part.Segment.LogPath())
	}
	return err
}

func (r *PartReader) seek(ctx context.Context, p Piece) error {
	r.seg, r.renderer.pending, r.renderer.inParts = nil, nil, false
	px, err := r.how.positionIndexOf(ctx, p.part)
	if err != nil {
		return err
	}
	r.entry, r.index, r.renderer.format = p.part.entry, px, px.format
	// The position index may have been rebuilt since it sized the view, and be shorter now.
	if _, err = px.extend(ctx, p.part.To); err != nil {
		return err
	}
	from, err := px.floor(byRendered, p.rendered)
	if err != nil {
		return err
	}
	if r.entry != nil && from.Position < r.entry.anchor.Position {
		from = r.entry.anchor
	}
	if last := r.lastShared; r.sharedIn == px && last.Position > from.Position && last.Rendered <= p.rendered {
		from = last
	}
	r.walker.start(p.part.Segment, from.place)
	if err := r.advance(px, from.Rendered, p.rendered); err != nil {
		return err
	}
	r.seg, r.rendered = p.part.Segment, p.rendered
	return p.part.Segment.CheckSizes(r.revision, r.walker.at.Position)
}

// advance passes over the rendered bytes from at to target.
func (r *PartReader) advance(px *positionIndex, at, target int64) error {
	w := &r.walker
	var doubt error // damage that was passed without learning the exact position after it
	for at < target || doubt != nil {
		switch {
		case r.renderer.inParts:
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
				if at, exact, err = px.renderedAfter(d); err != nil {
					return err
				} else if at > target {
					return d
				}
				if doubt = d; exact {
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
		at, r.renderer.pending = at+int64(len(r.renderer.pending)), nil
	}
	return nil
}

// skipWithinShared passes over up to size bytes from the start of a shared batch,
// without decoding them, and returns how many.
func (r *PartReader) skipWithinShared(size int64) int64 {
	w := &r.walker
	point := w.shared.waypointBefore(r.renderer.format, size, w.seg.home.Clock)
	if w.decoder.Skip(point.record); point.inParts {
		r.renderer.inParts, r.renderer.progress = w.decoder.Next(&w.record), point.progress
	}
	return point.rendered
}
