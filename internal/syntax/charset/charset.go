// Package charset turns the bytes of a text file into UTF-8. A byte order mark (BOM) at the start of the
// file says that it is UTF-8 or UTF-16, and is dropped. A file with no BOM is left as it is.
package charset

import (
	"slices"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

func newTransformer() transform.Transformer { return unicode.BOMOverride(transform.Nop) }

// Decode returns the text of a whole file.
func Decode(file []byte) []byte {
	text, _, _ := transform.Bytes(newTransformer(), file) // It cannot fail: bad UTF-16 becomes U+FFFD.
	return text
}

// Decoder decodes a file that arrives in pieces. The zero value is at the start of a file. It is a plain
// value, so that it can be saved with an open file.
type Decoder struct {
	// Started means that enough bytes have come to tell whether the file has a BOM.
	Started bool   `cbor:"started,omitempty"`
	BOM     string `cbor:"bom,omitempty"`
	// Held is the start of a character whose other bytes are still to come.
	Held string `cbor:"held,omitempty"`
}

// IsUTF16 reports whether the file began with a BOM of UTF-16.
func (d Decoder) IsUTF16() bool { return len(d.BOM) == 2 }

// Next takes the file's next bytes, and returns the text that they complete. That may share their memory.
func (d *Decoder) Next(piece []byte) []byte {
	if d.Held != "" {
		piece = slices.Concat([]byte(d.Held), piece)
		d.Held = ""
	}
	if !d.Started {
		if mayBeCutBOM(piece) {
			d.Held = string(piece)
			return nil
		}
		_, size, _ := newTransformer().Transform(nil, piece, true) // With no room for text, it takes only the BOM.
		d.Started = true
		d.BOM = string(piece[:size])
		piece = piece[size:]
	}
	if !d.IsUTF16() {
		return piece
	}
	text, taken := d.transform(piece, 2*len(piece))
	d.Held = string(piece[taken:])
	return text
}

// mayBeCutBOM reports whether the first bytes of a file are too few to tell. The transformer itself would
// wait for three, which is too late for a line such as "5\n".
func mayBeCutBOM(start []byte) bool {
	return !utf8.FullRune(start) || len(start) == 1 && start[0] >= utf8.RuneSelf
}

// transform decodes bytes from the middle of the file into at most room bytes of text.
func (d Decoder) transform(source []byte, room int) (text []byte, taken int) {
	text = make([]byte, room)
	size, taken, _ := newTransformer().Transform(text, slices.Concat([]byte(d.BOM), source), false) // The counts say where it stopped.
	return text[:size], max(0, taken-len(d.BOM))
}

// SourceSize returns how many bytes of piece it takes for Next to give size bytes of text.
func (d Decoder) SourceSize(piece []byte, size int) int {
	if size == 0 {
		return 0
	}
	if d.Started && !d.IsUTF16() {
		return size
	}
	_, taken := d.transform(slices.Concat([]byte(d.Held), piece), size)
	return max(0, taken-len(d.Held))
}

// Rest returns the text that the held bytes give if the file ends here.
func (d Decoder) Rest() []byte {
	if d.Held == "" {
		return nil
	}
	return Decode([]byte(d.BOM + d.Held))
}
