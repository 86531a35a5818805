package engine

import (
	"context"
	"errors"

	"topicfs/internal/data/datadir"
	"topicfs/internal/data/format"
	"topicfs/internal/sys/budget"
	"topicfs/internal/sys/fault"
)

// ViewReader reads a view. It remembers where its last read ended, so reading
// straight through never searches or decodes twice. It belongs to one goroutine at a time.
type ViewReader struct {
	view *View
	renderer
	walker walker
	// The next byte is at position rendered in seg's rendering, as the part with that entry counts.
	// If seg is nil, a read must seek.
	seg      *segment
	entry    *partEntry
	index    *positionIndex // of that part
	rendered int64
	// resumeAt is the offset of the first record not yet given whole, for an OvertakenError.
	resumeAt int64
	// lastShared is the start of the last large batch read, as sharedIn counts. A seek starts from
	// there if it can: from the position index's entry, it might first decode another large batch.
	lastShared mark
	sharedIn   *positionIndex
	lastRead   int64 // the position at which the last read began

	// Between calls, the budget may run dropMemory from any goroutine, under its own lock.
	memory budget.Item
	closed bool
}

// Open starts reading the view. Records that the cleaner removes from then on
// stay readable for file.delete.delay.ms. It fails with ESTALE if the cleaner has
// removed some while the view was not open.
func (v *View) Open() (*ViewReader, error) {
	if err := v.set.readable(); err != nil {
		return nil, err
	}
	if err := v.reopen(v.from); err != nil {
		return nil, err
	}
	r := &ViewReader{view: v, renderer: renderer{format: v.format}, resumeAt: v.from}
	r.memory.Drop = r.dropMemory
	return r, nil
}

// View returns the view being read.
func (r *ViewReader) View() *View { return r.view }

// Close ends the reading. A second call does nothing.
func (r *ViewReader) Close() {
	if r.beginCall() == nil {
		r.closed = true
		r.dropMemory()
		r.walker.release()
		r.view.close()
	}
}

// beginCall keeps the budget from dropping the reader's memory until endCall.
func (r *ViewReader) beginCall() error {
	if r.closed {
		return errReaderClosed
	}
	r.view.set.readers.Withdraw(&r.memory)
	return nil
}

// endCall keeps the reader's memory for the next call, for as long as the budget allows.
func (r *ViewReader) endCall() {
	if r.walker.shared != nil {
		buf := r.buf
		r.dropMemory()
		r.buf = buf // it does not point into the batch, and keeping it saves an allocation
	}
	if size := r.walker.memoryUsed() + cap(r.buf); size > 0 {
		r.view.set.readers.Keep(&r.memory, size)
	}
}

// dropMemory gives back the reader's memory. The next read must seek, except in a
// verbatim view, which remembers what it has checked so as not to check it again.
func (r *ViewReader) dropMemory() {
	r.walker.dropMemory()
	if r.renderer = (renderer{format: r.format}); !r.view.Verbatim() {
		r.seg = nil
	}
}

// ReadAt is io.ReaderAt's, with a context for any measuring that it needs. It
// stops short of damage, and fails with EIO there.
func (r *ViewReader) ReadAt(ctx context.Context, dst []byte, position int64) (n int, err error) {
	if err := r.beginCall(); err != nil {
		return 0, err
	}
	defer r.endCall()
	if err := r.view.ensureMapped(ctx); err != nil {
		return 0, err
	}
	r.walker.seeksBackward, r.lastRead = r.walker.seeksBackward || position < r.lastRead, position
	sizingErr := r.view.sizeUpTo(ctx, position+int64(len(dst)))
	for n < len(dst) && err == nil {
		var p piece
		if p, err = r.view.pieceAt(position+int64(n), int64(len(dst)-n)); err == nil {
			var got int
			got, err = r.readPiece(ctx, p, dst[n:n+int(p.size)])
			n += got
		}
	}
	return n, r.explainError(err, sizingErr)
}

// explainError resets the reader after a read that ended in err, and returns the error for
// the caller. sizingErr, if set, is why the view stops short, and takes the place of io.EOF.
func (r *ViewReader) explainError(err, sizingErr error) error {
	if err == nil {
		return nil
	}
	r.dropMemory()
	r.walker.release()
	r.seg = nil
	if isEnd(err) && sizingErr != nil {
		return sizingErr
	}
	return r.view.set.readError(err, r.resumeAt)
}

