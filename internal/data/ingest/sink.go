package ingest

import (
	"regexp"

	"topicfs/internal/data/format"
	"topicfs/internal/data/record"
)

type recordSink interface {
	Append(records ...record.Record) (int, error)
	// CheckAppend returns the error that Append would give, and stores nothing.
	CheckAppend(records ...record.Record) error
	MaxRecordBytes() int
}

// Sink is one partition's log, to append to. Each append reports how much it has stored, even when it fails.
type Sink interface {
	recordSink
	AppendLines(lines []byte) (size, records int, err error)
	AppendBatches(raw []byte) (size, batches int, err error)
	// Multiline returns multiline.start, which may be nil, and the largest batch that joined lines may make.
	Multiline() (start *regexp.Regexp, maxBatch int)
}

// conditionalSink is a Sink that can also append all of some records at a given offset, or none.
type conditionalSink interface {
	Sink
	AppendAt(end int64, records ...record.Record) error
}

// New returns a writer that reads format f and appends the records to sink.
func New(sink Sink, f *format.Format) *Writer {
	switch f {
	case format.Text:
		return NewLines(func() (Sink, error) { return sink, nil })
	case format.Batches:
		return &Writer{input: batches{sink.AppendBatches, sink.MaxRecordBytes}}
	}
	return &Writer{input: &parsedLines{sink: sink, format: f}, decodes: true}
}

// NewCopy returns the writer for log.replica, which copies batches from another partition. It gives
// whole batches to store, and ignores max.message.bytes.
func NewCopy(store func(raw []byte) (size, batches int, err error)) *Writer {
	return &Writer{input: batches{store, func() int { return record.MaxSize }}}
}
