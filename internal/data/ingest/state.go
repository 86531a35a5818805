package ingest

import "topicfs/internal/syntax/charset"

// State is what a Writer remembers between writes. The caller saves each field in its own way, since they
// change at different times, and a long line must be saved in pieces.
type State struct {
	Marks
	Stored  int
	Pending []byte
	Refusal error
	Err     error
}

// Marks is the part of a State that a small write of whole plain lines does not change.
type Marks struct {
	Overlong    bool            `cbor:"overlong,omitempty"`
	MidCall     bool            `cbor:"mid_call,omitempty"`
	Started     bool            `cbor:"started,omitempty"`
	NextOffset  int64           `cbor:"next_offset,omitempty"`
	RefusedSize int             `cbor:"refused_size,omitempty"`
	RefusedSum  uint32          `cbor:"refused_sum,omitempty"`
	Decoder     charset.Decoder `cbor:"decoder,omitempty"`
}

// State returns the writer's state. Its Pending is valid until the next write.
func (w *Writer) State() State {
	s := State{
		Marks:   Marks{Overlong: w.overlong, MidCall: w.midCall, RefusedSize: w.refused.size, RefusedSum: w.refused.sum, Decoder: w.decoder},
		Stored:  w.stored,
		Pending: w.pending,
		Refusal: w.refused.err,
		Err:     w.err,
	}
	switch in := w.input.(type) {
	case *parsedLines:
		s.Started = in.started
	case *conditionalLines:
		s.NextOffset = in.nextOffset
	}
	return s
}

// Restore gives a new writer the state of one in an earlier process.
func (w *Writer) Restore(s State) {
	w.setPending(s.Pending)
	w.stored = s.Stored
	w.overlong = s.Overlong
	w.midCall = s.MidCall
	w.refused = refusedWrite{s.RefusedSize, s.RefusedSum, s.Refusal}
	w.err = s.Err
	w.decoder = s.Decoder
	switch in := w.input.(type) {
	case *parsedLines:
		in.started = s.Started
	case *conditionalLines:
		in.nextOffset = s.NextOffset
	}
}
