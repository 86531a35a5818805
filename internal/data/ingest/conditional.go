package ingest

import (
	"bytes"
	"math"
	"syscall"

	"topicfs/internal/data/format"
	"topicfs/internal/data/record"
	"topicfs/internal/sys/fault"
)

// NewConditional returns a writer that appends only if the log ends at the given offset, or later where the
// writer's own last write left it. It stores all the records that one write completes, or none.
func NewConditional(f *format.Format, offset int64, progress *Progress, open func(Observer) Sink) (*Writer, error) {
	resuming := progress.newSink(0, open)
	sink, ok := resuming.Sink.(conditionalSink)
	if !ok {
		return nil, fault.New(syscall.EPERM, "a cluster cannot append conditionally, since Kafka picks the offsets and takes no expected one")
	}
	parser := parsedLines{sink: sink, format: f}
	input := &conditionalLines{parser: parser, sink: sink, resuming: resuming, nextOffset: offset}
	return &Writer{input: input, decodes: f != format.Text}, nil
}

type conditionalLines struct {
	lines
	parser     parsedLines
	sink       conditionalSink
	resuming   *resumingSink
	nextOffset int64
}

var errUnfinished = fault.New(syscall.EINVAL, "it has no newline, and a conditional append stores only whole lines")

func (c *conditionalLines) limit() int                    { return c.parser.limit() }
func (*conditionalLines) complete([]byte) ([]byte, error) { return nil, errUnfinished }
func (*conditionalLines) check([]byte) (bool, error)      { return true, errUnfinished }

func (c *conditionalLines) store(units []byte) (size, count int, err error) {
	var p parsed
	if c.parser.format == format.Text {
		start, maxBatch := c.resuming.Multiline()
		for rest := units; len(rest) > 0; {
			var value []byte
			value, rest = joinRule{start, maxBatch}.cut(rest)
			p.records = append(p.records, record.Record{Value: value})
		}
	} else if done, err := c.parser.parse(&p, units, consumed{}, math.MaxInt); err != nil {
		return 0, done.lines, err
	}
	if err := c.appendAll(p.records); err != nil {
		return 0, 0, err
	}
	c.nextOffset += int64(len(p.records))
	return len(units), bytes.Count(units, []byte{'\n'}), nil
}

func (c *conditionalLines) appendAll(records []record.Record) error {
	if len(records) == 0 {
		return nil
	}
	stored := c.resuming.toSkip()
	if stored == 0 {
		return c.sink.AppendAt(c.nextOffset, records...)
	}
	// An earlier process stored them all, but it may have died before its sync. An empty append makes that sync.
	c.resuming.skipped(stored)
	_, err := c.sink.Append()
	return err
}
