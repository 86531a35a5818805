package engine

import (
	"context"
	"errors"
	"syscall"

	"topicfs/internal/fault"
	"topicfs/internal/format"
)

// renderer writes records into a caller's buffer, and keeps what does not fit.
type renderer struct {
	format  *format.Format
	spill   []byte
	pending []byte
}

func (r *renderer) drain(dst []byte) int {
	n := copy(dst, r.pending)
	r.pending = r.pending[n:]
	return n
}

// put renders rec straight into dst, unless it might not fit.
func (r *renderer) put(dst []byte, rec *Record) int {
	const worstExpansion, fixedFields = 6, 128
	if len(dst) >= worstExpansion*(len(rec.Key)+len(rec.Value))+fixedFields {
		if r.pending = r.format.Render(dst[:0:len(dst)], rec); len(r.pending) <= len(dst) {
			n := len(r.pending)
			r.pending = nil
			return n
		}
		return r.drain(dst)
	}
	r.hold(rec, 0)
	return r.drain(dst)
}

// hold renders rec, less its first skip bytes, for a later drain.
func (r *renderer) hold(rec *Record, skip int64) {
	r.spill = r.format.Render(r.spill[:0], rec)
	r.pending = r.spill[skip:]
}

// ViewReader reads a view. It remembers where its last read ended, so reading
// straight through never searches or decodes twice.
type ViewReader struct {
	view *View
	renderer
	walker walker
	// seg and rendered say which byte comes next. A nil seg means none.
	seg      *segment
	rendered int64
	// resumeAt is the first record that the reading so far has not given whole.
	resumeAt int64
}

// Open starts reading the view. Records that the cleaner removes from then on
// stay readable for file.delete.delay.ms. It fails with ESTALE if the cleaner has
// removed some while the view was not open.
func (v *View) Open() (*ViewReader, error) {
	if err := v.p.readable(); err != nil {
		return nil, err
	}
	if err := v.reopen(v.from, v.revision); err != nil {
		return nil, err
	}
	return &ViewReader{view: v, renderer: renderer{format: v.format}, resumeAt: v.from}, nil
}

// View returns the view being read.
//
// It is not for use outside this module.
func (r *ViewReader) View() *View { return r.view }

// Close ends the reading.
func (r *ViewReader) Close() {
	r.rest()
	r.view.close()
}

// rest gives back the reader's memory.
func (r *ViewReader) rest() {
	r.walker.release()
	r.seg, r.spill, r.pending = nil, nil, nil
}

// ReadAt is io.ReaderAt's, with a context for any measuring that it needs. It
// stops short of damage, and fails with EIO there.
func (r *ViewReader) ReadAt(ctx context.Context, dst []byte, position int64) (n int, err error) {
	unsized := r.view.reach(ctx, position+int64(len(dst)))
	for n < len(dst) && err == nil {
		var p piece
		if p, err = r.view.pieceAt(position+int64(n), int64(len(dst)-n)); err == nil {
			var got int
			got, err = r.readPiece(ctx, p, dst[n:n+int(p.size)])
			n += got
		}
	}
	return n, r.conclude(err, unsized)
}

// conclude returns the error for a read that ended in err, in a view that could
// not be sized further because of unsized.
func (r *ViewReader) conclude(err, unsized error) error {
	if err == nil {
		return nil
	}
	r.rest()
	if d, ok := errors.AsType[*damage](err); ok {
		return r.view.p.noteDamage(d)
	}
	if errors.Is(err, errRemoved) {
		return r.view.p.overtaken(r.resumeAt)
	}
	if isEnd(err) && unsized != nil {
		return unsized
	}
	return err
}

func (r *ViewReader) readPiece(ctx context.Context, p piece, dst []byte) (int, error) {
	if r.view.Verbatim() {
		return r.copyPiece(ctx, p, dst)
	}
	if err := r.view.noteRead(p.seg); err != nil {
		return 0, err
	}
	if r.seg != p.seg || r.rendered != p.rendered {
		if err := r.seek(ctx, p); err != nil {
			return 0, r.explainEnd(err, p)
		}
	}
	n, err := r.render(dst)
	if r.rendered += int64(n); n > 0 && len(r.pending) > 0 {
		r.resumeAt = r.walker.record.Offset
	}
	return n, r.explainEnd(err, p)
}

func (r *ViewReader) render(dst []byte) (int, error) {
	w, expired := &r.walker, r.view.p.expiredBefore.Load()
	if len(r.pending) > 0 && w.record.Offset < expired {
		return 0, errRemoved
	}
	n := r.drain(dst)
	for n < len(dst) {
		if r.format == format.Text && w.batchAt.Offset >= expired {
			if copied, last := w.decoder.CopyLines(dst[n:]); copied > 0 {
				if n, r.resumeAt = n+copied, last+1; n == len(dst) {
					break
				}
			}
		}
		if !w.decoder.Next(&w.record) {
			if err := w.decodeMore(); err != nil {
				return n, err
			}
			continue
		}
		if w.record.Offset < expired {
			r.resumeAt = w.record.Offset
			return n, errRemoved
		}
		n += r.put(dst[n:], &w.record)
		r.resumeAt = w.record.Offset + 1
	}
	return n, nil
}

// explainEnd keeps a segment that ends before its measured size from passing
// for the end of the view.
func (r *ViewReader) explainEnd(err error, p piece) error {
	if isEnd(err) {
		return fault.New(syscall.EIO, "%s is shorter than its index says; run topicfs verify", p.seg.logPath())
	}
	return err
}

func (r *ViewReader) seek(ctx context.Context, p piece) error {
	v := r.view
	r.seg, r.pending = nil, nil
	m, err := v.measureOf(ctx, p.seg, p.isHead)
	if err != nil {
		return err
	}
	// A rebuild may have dropped the measure that sized the view.
	_, sizedTo := v.knownSize()
	if _, err = m.extend(ctx, sizedTo); err != nil {
		return err
	}
	from, err := m.floor(byRendered, p.rendered)
	if err != nil {
		return err
	}
	if p.isHead && from.Position < v.anchor.Position {
		from = v.anchor
	}
	r.walker.start(p.seg, from.place)
	if err := r.advance(m, from.Rendered, p.rendered); err != nil {
		return err
	}
	r.seg, r.rendered = p.seg, p.rendered
	return v.checkShape(p.seg, r.walker.at.Position)
}

// advance passes over the rendered bytes from at to target.
func (r *ViewReader) advance(m *measure, at, target int64) error {
	w := &r.walker
	var doubt error // the damage that leaves at uncertain, if any
	for at < target || doubt != nil {
		err := w.next()
		if d, ok := errors.AsType[*damage](err); ok {
			var exact bool
			if at, exact, err = m.renderedAfter(d); err != nil {
				return err
			} else if at > target {
				return d
			}
			if doubt = d; exact {
				doubt = nil
			}
			continue
		} else if err != nil {
			return err
		}
		size := r.format.Measure(&w.record, &w.scratch)
		if at+size > target {
			r.hold(&w.record, target-at)
			return doubt
		}
		at += size
	}
	return nil
}
