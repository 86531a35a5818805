package format

import "topicfs/internal/data/record"

// Text shows a record as its value and a newline.
var Text = register(&Format{
	Name:   "text",
	Render: func(dst []byte, r *record.Record) []byte { return append(append(dst, r.Value...), '\n') },
	Joint:  textJoint,
	Size:   func(t record.Tally) int64 { return t.ValueBytes + t.Records },
})

func textJoint(dst []byte, r *record.Record, field int) ([]byte, Encoding) {
	switch field {
	case valueField:
		return dst, verbatim
	case fieldCount(r):
		return append(dst, '\n'), nil
	}
	return dst, nil
}
