package ingest

import (
	"bytes"
	"math"
	"sync"

	"topicfs/internal/data/format"
	"topicfs/internal/data/record"
)

// parsedLines is a text format in which each line describes a record. It takes
// files as editors save them: with CRLF and blank lines.
type parsedLines struct {
	lines
	sink    recordSink
	format  *format.Format
	started bool // store has been called, so the start of the file has gone by
}

// parsed is some records, and for each how much input comes before its line. One call uses it at a time.
type parsed struct {
	records []record.Record
	before  []progress
	memory  []byte
}

type progress struct{ size, lines int }

// parseStep bounds the records that are held at once.
const parseStep = 4096

var parsedPool = sync.Pool{New: func() any { return new(parsed) }}

// limit allows for escapes, which take up to six bytes for one.
func (l *parsedLines) limit() int { return min(6*l.sink.MaxRecordBytes()+1024, 2*record.MaxSize) }

func (l *parsedLines) store(units []byte) (size, count int, err error) {
	l.started = true
	p := parsedPool.Get().(*parsed)
	defer parsedPool.Put(p)
	var done progress
	for done.size < len(units) && err == nil {
		done, err = l.parse(p, units, done, parseStep)
		if n, appendErr := l.sink.Append(p.records...); n < len(p.records) {
			done, err = p.before[n], appendErr
		} else if appendErr != nil {
			err = appendErr
		}
	}
	clear(p.records)
	return done.size, done.lines, err
}

// complete also accepts a file whose lines end in CR alone. Only at the file's end can that be told from
// one long line with CRs in it: there was no LF, and the first two pieces both parse.
func (l *parsedLines) complete(rest []byte) ([]byte, error) {
	if pieces := bytes.SplitN(rest, []byte{'\r'}, 3); !l.started && len(pieces) > 1 && l.parses(pieces[0]) && l.parses(pieces[1]) {
		rest = bytes.ReplaceAll(rest, []byte{'\r'}, []byte{'\n'})
	}
	return l.lines.complete(rest)
}

func (l *parsedLines) check(rest []byte) (unfinished bool, err error) {
	units, _ := l.complete(rest) // it cannot fail
	var p parsed
	if _, err := l.parse(&p, units, progress{}, math.MaxInt); err != nil {
		return true, err
	}
	return false, l.sink.CheckAppend(p.records...)
}

func (l *parsedLines) parses(line []byte) bool {
	return l.format.Parse(line, new(record.Record), new([]byte)) == nil
}

// parse fills p with up to most records from the lines after done. It stops at a malformed line.
func (l *parsedLines) parse(p *parsed, units []byte, done progress, most int) (progress, error) {
	p.records, p.before, p.memory = p.records[:0], p.before[:0], p.memory[:0]
	for line := range bytes.Lines(units[done.size:]) {
		text := bytes.TrimSuffix(line[:len(line)-1], []byte{'\r'})
		if !l.format.IsBlank(text) {
			p.records = append(p.records, record.Record{})
			if err := l.format.Parse(text, &p.records[len(p.records)-1], &p.memory); err != nil {
				p.records = p.records[:len(p.records)-1]
				return done, err
			}
			p.before = append(p.before, done)
		}
		if done = (progress{done.size + len(line), done.lines + 1}); len(p.records) == most {
			break
		}
	}
	return done, nil
}
