package format

import (
	"encoding/json"
	"syscall"
	"unicode/utf16"
	"unicode/utf8"

	"topicfs/internal/sys/fault"
)

const (
	jsonSpace = " \t\r"
	maxDepth  = 1000
)

// jsonReader reads JSON from one line of valid UTF-8, for one call of parseJSONL. Its first failure sticks
// and moves it to the end of the line, so that callers check once.
type jsonReader struct {
	line   []byte
	at     int
	memory *[]byte
	err    error
}

func (s *jsonReader) fail(cause error) {
	if s.err == nil {
		s.err, s.at = cause, len(s.line)
	}
}

func invalid(format string, args ...any) error { return fault.New(syscall.EINVAL, format, args...) }

func (s *jsonReader) unexpected(want string) {
	switch {
	case s.err != nil:
	case s.at == len(s.line):
		s.fail(invalid("the JSON ends where %s should follow; each record must be whole on one line, as jq -c prints it", want))
	default:
		s.fail(invalid("the JSON has %.20q at byte %d, where %s should be", s.line[s.at:], s.at+1, want))
	}
}

// peek skips spaces and returns the next byte, or 0 at the end.
func (s *jsonReader) peek() byte {
	for ; s.at < len(s.line); s.at++ {
		if c := s.line[s.at]; c > ' ' || c != ' ' && c != '\t' && c != '\r' {
			return c
		}
	}
	return 0
}

func (s *jsonReader) accept(c byte) bool {
	if s.peek() != c {
		return false
	}
	s.at++
	return true
}

func (s *jsonReader) expect(c byte, want string) {
	if !s.accept(c) {
		s.unexpected(want)
	}
}

func (s *jsonReader) null() bool {
	if s.peek() != 'n' || len(s.line)-s.at < 4 || string(s.line[s.at:s.at+4]) != "null" {
		return false
	}
	s.at += 4
	return true
}

// more reports whether an object or array has another element. It consumes the comma before that element,
// or else the closing bracket.
func (s *jsonReader) more(first bool, closing byte) bool {
	if s.accept(closing) {
		return false
	}
	if !first && !s.accept(',') {
		s.unexpected("a comma or " + string(closing))
	}
	return s.err == nil
}

// text reads a string. It is copied only if it has escapes.
func (s *jsonReader) text() []byte {
	s.expect('"', "a string in double quotes")
	start := len(*s.memory)
	for {
		run := s.line[s.at:]
		run = run[:plainPrefix(run, 0)]
		s.at += len(run)
		if s.at == len(s.line) {
			s.unexpected("a closing quote")
			return nil
		}
		if s.line[s.at] == '"' {
			s.at++
			if len(*s.memory) == start {
				return run
			}
			*s.memory = append(*s.memory, run...)
			return (*s.memory)[start:]
		}
		r, size := unescape(s.line[s.at:])
		if size == 0 {
			s.fail(invalid(`a string has %.6q at byte %d; escape control characters, and write a backslash as \\`, s.line[s.at:], s.at+1))
			return nil
		}
		if utf16.IsSurrogate(r) {
			s.fail(invalid("%s at byte %d is a lone surrogate, which is no character; put such data in value_base64", s.line[s.at:s.at+size], s.at+1))
			return nil
		}
		*s.memory = utf8.AppendRune(append(*s.memory, run...), r)
		s.at += size
	}
}

// integer reads a number if it is an integer that fits.
func (s *jsonReader) integer() (n int64, ok bool) {
	negative := s.peek() == '-'
	first := s.at
	if negative {
		first++
	}
	var u uint64
	end := first
	for ; end < len(s.line) && s.line[end]-'0' < 10; end++ {
		u = 10*u + uint64(s.line[end]-'0')
	}
	n = int64(u)
	if negative {
		n = -n
	}
	digits := end - first
	if digits == 0 || digits > 19 || digits > 1 && s.line[first] == '0' || u != 0 && n < 0 != negative ||
		end < len(s.line) && (s.line[end] == '.' || s.line[end]|0x20 == 'e') {
		return 0, false
	}
	s.at = end
	return n, true
}

// raw reads any value and returns its JSON text.
func (s *jsonReader) raw() []byte {
	s.peek()
	start := s.at
	s.skip()
	text := s.line[start:s.at]
	if s.err == nil && !json.Valid(text) {
		s.fail(invalid("%.40q at byte %d is not JSON: %w", text, start+1, json.Unmarshal(text, new(json.RawMessage))))
	}
	return text
}

// skip moves past a value. It only matches brackets and quotes, so the caller must check that the value is
// well formed.
func (s *jsonReader) skip() {
	for depth := 0; s.at < len(s.line); s.at++ {
		switch c := s.line[s.at]; c {
		case '"':
			kept := len(*s.memory)
			s.text()
			*s.memory = (*s.memory)[:kept]
			s.at--
		case '{', '[':
			depth++
			if depth > maxDepth {
				s.fail(invalid("its JSON is nested more than %d deep; put it in a string", maxDepth))
				return
			}
		case '}', ']', ',', ' ', '\t', '\r':
			if depth == 0 {
				return
			}
			if c == '}' || c == ']' {
				depth--
			}
		}
	}
}
