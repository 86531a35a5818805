package ingest

import (
	"bytes"

	"topicfs/internal/data/record"
)

// lines cuts input at newlines. All text formats embed it.
type lines struct{}

func (lines) whole(data []byte, searched int) int {
	// IndexByte is many times faster than LastIndexByte on a long unfinished line.
	if bytes.IndexByte(data[searched:], '\n') < 0 {
		return 0
	}
	return bytes.LastIndexByte(data, '\n') + 1
}

func (lines) complete(rest []byte) ([]byte, error) { return append(rest, '\n'), nil }
func (lines) unit() string                         { return "line" }

type plainLines struct {
	lines
	sink func() (Sink, error)
}

// NewLines returns a writer of plain lines, which calls sink each time that it needs one.
func NewLines(sink func() (Sink, error)) *Writer {
	return &Writer{input: plainLines{sink: sink}, survivesFailure: true}
}

func (l plainLines) store(units []byte) (size, count int, err error) {
	sink, err := l.sink()
	if err != nil {
		return 0, 0, err
	}
	if start, maxBatch := sink.Multiline(); start != nil {
		return joinRule{start, maxBatch}.store(sink, units)
	}
	return sink.AppendLines(units)
}

func (l plainLines) check(rest []byte) (bool, error) {
	sink, err := l.sink()
	if err != nil {
		return false, err
	}
	return false, sink.CheckAppend(record.Record{Value: rest})
}

func (l plainLines) limit() int {
	if sink, err := l.sink(); err == nil {
		return sink.MaxRecordBytes()
	}
	return record.MaxSize // The error comes when the line is stored.
}