func (r *ViewReader) readPiece(ctx context.Context, p piece, dst []byte) (int, error) {
	if r.view.Verbatim() {
		return r.copyPiece(ctx, p, dst)
	}
	if err := r.view.noteRead(p.part.seg); err != nil {
		return 0, err
	}
	if r.seg != p.part.seg || r.entry != p.part.entry || r.rendered != p.rendered {
		if err := r.seek(ctx, p); err != nil {
			return 0, r.explainEnd(err, p)
		}
	}
	n, err := r.render(dst)
	if r.rendered += int64(n); n > 0 && r.isMidRecord() {
		r.resumeAt = r.walker.record.Offset
	}
	return n, r.explainEnd(err, p)
}

func (r *ViewReader) render(dst []byte) (int, error) {
	w, expired := &r.walker, r.view.set.expiredBefore.Load()
	if r.isMidRecord() && w.record.Offset < expired {
		return 0, errSegmentGone
	}
	n := r.drain(dst, &w.record)
	for n < len(dst) {
		if r.format == format.Text && w.batchAt.Offset >= expired {
			if copied, last := w.decoder.CopyLines(dst[n:]); copied > 0 {
				if n, r.resumeAt = n+copied, last+1; n == len(dst) {
					break
				}
			}
		}
		if !w.decoder.Next(&w.record) {
			if r.format == format.Text && w.at.Offset >= expired {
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
		if w.record.Offset < r.view.from { // a seek stops short of such records if they take no bytes
			continue
		}
		if w.record.Offset < expired {
			r.resumeAt = w.record.Offset
			return n, errSegmentGone
		}
		n += r.put(dst[n:], &w.record)
		r.resumeAt = w.record.Offset + 1
	}
	return n, nil
}

// noteShared remembers where the batch just begun starts, if it is a shared one.
func (r *ViewReader) noteShared(rendered int64) {
	if w := &r.walker; w.shared != nil {
		r.sharedIn, r.lastShared = r.index, mark{w.batchAt, rendered}
	}
}

// explainEnd turns io.EOF inside a piece into an error. The segment is then shorter than
// it was measured to be, which must not pass for the end of the view.
func (r *ViewReader) explainEnd(err error, p piece) error {
	if isEnd(err) {
		return fault.Of(datadir.ErrShortSegment, "%s is shorter than its index says", p.part.seg.logPath())
	}
	return err
}

func (r *ViewReader) seek(ctx context.Context, p piece) error {
	v := r.view
	r.seg, r.pending, r.inParts = nil, nil, false
	px, err := v.positionIndexOf(ctx, p.part)
	if err != nil {
		return err
	}
	r.entry, r.index, r.format = p.part.entry, px, px.format
	// The position index may have been rebuilt since it sized the view, and be shorter now.
	if _, err = px.extend(ctx, p.part.to); err != nil {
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
	r.walker.start(p.part.seg, from.place)
	if err := r.advance(px, from.Rendered, p.rendered); err != nil {
		return err
	}
	r.seg, r.rendered = p.part.seg, p.rendered
	return v.checkSizesUnchanged(p.part.seg, r.walker.at.Position)
}

// advance passes over the rendered bytes from at to target.
func (r *ViewReader) advance(px *positionIndex, at, target int64) error {
	w := &r.walker
	var doubt error // damage that was passed without learning the exact position after it
	for at < target || doubt != nil {
		switch {
		case r.inParts:
			r.nextPart(&w.record)
		case w.decoder.Next(&w.record):
			if format.Bulk(&w.record) <= format.PartSize {
				if size := r.format.Measure(&w.record, &w.scratch); at+size <= target {
					at += size
					continue
				}
			}
			r.begin(&w.record)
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
		if at+int64(len(r.pending)) > target {
			r.pending = r.pending[target-at:]
			return doubt
		}
		at, r.pending = at+int64(len(r.pending)), nil
	}
	return nil
}

// skipWithinShared passes over up to size bytes from the start of a shared batch,
// without decoding them, and returns how many.
func (r *ViewReader) skipWithinShared(size int64) int64 {
	w := &r.walker
	point := w.shared.waypointBefore(r.format, size, r.view.set.clock)
	if w.decoder.Skip(point.record); point.inParts {
		r.inParts, r.progress = w.decoder.Next(&w.record), point.progress
	}
	return point.rendered
}
