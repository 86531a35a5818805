package format

import "topicfs/internal/data/record"

// Raw shows the values with nothing between them. It cannot be written, since nothing says where one ends.
var Raw = register(&Format{
	Name:   "raw",
	Render: func(dst []byte, r *record.Record) []byte { return append(dst, r.Value...) },
	Joint: func(dst []byte, _ *record.Record, field int) ([]byte, Encoding) {
		if field == valueField {
			return dst, verbatim
		}
		return dst, nil
	},
	ReadOnly: true,
})
