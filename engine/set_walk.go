package engine

import (
	"context"
	"errors"
	"io"

	"topicfs/internal/data/record"
)

// walk visits the hold's records with offsets in [from, to), until visit returns false. It returns
// the offset to go on from, also with an error.
func (h *hold) walk(ctx context.Context, w *walker, from, to int64, visit func(*record.Record) (goOn bool)) (int64, error) {
	for segments := h.current(); from < to; {
		i := covering(segments, from)
		err := h.enter(ctx, w, segments[i], from)
		for err == nil {
			if err = w.decodeNext(from, to); err != nil {
				break
			}
			for r := w.Next(); r != nil; r = w.Next() {
				if r.Offset >= to {
					return to, nil
				}
				if r.Offset < from {
					continue
				}
				from = r.Offset + 1
				if !visit(r) {
					return from, nil
				}
			}
		}
		if !errors.Is(err, io.EOF) {
			return from, h.set.readError(err, from)
		}
		if i+1 == len(segments) {
			break
		}
		from = max(from, segments[i+1].base)
	}
	return to, nil
}

// enter moves a walker to an offset in one of the hold's segments, if that may still be read.
func (h *hold) enter(ctx context.Context, w *walker, s *segment, offset int64) error {
	if err := h.set.readable(); err != nil {
		return err
	}
	if offset < h.set.ExpiredBefore() {
		return errSegmentGone
	}
	if err := h.noteRead(s); err != nil {
		return err
	}
	return w.startNear(ctx, s, offset)
}

// Walk visits the records with offsets in [from, to), until visit returns false. A record is valid only during its visit.
func (set *segmentSet) Walk(ctx context.Context, from, to int64, visit func(*record.Record) (goOn bool)) error {
	var h hold
	if _, err := h.take(set, from, to); err != nil {
		return err
	}
	defer h.close()
	var w walker
	defer w.release()
	_, err := h.walk(ctx, &w, from, min(to, set.End()), visit)
	return err
}
