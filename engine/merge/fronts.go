package merge

import (
	"context"

	"topicfs/internal/data/format"
	"topicfs/internal/data/record"
)

// front is the next few records of one span, rendered and waiting for their turn.
type front struct {
	span
	next     int64 // The first offset that is not in pieces.
	position int64 // Where in the span's view the next byte to give is.
	pieces   []frontPiece
	rendered []byte // The bytes of the pieces.
	fault    error  // The error that a read meets after the pieces, if any.

	// These are the whole buffers behind pieces and rendered, kept for the next fill.
	allPieces   []frontPiece
	allRendered []byte
}

// frontPiece is records of one partition of which none is dated later than the first. Once the first has its
// turn in the merge, no other partition can come between them.
type frontPiece struct {
	time, size int64
	unrendered bool // The piece is one large record, which is read through the view.
}

// time returns the date of the front's next record. A front that has only a fault sorts first, since the order
// of all records after it is unknown.
func (f *front) time() int64 {
	if len(f.pieces) == 0 {
		return -record.NoEnd
	}
	return f.pieces[0].time
}

// turn is a front's place in the queue. It repeats what the order depends on, so that comparing follows no pointer.
type turn struct {
	time  int64
	rank  int // The span's place in its stretch, which decides between equal times.
	front *front
}

func (t *turn) isBefore(other *turn) bool {
	return t.time < other.time || t.time == other.time && t.rank < other.rank
}

// fronts is a heap with the earliest front on top. Each front in it has a piece or a fault. With
// container/heap, its calls would take longer than all else where the partitions alternate by record.
type fronts []turn

// sink moves the front at index i down to its place.
func (f fronts) sink(i int) {
	moved := f[i]
	for child := 2*i + 1; child < len(f); child = 2*i + 1 {
		if child+1 < len(f) && f[child+1].isBefore(&f[child]) {
			child++
		}
		if !f[child].isBefore(&moved) {
			break
		}
		f[i] = f[child]
		i = child
	}
	f[i] = moved
}

// requeueFirst is called when the first front has come to its next piece.
func (f fronts) requeueFirst() {
	f[0].time = f[0].front.time()
	f.sink(0)
}

func (f fronts) withoutFirst() fronts {
	last := len(f) - 1
	f[0] = f[last]
	if last > 0 {
		f[:last].sink(0)
	}
	return f[:last]
}

// fill renders about ahead bytes of records into a front that has run out. It reports false at the end of the
// span.
func (r *mergeReader) fill(ctx context.Context, f *front, ahead int) bool {
	if f.fault != nil {
		return true
	}
	ahead = max(smallestAhead, min(ahead, mergeMemory/len(r.spans)))
	pieces, rendered, records := f.allPieces[:0], f.allRendered[:0], 0
	isAllLines := r.format == format.Text && r.period == record.AllTime
	f.next, f.fault = f.view.WalkShown(ctx, &r.walker, f.next, f.to.Offset, func(record *record.Record) bool {
		time := max(record.Timestamp, -1)
		if format.Bulk(record) > ahead {
			pieces = append(pieces, frontPiece{time, r.format.Measure(record, &r.scratch), true})
			return false
		}
		before := len(rendered)
		rendered = r.format.Render(rendered, record)
		if len(pieces) == 0 || time > pieces[len(pieces)-1].time {
			pieces = append(pieces, frontPiece{time: time})
		}
		piece := &pieces[len(pieces)-1]
		if isAllLines && len(rendered) < ahead {
			room := rendered[len(rendered):min(ahead, cap(rendered))]
			rendered = rendered[:len(rendered)+r.walker.CopyLines(room, f.to.Offset, piece.time)]
		}
		piece.size += int64(len(rendered) - before)
		records++
		return len(rendered) < ahead && records < ahead/8
	})
	f.pieces, f.allPieces = pieces, pieces
	f.rendered, f.allRendered = rendered, rendered
	return len(pieces) > 0 || f.fault != nil
}
