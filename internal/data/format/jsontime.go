package format

import (
	"bytes"
	"time"

	"topicfs/internal/data/record"
	"topicfs/internal/syntax/instant"
)

const (
	// A timestamp from earliestSeconds up to now is taken for epoch seconds. As milliseconds it would lie
	// in January 1970, and retention would delete the record at once.
	earliestSeconds = 1262304000 // 2010
	// clockSkew is how far a writer's clock may be ahead of ours.
	clockSkew = 10 * time.Minute
)

// timestamp reads a time. If that is a number it returns its text, since the unit
// depends on the rest of the object.
func (s *jsonReader) timestamp(r *record.Record) (number []byte) {
	if s.null() {
		return nil
	}
	if s.peek() != '"' {
		start := s.at
		r.Timestamp, r.Stamped = s.integer()
		if !r.Stamped {
			s.raw()
		}
		return s.line[start:s.at]
	}
	// The text must have a zone: the record may come from any host, so the daemon's zone is no guide.
	text := s.text()
	t, err := instant.Parse(string(text), time.Time{})
	if err != nil || t.Form != instant.Zoned {
		s.refuseTimestamp(text)
	}
	r.Timestamp, r.Stamped = t.Millis, true
	return nil
}

// resolveNumericTimestamp converts a timestamp that looks like epoch seconds to milliseconds. A line with
// an offset (isCopy) was printed from a stored record, so its timestamp is left as it is.
func (s *jsonReader) resolveNumericTimestamp(r *record.Record, number []byte, isCopy bool) {
	ms := int64(-1)
	if r.Stamped && r.Timestamp >= earliestSeconds && r.Timestamp < 1e10 {
		ms = 1000 * r.Timestamp
	} else if !r.Stamped && bytes.IndexByte(number, '.') == len("1262304000") {
		t, _ := instant.Parse(string(number), time.Time{}) // A failure gives 0, which the check below rejects.
		ms = t.Millis
	}
	if !isCopy && ms >= 1000*earliestSeconds && ms <= time.Now().Add(clockSkew).UnixMilli() {
		r.Timestamp, r.Stamped = ms, true
	}
	if !r.Stamped {
		s.refuseTimestamp(number)
	}
}

func (s *jsonReader) refuseTimestamp(text []byte) {
	s.fail(invalid(`the timestamp %.40q is not an unquoted integer of epoch milliseconds, nor epoch seconds since 2010, nor a date and time with a zone, such as "2024-05-01T10:00:00Z"`, text))
}
