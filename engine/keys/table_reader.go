package keys

import (
	"cmp"
	"context"
	"io"

	"topicfs/engine/segment"
	"topicfs/engine/view"
	"topicfs/internal/data/record"
	"topicfs/internal/sys/budget"
	"topicfs/internal/sys/handover"
)

// tableReader keeps the chunk that it read last. Between calls, the budget may drop that from any goroutine.
type tableReader struct {
	*Table
	start  int64
	chunk  []byte
	memory budget.Item
	closed bool
}

func newTableReader(t *Table) *tableReader {
	r := &tableReader{Table: t}
	r.memory.Drop = func() { r.chunk = nil }
	return r
}

func (r *tableReader) endCall() {
	if size := cap(r.chunk); size > 0 {
		r.store.readers.Keep(&r.memory, size)
	}
}

func (r *tableReader) ReadAt(ctx context.Context, dst []byte, position int64) (n int, err error) {
	if r.closed {
		return 0, view.ErrReaderClosed
	}
	r.store.readers.Withdraw(&r.memory)
	defer r.endCall()
	var w segment.Walker
	defer w.Release()
	for n < len(dst) {
		if at := position + int64(n) - r.start; at >= 0 && at < int64(len(r.chunk)) {
			n += copy(dst[n:], r.chunk[at:])
			continue
		}
		mark, found, err := r.chunkAt(ctx, position+int64(n))
		if !found {
			return n, cmp.Or(err, io.EOF)
		}
		r.start, r.chunk = mark.position, r.chunk[:0]
		if cap(r.chunk) > 4*tableChunk {
			r.chunk = nil
		}
		_, err = r.visitChunk(ctx, &w, mark, func(record *record.Record) int64 {
			before := len(r.chunk)
			r.chunk = r.format.Render(r.chunk, record)
			return int64(len(r.chunk) - before)
		})
		if err != nil {
			r.chunk = nil
			return n, err
		}
	}
	return n, nil
}

func (r *tableReader) Close() {
	if r.closed {
		return
	}
	r.store.readers.Withdraw(&r.memory)
	r.closed = true
	r.chunk = nil
	r.mu.Lock()
	defer r.mu.Unlock()
	r.count--
	if r.count == 0 {
		r.store.stash.Apply(handover.Delete(tableKey(r.name)))
		r.holds().Close()
	}
}
