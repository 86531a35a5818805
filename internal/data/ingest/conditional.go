package ingest

import (
	"bytes"
	"math"
	"syscall"

	"topicfs/internal/data/format"
	"topicfs/internal/data/record"
	"topicfs/internal/sys/fault"
)

// NewConditional returns a writer that gives store all the records which one write completes. store
// must take all of them or none. maxBytes is max.message.bytes.
func NewConditional(f *format.Format, store func([]record.Record) error, maxBytes func() int) *Writer {
	return &Writer{input: &wholeWrites{parser: parsedLines{format: f}, storeAll: store, maxBytes: maxBytes}, decodes: f != format.Text}
}

type wholeWrites struct {
	lines
	parser   parsedLines
	storeAll func([]record.Record) error
	maxBytes func() int
}

var errUnfinished = fault.New(syscall.EINVAL, "it has no newline, and a conditional append stores only whole lines")

func (w *wholeWrites) limit() int                    { return min(6*w.maxBytes()+1024, 2*record.MaxSize) }
func (*wholeWrites) complete([]byte) ([]byte, error) { return nil, errUnfinished }
func (*wholeWrites) check([]byte) (bool, error)      { return true, errUnfinished }

func (w *wholeWrites) store(units []byte) (size, count int, err error) {
	var p parsed
	if w.parser.format == format.Text {
		for line := range bytes.Lines(units) {
			p.records = append(p.records, record.Record{Value: line[:len(line)-1]})
		}
	} else if done, err := w.parser.parse(&p, units, progress{}, math.MaxInt); err != nil {
		return 0, done.lines, err
	}
	if err := w.storeAll(p.records); err != nil {
		return 0, 0, err
	}
	return len(units), bytes.Count(units, []byte{'\n'}), nil
}
