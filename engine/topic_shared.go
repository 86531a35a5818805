package engine

import (
	"context"
	"math/rand/v2"
	"strconv"
	"sync"
	"time"

	"topicfs/internal/sys/handover"
)

// Composite is a file made from several partitions' records: a [Merge] or a [Table]. While it is open
// it is in the stash, under its name. It is safe for concurrent use.
type Composite interface {
	// Size returns the exact size. With an error comes the size as far as it is known.
	Size(ctx context.Context) (int64, error)
	Modified() time.Time
	// Open fails with ESTALE if the cleaner has removed some of the records while it was not open.
	Open() (CompositeReader, error)
	Name() string
}

// CompositeReader belongs to one goroutine at a time.
type CompositeReader interface {
	ReadAt(ctx context.Context, dst []byte, position int64) (int, error)
	Close()
}

// openings counts a composite's readers. While there are any, its holds are open and it is in the stash.
type openings struct {
	name string // never changes

	mu    sync.Mutex // guards count, and whatever the composite says
	count int
}

func newCompositeName() string { return strconv.FormatUint(rand.Uint64(), 36) }

// Name returns what restores the composite.
func (o *openings) Name() string { return o.name }

func (o *openings) key(kind handover.Kind, id int) handover.Key {
	return handover.Key{Kind: kind, Name: o.name, ID: uint64(id)}
}

// reopenAll opens each hold once more, or none.
func reopenAll[T any](parts []T, holdOf func(T) (*hold, int64)) error {
	for i, part := range parts {
		if h, from := holdOf(part); h != nil {
			if err := h.reopen(from); err != nil {
				closeAll(parts[:i], holdOf)
				return err
			}
		}
	}
	return nil
}

func closeAll[T any](parts []T, holdOf func(T) (*hold, int64)) {
	for _, part := range parts {
		if h, _ := holdOf(part); h != nil {
			h.close()
		}
	}
}

// walk visits the hold's records with offsets in [from, to), until visit returns false. It returns
// the offset to go on from, also with an error.
func (h *hold) walk(ctx context.Context, w *walker, from, to int64, visit func(*Record) (goOn bool)) (int64, error) {
	for segments := h.current(); from < to; {
		i, err := covering(segments, from), h.set.readable()
		if err == nil && from < h.set.expiredBefore.Load() {
			err = errSegmentGone
		}
		if err == nil {
			err = h.noteRead(segments[i])
		}
		if err == nil {
			err = w.startNear(ctx, segments[i], from)
		}
		for err == nil {
			for err = w.decodeNext(from, to); err == nil && w.decoder.Next(&w.record); {
				if w.record.Offset >= to {
					return to, nil
				} else if w.record.Offset >= from {
					if from = w.record.Offset + 1; !visit(&w.record) {
						return from, nil
					}
				}
			}
		}
		if !isEnd(err) {
			return from, h.set.readError(err, from)
		} else if i+1 == len(segments) {
			break
		}
		from = max(from, segments[i+1].base)
	}
	return to, nil
}
