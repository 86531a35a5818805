package segment

import (
	"topicfs/internal/data/format"
	"topicfs/internal/data/record"
)

// Renderer writes records into a caller's buffer, and keeps what does not fit. A
// large record is rendered a part at a time, as the buffers come. It belongs to one goroutine.
type Renderer struct {
	format   *format.Format
	buf      []byte
	pending  []byte // rendered, and not yet given
	inParts  bool   // the current record has parts left, from progress on
	progress format.Progress
}

// IsMidRecord reports whether some of the current record is yet to be given.
func (r *Renderer) IsMidRecord() bool { return len(r.pending) > 0 || r.inParts }

// Put renders as much of rec as fits into dst. If all is sure to fit, it skips buf.
func (r *Renderer) Put(dst []byte, rec *record.Record) int {
	const worstExpansion = 6
	if len(dst) >= worstExpansion*format.Bulk(rec) {
		return len(r.format.Render(dst[:0:len(dst)], rec))
	}
	r.begin(rec)
	return r.Drain(dst, rec)
}

// begin makes rec, or its first part, what is pending.
func (r *Renderer) begin(rec *record.Record) {
	if format.Bulk(rec) <= format.PartSize {
		r.buf = r.format.Render(r.buf[:0], rec)
		r.pending = r.buf
		return
	}
	r.progress = format.Progress{}
	r.nextPart(rec)
}

func (r *Renderer) nextPart(rec *record.Record) {
	r.buf, r.inParts = r.format.RenderPart(r.buf[:0], rec, &r.progress)
	r.pending = r.buf
}

// Drain gives as much as fits of the current record, which is rec.
func (r *Renderer) Drain(dst []byte, rec *record.Record) (n int) {
	for {
		copied := copy(dst[n:], r.pending)
		if n, r.pending = n+copied, r.pending[copied:]; n == len(dst) || !r.inParts {
			return n
		}
		r.nextPart(rec)
	}
}

// NewRenderer returns a renderer with no current record.
func NewRenderer(f *format.Format) Renderer { return Renderer{format: f} }

// NeedsRecord reports whether the rest of the current record has yet to be rendered from it.
func (r *Renderer) NeedsRecord() bool { return r.inParts }

// MemoryUsed returns how much memory Shrink would give back.
func (r *Renderer) MemoryUsed() int { return cap(r.buf) }

// Shrink gives up the buffer, and keeps only the bytes that are yet to be given.
func (r *Renderer) Shrink() { r.buf, r.pending = nil, append([]byte(nil), r.pending...) }
