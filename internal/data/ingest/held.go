package ingest

import "bytes"

// heldLines is plain text whose last record is held back under multiline.start, since the next write may
// have more of its lines.
type heldLines struct{ plainLines }

// NewHeldLines is NewLines for a transaction. There a crash loses everything anyway, so lines can be held
// back, and records do not depend on how the text is cut into writes.
func NewHeldLines(sink func() (Sink, error)) *Writer {
	return &Writer{input: heldLines{plainLines{sink: sink}}}
}

func (l heldLines) rule() (rule joinRule) {
	if sink, err := l.sink(); err == nil { // The error comes when a line is stored.
		rule.start, rule.maxBatch = sink.Multiline()
	}
	return rule
}

func (l heldLines) whole(data []byte, searched int) int {
	end := l.plainLines.whole(data, searched)
	rule := l.rule()
	if end == 0 || rule.start == nil {
		return end
	}
	for last := data[:end]; ; {
		_, rest := rule.cut(last)
		if len(rest) == 0 {
			return end - len(last)
		}
		last = rest
	}
}

// limit allows for a held record and an unfinished line after it.
func (l heldLines) limit() int {
	if l.rule().start != nil {
		return 2 * l.plainLines.limit()
	}
	return l.plainLines.limit()
}

func (l heldLines) complete(rest []byte) ([]byte, error) {
	return l.plainLines.complete(bytes.TrimSuffix(rest, []byte{'\n'}))
}

func (l heldLines) check(rest []byte) (bool, error) {
	rule := l.rule()
	for lines, _ := l.complete(rest); len(lines) > 0; {
		var value []byte
		value, lines = rule.cut(lines)
		if _, err := l.plainLines.check(value); err != nil {
			return false, err
		}
	}
	return false, nil
}
