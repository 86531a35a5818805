package segment

import (
	"topicfs/internal/data/format"
	"topicfs/internal/data/record"
)

// Renderer writes records in a format into its caller's buffers, and keeps what does not fit for the next
// buffer. It renders a large record a part at a time, to bound its memory. It belongs to one goroutine at a time.
type Renderer struct {
	format  *format.Format
	buf     []byte
	pending []byte // These bytes are rendered, and the caller has yet to get them.
	// hasMoreParts means that the current record is a large one, and is rendered only as far as progress says.
	hasMoreParts bool
	progress     format.Progress
}

// NewRenderer returns a renderer with no current record.
func NewRenderer(f *format.Format) Renderer { return Renderer{format: f} }

// Put makes rec the current record, writes as much of it as fits into dst, and returns how many bytes that is.
// Drain gives the rest.
func (r *Renderer) Put(dst []byte, rec *record.Record) int {
	// No format makes more than six bytes of one, so such a record is rendered straight into dst. It can
	// still outgrow dst, if the format adds a long name of a topic.
	const worstExpansion = 6
	if len(dst) >= worstExpansion*format.Bulk(rec) {
		if rendered := r.format.Render(dst[:0:len(dst)], rec); cap(rendered) == len(dst) {
			return len(rendered)
		}
	}
	r.begin(rec)
	return r.Drain(dst, rec)
}

// begin renders rec into pending, or only its first part if it is large.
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
	r.buf, r.hasMoreParts = r.format.RenderPart(r.buf[:0], rec, &r.progress)
	r.pending = r.buf
}

// Drain writes as much as fits of the rest of the current record, which the caller passes again as rec.
func (r *Renderer) Drain(dst []byte, rec *record.Record) (n int) {
	for {
		copied := copy(dst[n:], r.pending)
		n += copied
		r.pending = r.pending[copied:]
		if n == len(dst) || !r.hasMoreParts {
			return n
		}
		r.nextPart(rec)
	}
}

// IsMidRecord reports whether Drain has more bytes of the current record to give.
func (r *Renderer) IsMidRecord() bool { return len(r.pending) > 0 || r.hasMoreParts }

// NeedsRecord reports whether some of the current record has yet to be rendered, so that Drain still needs the record's memory.
func (r *Renderer) NeedsRecord() bool { return r.hasMoreParts }

// MemoryUsed returns how many bytes Shrink would give back.
func (r *Renderer) MemoryUsed() int { return cap(r.buf) }

// Shrink gives back the renderer's buffer, and keeps a copy of only those bytes that Drain has yet to give.
func (r *Renderer) Shrink() {
	r.pending = append([]byte(nil), r.pending...)
	r.buf = nil
}
