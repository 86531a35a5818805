package format

import (
	"bytes"
	"encoding/base64"
	"unicode/utf8"

	"topicfs/internal/data/record"
)

// fields is a set of the members of a record or a header.
type fields uint16

const (
	fieldKey fields = 1 << iota
	fieldValue
	fieldOffset
	fieldTimestamp
	fieldHeaders
	// The rest come from the envelopes of kcat -J and rpk, and are ignored like the offset.
	fieldTopic
	fieldPartition
	fieldTimeType
	fieldBroker

	headerFields = fieldKey | fieldValue
	recordFields = 2*fieldBroker - 1
	// An envelope from rpk has these, and no value if that is null.
	envelopeFields = fieldTopic | fieldPartition | fieldOffset | fieldTimestamp
)

func fieldNamed(name []byte) (f fields, encoded bool) {
	switch string(name) {
	case "key":
		return fieldKey, false
	case "key_base64":
		return fieldKey, true
	case "value", "payload":
		return fieldValue, false
	case "value_base64":
		return fieldValue, true
	case "offset":
		return fieldOffset, false
	case "timestamp", "ts":
		return fieldTimestamp, false
	case "headers":
		return fieldHeaders, false
	case "topic":
		return fieldTopic, false
	case "partition":
		return fieldPartition, false
	case "tstype":
		return fieldTimeType, false
	case "broker":
		return fieldBroker, false
	}
	return 0, false
}

func parseJSONL(line []byte, r *record.Record, memory *[]byte) error {
	if !utf8.Valid(line) {
		return invalid("it is not UTF-8; save the file as UTF-8, or put binary data in value_base64")
	}
	s := jsonReader{line: line, memory: memory}
	if s.peek() == '[' {
		return invalid("it starts a JSON array; give one object a line, as jq -c '.[]' prints them")
	}
	s.object(r, recordFields)
	s.peek() // This skips any spaces.
	if s.at < len(line) {
		return invalid("%.20q follows the object; give one object a line, as jq -c prints them", line[s.at:])
	}
	return s.err
}

// object reads a JSON object into r. A header is read in the same way, with only its key and value allowed.
func (s *jsonReader) object(r *record.Record, allowed fields) {
	s.expect('{', `an object such as {"value":"hi"}`)
	var seen, seenEncoded fields
	var number []byte // the timestamp's text, if it is not a string
	for s.more(seen == 0, '}') {
		name := s.text()
		s.expect(':', "a colon")
		f, encoded := fieldNamed(name)
		switch {
		case allowed == headerFields && (f&allowed == 0 || string(name) == "payload"):
			s.fail(invalid("a header has the unknown field %.40q; it takes key and value", name))
		case f&allowed == 0:
			s.fail(invalid("unknown field %.40q; a record takes key, value, key_base64, value_base64, timestamp, headers, and the rest of what kcat -J and rpk print. To store whole objects, pipe them through jq -Rc '{value: .}'", name))
		case f&seen != 0 && encoded != (f&seenEncoded != 0):
			s.fail(invalid("it has both %[1]s and %[1]s_base64; give one", bytes.TrimSuffix(name, []byte("_base64"))))
		case f&seen != 0:
			s.fail(invalid("it has the field %q twice, or under two names; give it once", name))
		case f == fieldKey:
			r.Key = s.data(encoded)
		case f == fieldValue:
			r.Value = s.data(encoded)
		case f == fieldTimestamp:
			number = s.timestamp(r)
		case f == fieldHeaders:
			s.headers(r)
		default:
			if _, ok := s.integer(); !ok {
				s.raw()
			}
		}
		seen |= f
		if encoded {
			seenEncoded |= f
		}
	}
	if number != nil {
		s.resolveNumericTimestamp(r, number, seen&fieldOffset != 0)
	}
	if seen&fieldValue == 0 && seen&envelopeFields != envelopeFields {
		s.fail(invalid(`an object has no value or value_base64; write "value":null if null is meant`))
	}
}

// data reads a key or a value.
func (s *jsonReader) data(encoded bool) []byte {
	switch {
	case s.null():
		return nil
	case encoded:
		return s.base64()
	case s.peek() == '"':
		return s.text()
	}
	return s.raw()
}

func (s *jsonReader) base64() []byte {
	text := s.text()
	if len(text) == 0 {
		return text
	}
	start := len(*s.memory)
	memory, err := base64.StdEncoding.AppendDecode(*s.memory, text)
	if err != nil {
		s.fail(invalid("%.40q is not standard, padded base64: %w", text, err))
		return nil
	}
	*s.memory = memory
	if len(memory) == start {
		return text[:0] // The result must be empty, since nil would mean null.
	}
	return memory[start:]
}

func (s *jsonReader) headers(r *record.Record) {
	if s.null() {
		return
	}
	s.expect('[', `a list of headers such as [{"key":"h","value":"x"}]`)
	for s.more(len(r.Headers) == 0, ']') {
		var h record.Record
		if s.peek() == '"' { // kcat prints a flat list, with each key followed by its value.
			h.Key = s.text()
			s.expect(',', "a header's value after its key")
			r.Headers = append(r.Headers, record.Header{Key: h.Key, Value: s.data(false)})
			continue
		}
		s.object(&h, headerFields)
		if h.Key == nil {
			s.fail(invalid("a header has no key; give it one"))
		}
		r.Headers = append(r.Headers, record.Header{Key: h.Key, Value: h.Value})
	}
}
