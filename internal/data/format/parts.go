package format

import "topicfs/internal/data/record"

// PartSize is about how much of a large record is rendered at once. It is a
// multiple of 3, so that base64 needs no padding between parts.
const PartSize = 12 << 10

// A record's fields are numbered in this order. Each header's key and value follow.
const (
	keyField = iota
	valueField
	firstHeaderField
)

// Encoding appends some of a field's bytes as a format shows them.
type Encoding func(dst, data []byte) []byte

func verbatim(dst, data []byte) []byte { return append(dst, data...) }

func fieldCount(r *record.Record) int { return firstHeaderField + 2*len(r.Headers) }

func fieldData(r *record.Record, field int) []byte {
	key, value := r.Key, r.Value
	if field >= firstHeaderField {
		h := r.Headers[(field-firstHeaderField)/2]
		key, value = h.Key, h.Value
	}
	if field%2 == keyField {
		return key
	}
	return value
}

// Bulk is the size of r's fields, with an allowance for what any format puts between them.
func Bulk(r *record.Record) int {
	const betweenFields = 16
	size := len(r.Key) + len(r.Value) + betweenFields*fieldCount(r)
	for _, h := range r.Headers {
		size += len(h.Key) + len(h.Value)
	}
	return size
}

// Progress is how far one caller's rendering of a record has come. The zero value is the record's start.
// It refers to none of the record's memory.
type Progress struct {
	field  int
	done   int      // bytes of that field that have been rendered
	encode Encoding // nil until the field's Joint has been rendered
}

// RenderPart appends the next part of what Render would, and reports whether more
// is to come. A record of any size is rendered in little memory this way.
func (f *Format) RenderPart(dst []byte, r *record.Record, at *Progress) (_ []byte, more bool) {
	for start := len(dst); len(dst)-start < PartSize; {
		if at.encode == nil {
			dst, at.encode = f.Joint(dst, r, at.field)
			if at.field == fieldCount(r) {
				return dst, false
			}
		}
		if at.encode != nil {
			rest := fieldData(r, at.field)[at.done:]
			dst = at.encode(dst, rest[:min(len(rest), PartSize)])
			if len(rest) > PartSize {
				at.done += PartSize
				continue
			}
		}
		*at = Progress{field: at.field + 1}
	}
	return dst, true
}
