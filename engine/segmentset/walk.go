package segmentset

import (
	"context"
	"errors"
	"io"

	"topicfs/engine/segment"
	"topicfs/internal/data/record"
)

// Walk visits the hold's records with offsets in [from, to), until visit returns false. It returns
// the offset to go on from, also with an error.
func (h *Hold) Walk(ctx context.Context, w *segment.Walker, from, to int64, visit func(*record.Record) (goOn bool)) (int64, error) {
	for segments := h.Current(); from < to; {
		i := segment.Covering(segments, from)
		err := h.enter(ctx, w, segments[i], from)
		for err == nil {
			if err = w.DecodeNext(from, to); err != nil {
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
			return from, h.set.ReadError(err, from)
		}
		if i+1 == len(segments) {
			break
		}
		from = max(from, segments[i+1].Base)
	}
	return to, nil
}

// enter moves a walker to an offset in one of the hold's segments, if that may still be read.
func (h *Hold) enter(ctx context.Context, w *segment.Walker, s *segment.Segment, offset int64) error {
	if err := h.set.Dir.Readable(); err != nil {
		return err
	}
	if offset < h.set.ExpiredBefore() {
		return segment.ErrGone
	}
	if err := h.NoteRead(s); err != nil {
		return err
	}
	return w.StartNear(ctx, s, offset)
}

// Walk visits the records with offsets in [from, to), until visit returns false. A record is valid only during its visit.
func (set *Set) Walk(ctx context.Context, from, to int64, visit func(*record.Record) (goOn bool)) error {
	var h Hold
	if _, err := h.Take(set, from, to); err != nil {
		return err
	}
	defer h.Close()
	var w segment.Walker
	defer w.Release()
	_, err := h.Walk(ctx, &w, from, min(to, set.End()), visit)
	return err
}
