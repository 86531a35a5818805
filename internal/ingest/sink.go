package ingest

import (
	"topicfs/internal/format"
	"topicfs/internal/record"
)

// Sink is where records go.
type Sink interface {
	Append(records ...record.Record) (int, error)
	AppendLines(lines []byte) (size, records int, err error)
	AppendBatches(raw []byte) (size, batches int, err error)
	MaxRecordBytes() int
}

// New returns a writer that takes what a format prints.
func New(sink Sink, f *format.Format) *Writer {
	switch f {
	case format.Text:
		return &Writer{input: plainLines{sink: sink}, forgiving: true}
	case format.Batches:
		return &Writer{input: batches{sink.AppendBatches, sink.MaxRecordBytes}}
	}
	return &Writer{input: &parsedLines{sink: sink, format: f}}
}
