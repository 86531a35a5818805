package format

import (
	"bytes"
	"encoding/base64"
	"strconv"
	"unicode/utf8"

	"topicfs/internal/record"
)

// JSONL shows a record, exactly, as one JSON object on a line.
var JSONL = register(&Format{
	Name:    "jsonl",
	Render:  renderJSONL,
	Parse:   parseJSONL,
	IsBlank: func(line []byte) bool { return len(bytes.TrimLeft(line, jsonSpace)) == 0 },
})

func renderJSONL(dst []byte, r *record.Record) []byte {
	dst = strconv.AppendInt(append(dst, `{"offset":`...), r.Offset, 10)
	dst = strconv.AppendInt(append(dst, `,"timestamp":`...), r.Timestamp, 10)
	dst = appendMember(append(dst, `,"key`...), r.Key)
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

// appendMember ends the member name that dst ends with, and gives it its value.
func appendMember(dst, data []byte) []byte {
	if data == nil {
		return append(dst, `":null`...)
	}
	plain := plainPrefix(data, highBits)
	if plain == len(data) {
		return append(append(append(dst, `":"`...), data...), '"')
	}
	if !utf8.Valid(data[plain:]) {
		return append(base64.StdEncoding.AppendEncode(append(dst, `_base64":"`...), data), '"')
	}
	dst = append(append(dst, `":"`...), data[:plain]...)
	return append(appendEscaped(dst, data[plain:]), '"')
}
