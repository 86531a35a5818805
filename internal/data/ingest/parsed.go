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
	started bool // The file's first line has been stored.
}

// parsed holds some records, and for each of them the amount of input that comes before its line.
type parsed struct {
	records []record.Record
	before  []consumed
	memory  []byte
}

// consumed is an amount of input, in bytes and in lines.
type consumed struct{ size, lines int }

// parseStep is the most records that are parsed before they are stored, which bounds the memory for them.
const parseStep = 4096

var parsedPool = sync.Pool{New: func() any { return new(parsed) }}

// limit allows for escapes, which take up to six bytes for one.
func (l *parsedLines) limit() int { return min(6*l.sink.MaxRecordBytes()+1024, 2*record.MaxSize) }

func (l *parsedLines) store(units []byte) (size, count int, err error) {
	l.started = true
	p := parsedPool.Get().(*parsed)
	defer parsedPool.Put(p)
	var done consumed
	for done.size < len(units) && err == nil {
		done, err = l.parse(p, units, done, parseStep)
		if n, appendErr := l.sink.Append(p.records...); n < len(p.records) {
			done = p.before[n]
			err = appendErr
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
	pieces := bytes.SplitN(rest, []byte{'\r'}, 3)
	if !l.started && len(pieces) > 1 && l.parses(pieces[0]) && l.parses(pieces[1]) {
		rest = bytes.ReplaceAll(rest, []byte{'\r'}, []byte{'\n'})
	}
	return l.lines.complete(rest)
}

func (l *parsedLines) check(rest []byte) (unfinished bool, err error) {
	units, _ := l.complete(rest) // Completing a line cannot fail.
	var p parsed
	if _, err := l.parse(&p, units, consumed{}, math.MaxInt); err != nil {
		return true, err
	}
	return false, l.sink.CheckAppend(p.records...)
}

func (l *parsedLines) parses(line []byte) bool {
	return l.format.Parse(line, new(record.Record), new([]byte)) == nil
}

// parse fills p from the lines that come after done. It stops at a malformed line, or when p has the most records allowed.
func (l *parsedLines) parse(p *parsed, units []byte, done consumed, most int) (consumed, error) {
	p.records = p.records[:0]
	p.before = p.before[:0]
	p.memory = p.memory[:0]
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
		done.size += len(line)
		done.lines++
		if len(p.records) == most {
			break
		}
	}
	return done, nil
}
