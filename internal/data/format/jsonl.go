package format

import (
	"bytes"
	"encoding/base64"
	"strconv"
	"unicode/utf8"

	"topicfs/internal/data/record"
)

// JSONL shows a record, exactly, as one JSON object on a line.
var JSONL = register(&Format{
	Name:    "jsonl",
	Render:  renderJSONL,
	Joint:   jsonlJoint,
	Parse:   parseJSONL,
	IsBlank: func(line []byte) bool { return len(bytes.TrimLeft(line, jsonSpace)) == 0 },
})

// TopicJSONL is JSONL with each record's partition, for files that draw on several.
var TopicJSONL = register(newJSONLWith("topic-jsonl", func(dst []byte, r *record.Record) []byte {
	return appendPartition(append(dst, '{'), r)
}))

// NamedJSONL is JSONL with each record's topic and partition, for files that draw on several topics.
var NamedJSONL = register(newJSONLWith("named-jsonl", func(dst []byte, r *record.Record) []byte {
	dst = append(append(dst, `{"topic":"`...), r.Topic...) // No character of a topic's name needs escaping.
	return appendPartition(append(dst, `",`...), r)
}))

func appendPartition(dst []byte, r *record.Record) []byte {
	return strconv.AppendInt(append(dst, `"partition":`...), int64(r.Partition), 10)
}

// newJSONLWith returns JSONL with more members at the front. open appends an object's brace and those members.
// A comma then takes the place of JSONL's own brace.
func newJSONLWith(name string, open func(dst []byte, r *record.Record) []byte) *Format {
	return &Format{
		Name: name,
		Render: func(dst []byte, r *record.Record) []byte {
			dst = open(dst, r)
			brace := len(dst)
			dst = renderJSONL(dst, r)
			dst[brace] = ','
			return dst
		},
		Joint: func(dst []byte, r *record.Record, field int) ([]byte, Encoding) {
			if field != keyField {
				return jsonlJoint(dst, r, field)
			}
			dst = open(dst, r)
			brace := len(dst)
			dst, encode := jsonlJoint(dst, r, field)
			dst[brace] = ','
			return dst, encode
		},
		ReadOnly: true,
		Internal: true,
	}
}

func renderJSONL(dst []byte, r *record.Record) []byte {
	dst = appendMember(appendOpening(dst, r), r.Key)
	dst = appendMember(append(dst, `,"value`...), r.Value)
	if len(r.Headers) > 0 {
		dst = append(dst, `,"headers":[`...)
		for _, h := range r.Headers {
			dst = appendMember(append(dst, `{"key`...), h.Key)
			dst = appendMember(append(dst, `,"value`...), h.Value)
			dst = append(dst, "},"...)
		}
		dst[len(dst)-1] = ']'
	}
	return append(dst, "}\n"...)
}

// appendOpening appends an object up to the end of the name "key".
func appendOpening(dst []byte, r *record.Record) []byte {
	dst = appendDecimal(append(dst, `{"offset":`...), r.Offset)
	dst = appendDecimal(append(dst, `,"timestamp":`...), r.Timestamp)
	return append(dst, `,"key`...)
}

func jsonlJoint(dst []byte, r *record.Record, field int) ([]byte, Encoding) {
	if field > keyField && fieldData(r, field-1) != nil {
		dst = append(dst, '"')
	}
	switch {
	case field == fieldCount(r) && len(r.Headers) > 0:
		return append(dst, "}]}\n"...), nil
	case field == fieldCount(r):
		return append(dst, "}\n"...), nil
	case field == keyField:
		dst = appendOpening(dst, r)
	case field%2 == valueField:
		dst = append(dst, `,"value`...)
	case field == firstHeaderField:
		dst = append(dst, `,"headers":[{"key`...)
	default:
		dst = append(dst, `},{"key`...)
	}
	switch data := fieldData(r, field); {
	case data == nil:
		return append(dst, `":null`...), nil
	case utf8.Valid(data):
		return append(dst, `":"`...), appendEscaped
	}
	return append(dst, `_base64":"`...), base64.StdEncoding.AppendEncode
}

// appendMember finishes the member whose name dst ends with, and appends data as its value. If data is not
// UTF-8, the name gets the suffix _base64.
func appendMember(dst, data []byte) []byte {
	if data == nil {
		return append(dst, `":null`...)
	}
	opened := len(dst)
	dst, rest := appendPrintable(append(dst, `":"`...), data)
	if len(rest) == 0 {
		return append(dst, '"')
	}
	if utf8.Valid(rest) {
		return append(appendEscaped(dst, rest), '"')
	}
	return append(base64.StdEncoding.AppendEncode(append(dst[:opened], `_base64":"`...), data), '"')
}
