// Package format turns records into the bytes of a file and back. Each format
// is one file, which registers it.
package format

import (
	"slices"
	"strings"

	"topicfs/internal/data/record"
)

// Format is one way to show records. It never changes once it is registered, at the program's start.
type Format struct {
	// Name is the file suffix that selects the format.
	Name string
	// Render appends r to dst. Only Batches has none.
	Render func(dst []byte, r *record.Record) []byte
	// Joint lets RenderPart render a large record field by field. It appends the text that comes before a
	// field, or the record's ending if field is one past the last. It returns the encoding for the field's
	// bytes, or nil if they are not shown.
	Joint func(dst []byte, r *record.Record, field int) ([]byte, Encoding)
	// Size, if set, gives the rendered size of records from their lengths alone.
	// Such a format is measured as records are appended, any other on first use.
	Size func(record.Tally) int64
	// Parse fills the zero record r from a line without its ending. r may point
	// into line, and into bytes that Parse appends to *memory.
	Parse func(line []byte, r *record.Record, memory *[]byte) error
	// ReadOnly means that what it prints cannot be written back.
	ReadOnly bool
	// Internal means that no file name selects it.
	Internal bool
	// IsBlank reports whether a line stands for no record.
	IsBlank func(line []byte) bool
}

// Batches shows Kafka's stored batches as they are. It renders nothing, so it
// needs no position index.
var Batches = register(&Format{Name: "batches"})

var all, rendered []*Format

func register(f *Format) *Format {
	all = append(all, f)
	slices.SortFunc(all, func(a, b *Format) int { return strings.Compare(a.Name, b.Name) })
	rendered = slices.DeleteFunc(slices.Clone(all), func(f *Format) bool { return f.Joint == nil })
	return f
}

// Rendered returns the formats in which a view can render records. The caller must not change the slice.
func Rendered() []*Format { return rendered }

// Named returns the format with that name, or nil. No name means Text.
func Named(name string) *Format {
	if name == "" {
		return Text
	}
	for _, f := range all {
		if f.Name == name {
			return f
		}
	}
	return nil
}

// Suffixes returns the names that can follow a file's name. Text has none.
func Suffixes() []string {
	var names []string
	for _, f := range all {
		if f != Text && !f.Internal {
			names = append(names, f.Name)
		}
	}
	return names
}

// Public is Named, but only for the names that a user may give.
func Public(name string) *Format {
	if f := Named(name); f != nil && !f.Internal {
		return f
	}
	return nil
}

// Measure returns the rendered size of r. It may overwrite scratch.
func (f *Format) Measure(r *record.Record, scratch *[]byte) int64 {
	if f.Size != nil {
		var t record.Tally
		t.Add(r)
		return f.Size(t)
	}
	if Bulk(r) <= PartSize || f.Joint == nil {
		*scratch = f.Render((*scratch)[:0], r)
		return int64(len(*scratch))
	}
	var at Progress
	var size int64
	for more := true; more; size += int64(len(*scratch)) {
		*scratch, more = f.RenderPart((*scratch)[:0], r, &at)
	}
	return size
}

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
