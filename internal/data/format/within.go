package format

import "topicfs/internal/data/record"

// Within returns a format that shows the records of a period as f does, and all others as no bytes
// at all. Whatever can measure, seek and render a format can then do so for a part of the records.
// f must be one of Rendered.
func (f *Format) Within(period record.Period) *Format {
	within := &Format{Name: f.Name, ReadOnly: true, Internal: true}
	within.Render = func(dst []byte, r *record.Record) []byte {
		if !period.Has(r.Timestamp) {
			return dst
		}
		return f.Render(dst, r)
	}
	within.Joint = func(dst []byte, r *record.Record, field int) ([]byte, Encoding) {
		if !period.Has(r.Timestamp) {
			return dst, nil
		}
		return f.Joint(dst, r, field)
	}
	return within
}
