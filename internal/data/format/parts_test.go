package format

import (
	"bytes"
	"testing"

	"topicfs/internal/data/record"
)

func TestPartsAddUpToTheWhole(t *testing.T) {
	fields := [][]byte{nil, {}, b("short\n"), bytes.Repeat(b("x"), PartSize), bytes.Repeat(b("é\x00\"😀"), PartSize), bytes.Repeat(b("\xff"), 2*PartSize+1)}
	for _, f := range Rendered() {
		for _, key := range fields {
			for _, value := range fields {
				for _, headers := range [][]record.Header{nil, {{Key: b("h"), Value: key}, {Key: append(b("k"), value...)}}} {
					r := &rec{Offset: 7, Timestamp: -1, Key: key, Value: value, Headers: headers}
					var got, part []byte
					var at Progress
					for more := true; more; got = append(got, part...) {
						if part, more = f.RenderPart(part[:0], r, &at); len(part) > 8*PartSize {
							t.Fatalf("%s: a part has %d bytes", f.Name, len(part))
						}
					}
					if want := f.Render(nil, r); !bytes.Equal(got, want) || f.Measure(r, &part) != int64(len(want)) {
						t.Fatalf("%s: the parts are %.100q, and the whole is %.100q", f.Name, got, want)
					}
				}
			}
		}
	}
}

// Readers render straight into a buffer that is this much larger than Bulk.
func TestNoRenderingIsMoreThanSixTimesTheBulk(t *testing.T) {
	worst := b("\x00\x00\x00")
	for _, f := range Rendered() {
		for _, field := range [][]byte{nil, b("\xff"), worst} {
			for _, headers := range []int{0, 1, 100} {
				r := &rec{Offset: 1<<63 - 1, Timestamp: -1 << 63, Key: field, Value: field}
				for range headers {
					r.Headers = append(r.Headers, record.Header{Key: field, Value: field})
				}
				if size := len(f.Render(nil, r)); size > 6*Bulk(r) {
					t.Errorf("%s renders %d bytes for a bulk of %d", f.Name, size, Bulk(r))
				}
			}
		}
	}
}
