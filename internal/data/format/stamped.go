package format

import (
	"strconv"
	"time"

	"topicfs/internal/data/record"
)

// Stamped shows a record as its time in UTC, PARTITION:OFFSET and its value, with TABs between them.
var Stamped = register(newStamped("stamped", false))

// NamedStamped is Stamped with TOPIC/PARTITION:OFFSET, for files that draw on several topics.
var NamedStamped = register(newStamped("named-stamped", true))

func newStamped(name string, namesTopic bool) *Format {
	return &Format{
		Name:   name,
		Render: func(dst []byte, r *record.Record) []byte { return Text.Render(appendStamp(dst, r, namesTopic), r) },
		Joint: func(dst []byte, r *record.Record, field int) ([]byte, Encoding) {
			if field == valueField {
				dst = appendStamp(dst, r, namesTopic)
			}
			return textJoint(dst, r, field)
		},
		ReadOnly: true,
		Internal: namesTopic,
	}
}

func appendStamp(dst []byte, r *record.Record, namesTopic bool) []byte {
	if r.Timestamp < 0 {
		dst = append(dst, '-')
	} else {
		// Go formats RFC 3339 much faster than any other layout.
		dst = time.UnixMilli(r.Timestamp).UTC().AppendFormat(dst, time.RFC3339)
		ms := r.Timestamp % 1000
		dst = append(dst[:len(dst)-1], '.', byte('0'+ms/100), byte('0'+ms/10%10), byte('0'+ms%10), 'Z')
	}
	dst = append(dst, '\t')
	if namesTopic {
		dst = append(append(dst, r.Topic...), '/')
	}
	dst = strconv.AppendInt(dst, int64(r.Partition), 10)
	return append(strconv.AppendInt(append(dst, ':'), r.Offset, 10), '\t')
}
