package ingest

import (
	"bytes"
	"encoding/binary"
	"regexp"

	"topicfs/internal/data/record"
)

// joinRule says which lines of one write form a record together. Under the zero value, each line is a record.
//
// Lines of different writes never join. That would mean holding back whole lines after their write has
// returned, and a crash could then lose them.
type joinRule struct {
	start    *regexp.Regexp // A line that does not match joins the record before it.
	maxBatch int
}

// loneRecordOverhead is the most that a batch takes besides the value of its one record, which has no key or
// headers. That is the header, two lengths and five fields of one byte.
const loneRecordOverhead = record.HeaderSize + 2*binary.MaxVarintLen32 + 5

// cut returns the value of the first record in lines, which are whole, and the lines after it. A line that
// would make the record too large starts the next, so joining refuses nothing that would be stored without it.
func (r joinRule) cut(lines []byte) (value, rest []byte) {
	end := bytes.IndexByte(lines, '\n')
	if r.start == nil {
		return lines[:end], lines[end+1:]
	}
	for line := range bytes.Lines(lines[end+1:]) {
		text := bytes.TrimSuffix(line[:len(line)-1], []byte{'\r'})
		if end+len(line)+loneRecordOverhead > r.maxBatch || r.start.Match(text) {
			break
		}
		end += len(line)
	}
	return lines[:end], lines[end+1:]
}

// store is Sink.AppendLines under the rule. Its count is of lines, not of records.
func (r joinRule) store(sink Sink, lines []byte) (size, count int, err error) {
	p := parsedPool.Get().(*parsed)
	defer parsedPool.Put(p)
	for size < len(lines) && err == nil {
		p.records = p.records[:0]
		for rest := lines[size:]; len(rest) > 0 && len(p.records) < parseStep; {
			var value []byte
			value, rest = r.cut(rest)
			p.records = append(p.records, record.Record{Value: value})
		}
		var stored int
		stored, err = sink.Append(p.records...)
		for _, joined := range p.records[:stored] {
			size += len(joined.Value) + 1
		}
		clear(p.records)
	}
	return size, bytes.Count(lines[:size], []byte{'\n'}), err
}

// savedJoinRule is a joinRule as the next process gets it.
type savedJoinRule struct {
	Start    string `cbor:"multiline_start,omitempty"`
	MaxBatch int    `cbor:"multiline_max,omitempty"`
}

func (r joinRule) save() savedJoinRule {
	if r.start == nil {
		return savedJoinRule{}
	}
	return savedJoinRule{r.start.String(), r.maxBatch}
}

func (s savedJoinRule) restore() (joinRule, error) {
	if s.Start == "" {
		return joinRule{}, nil
	}
	start, err := regexp.Compile(s.Start)
	return joinRule{start, s.MaxBatch}, err
}
