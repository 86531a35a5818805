package merge

import (
	"cmp"
	"context"
	"errors"
	"io"

	"topicfs/engine/segment"
	"topicfs/engine/view"
	"topicfs/internal/data/datadir"
	"topicfs/internal/sys/budget"
	"topicfs/internal/sys/fault"
)

const (
	// A reader renders ahead by about mergeMemory, shared out among the partitions within these bounds.
	mergeMemory                 = 4 << 20
	smallestAhead, largestAhead = 4 << 10, 256 << 10
	// seekSlack is how many bytes a reader merges and throws away to reach a position, rather than search for it.
	seekSlack = 32 << 10
)

// mergeReader reads a merge. Between calls, the budget may run dropMemory from any goroutine.
type mergeReader struct {
	*Merge
	walker  segment.Walker
	scratch []byte
	readers map[*source]*view.Reader // They give the bytes that need no merging.
	memory  budget.Item
	closed  bool

	// These keep the reader's place in the stretch that it last had to merge. If fronts is nil, a read must seek.
	spans    []span
	search   *timeSearch
	start    int64
	fronts   fronts
	position int64 // Where in the stretch the next byte of fronts belongs.
}

func newMergeReader(m *Merge) *mergeReader {
	r := &mergeReader{Merge: m, readers: map[*source]*view.Reader{}}
	r.memory.Drop = r.dropMemory
	return r
}

func (r *mergeReader) dropMemory() { r.fronts = nil }

func (r *mergeReader) Close() {
	if r.closed {
		return
	}
	r.store.Readers.Withdraw(&r.memory)
	r.closed = true
	r.dropMemory()
	for _, reader := range r.readers {
		reader.Close()
	}
	r.close()
}

func (r *mergeReader) ReadAt(ctx context.Context, dst []byte, position int64) (n int, err error) {
	if r.closed {
		return 0, view.ErrReaderClosed
	}
	r.store.Readers.Withdraw(&r.memory)
	defer r.endCall()
	var growErr error
	if size, _ := r.knownSize(); position+int64(len(dst)) > size {
		_, growErr = r.Size(ctx)
	}
	for n < len(dst) && err == nil {
		var got int
		got, err = r.readSome(ctx, dst[n:], position+int64(n))
		n += got
	}
	if errors.Is(err, io.EOF) {
		err = cmp.Or(growErr, err)
	} else if err != nil {
		r.dropMemory()
	}
	return n, err
}

// readSome reads from a position, as far as dst or the stretch there reaches.
func (r *mergeReader) readSome(ctx context.Context, dst []byte, position int64) (int, error) {
	s, err := r.stretchAt(position)
	if err != nil {
		return 0, err
	}
	size := min(int64(len(dst)), s.end()-position)
	return r.readStretch(ctx, s, dst[:size], position-s.start)
}

func (r *mergeReader) endCall() {
	r.walker.Release()
	r.scratch = nil
	size := 0
	for _, f := range r.fronts {
		size += cap(f.front.allRendered) + 24*cap(f.front.allPieces)
	}
	if size > 0 {
		r.store.Readers.Keep(&r.memory, size)
	}
}

func (r *mergeReader) readView(ctx context.Context, s *source, dst []byte, position int64) (n int, err error) {
	if s.view == nil {
		return 0, view.ErrSourceGone
	}
	reader := r.readers[s]
	if reader == nil {
		if reader, err = s.view.Open(); err != nil {
			return 0, err
		}
		r.readers[s] = reader
	}
	n, err = reader.ReadAt(ctx, dst, position)
	if n == len(dst) {
		return n, nil
	}
	if errors.Is(err, io.EOF) {
		err = errShortMerge
	}
	return n, err
}

var errShortMerge = fault.Of(datadir.ErrShortSegment, "a partition is shorter than its index says")

// readStretch fills all of dst from a position within a stretch, or fails.
func (r *mergeReader) readStretch(ctx context.Context, s stretch, dst []byte, position int64) (int, error) {
	if len(s.spans) == 1 {
		return r.readView(ctx, s.spans[0].source, dst, s.spans[0].from.Position+position)
	}
	if r.search == nil || r.start != s.start {
		r.spans = s.spans
		r.search = searchOf(s.spans, byPosition)
		r.start = s.start
		r.fronts = nil
	}
	ahead := largestAhead
	if r.fronts == nil || position < r.position || position > r.position+seekSlack {
		if position != 0 { // A reader that jumps may soon jump again, so little is rendered ahead for it.
			ahead = seekSlack
		}
		if err := r.seek(ctx, position, ahead); err != nil {
			return 0, err
		}
	}
	n := 0
	for n < len(dst) {
		if len(r.fronts) == 0 {
			return n, errShortMerge
		}
		f := r.fronts[0].front
		if len(f.pieces) == 0 {
			return n, f.fault
		}
		piece, skips := &f.pieces[0], r.position < position
		size := min(piece.size, int64(len(dst)-n))
		switch {
		case skips:
			size = min(piece.size, position-r.position)
		case piece.unrendered:
			got, err := r.readView(ctx, f.source, dst[n:n+int(size)], f.position)
			n += got
			if err != nil {
				return n, err
			}
		default:
			n += copy(dst[n:], f.rendered[:size])
		}
		if !piece.unrendered {
			f.rendered = f.rendered[size:]
		}
		r.position += size
		f.position += size
		piece.size -= size
		if piece.size > 0 {
			continue
		}
		f.pieces = f.pieces[1:]
		if len(f.pieces) > 0 || r.fill(ctx, f, ahead) {
			r.fronts.requeueFirst()
		} else {
			r.fronts = r.fronts.withoutFirst()
		}
	}
	return n, nil
}

// seek puts the fronts at or shortly before a position.
func (r *mergeReader) seek(ctx context.Context, position int64, ahead int) error {
	r.fronts = nil
	c, err := r.search.cutAt(ctx, position, seekSlack)
	if err != nil {
		return err
	}
	all := fronts{}
	for i, p := range c.points {
		f := &front{span: r.spans[i], next: p.Offset, position: p.Position}
		if r.fill(ctx, f, min(ahead, 2*ahead/len(c.points))) {
			all = append(all, turn{f.time(), i, f})
		}
	}
	for i := len(all)/2 - 1; i >= 0; i-- {
		all.sink(i)
	}
	r.fronts, r.position = all, c.weight
	return nil
}
