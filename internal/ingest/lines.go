package ingest

import (
	"bytes"

	"topicfs/internal/record"
)

// lines is the framing that all text formats share.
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
	sink Sink
}

func (l plainLines) store(units []byte) (size, count int, err error) {
	return l.sink.AppendLines(units)
}

func (l plainLines) check(rest []byte) (bool, error) {
	return false, l.sink.CheckAppend(record.Record{Value: rest})
}

func (l plainLines) limit() int { return l.sink.MaxRecordBytes() }
