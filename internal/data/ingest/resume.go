package ingest

import (
	"bytes"

	"topicfs/internal/data/admit"
	"topicfs/internal/data/record"
	"topicfs/internal/syntax/charset"
)

// A write that a crash has cut short is made again by the next process. That restores the Writer
// as it was before the write, and passes over the records that a Witness saw being stored.

// State is all that a Writer remembers between writes. It is a plain value.
type State struct {
	Pending          []byte // it belongs to the Writer, until that is closed
	Count            int
	Overlong         bool
	MidCall, Started bool
	RefusedSize      int
	RefusedSum       uint32
	Refusal, Err     error
	Decoder          charset.Decoder
}

// State returns the writer's state, which is valid until its next call.
func (w *Writer) State() State {
	parsed, _ := w.input.(*parsedLines)
	return State{w.pending, w.count, w.overlong, w.midCall, parsed != nil && parsed.started, w.refused.size, w.refused.sum, w.refused.err, w.err, w.decoder}
}

// Restore gives a new writer another's state.
func (w *Writer) Restore(s State) {
	w.setPending(s.Pending)
	w.decoder = s.Decoder
	w.count, w.overlong, w.midCall, w.refused, w.err = s.Count, s.Overlong, s.MidCall, fingerprint{s.RefusedSize, s.RefusedSum, s.Refusal}, s.Err
	if parsed, ok := w.input.(*parsedLines); ok {
		parsed.started = s.Started
	}
}

// Witness is told of a log's end just before an append stores anything, and just after. No other
// append comes in between, so if End never comes, all from Begin's offset on is this append's.
type Witness interface {
	Begin(end int64)
	End(end int64)
}

// Remote is what Begin is given by a log that others append to unseen. End is then never called.
const Remote = -1

// Stored is the offsets that an earlier attempt at a write has stored in one log.
type Stored interface {
	// Left returns how many of them have yet to be passed.
	Left() int64
	Pass(offsets int64)
}

// Skipping returns a sink that passes over what has been stored. It calls sink even if nothing
// remains, since that may have a sync to make.
func Skipping(sink Sink, stored Stored) Sink { return skipping{sink, stored} }

type skipping struct {
	Sink
	stored Stored
}

func (s skipping) Append(records ...record.Record) (int, error) {
	skipped := min(s.stored.Left(), int64(len(records)))
	if skipped > 0 {
		s.stored.Pass(skipped)
	}
	n, err := s.Sink.Append(records[skipped:]...)
	return int(skipped) + n, err
}

func (s skipping) AppendLines(lines []byte) (size, count int, err error) {
	for ; s.stored.Left() > 0 && size < len(lines); s.stored.Pass(1) {
		size, count = size+bytes.IndexByte(lines[size:], '\n')+1, count+1
	}
	moreSize, moreCount, err := s.Sink.AppendLines(lines[size:])
	return size + moreSize, count + moreCount, err
}

func (s skipping) AppendBatches(raw []byte) (size, count int, err error) {
	for s.stored.Left() > 0 && size < len(raw) {
		var d record.Decoder
		b, contents, err := admit.Next(&d, raw[size:])
		if d.Release(); err != nil {
			break // the sink refuses it too
		}
		if size, count = size+len(b), count+1; contents.Records > 0 {
			s.stored.Pass(contents.Span)
		}
	}
	moreSize, moreCount, err := s.Sink.AppendBatches(raw[size:])
	return size + moreSize, count + moreCount, err
}
