package format

import (
	"encoding/binary"
	"encoding/hex"
	"math/bits"
	"slices"
	"strings"
	"unicode/utf16"
	"unicode/utf8"

	"topicfs/internal/data/vector"
)

const (
	lowBits  = 0x0101010101010101
	highBits = 0x80 * lowBits

	// A backslash followed by escapeLetters[i] stands for escapedBytes[i].
	escapeLetters = `"\ntrbf/`
	escapedBytes  = "\"\\\n\t\r\b\f/"
)

// special sets the high bit of the first of eight bytes that a JSON string must escape, and perhaps of later
// ones. Subtracting n from each byte sets that bit in the first that is below n. XOR with 2 turns the quote
// into 0x20, so one subtraction finds it and the control bytes; the other finds a backslash.
func special(w uint64) uint64 {
	return (((w ^ 2*lowBits) - 0x21*lowBits) | ((w ^ '\\'*lowBits) - lowBits)) &^ w & highBits
}

// plainPrefix returns how many leading bytes of s a JSON string can hold as they
// are. If stop is highBits rather than 0, it also stops at a byte beyond ASCII.
func plainPrefix(s []byte, stop uint64) int {
	i := 0
	for ; i+8 <= len(s); i += 8 {
		w := binary.LittleEndian.Uint64(s[i : i+8])
		if found := special(w) | w&stop; found != 0 {
			return i + bits.TrailingZeros64(found)/8
		}
	}
	for i < len(s) && s[i] >= ' ' && s[i] != '"' && s[i] != '\\' && s[i]&byte(stop) == 0 {
		i++
	}
	return i
}

// appendPrintable is appendEscaped as far as text is printable ASCII, and returns the rest. It copies and
// tests in one pass.
func appendPrintable(dst, text []byte) (_, rest []byte) {
	written, read := vector.QuotePrintable(dst[len(dst):cap(dst)], text)
	dst = dst[:len(dst)+written]
	text = text[read:]
	if len(text) == 0 {
		return dst, nil
	}
	dst = slices.Grow(dst, 2*len(text))
	out := dst[len(dst) : len(dst)+2*len(text)]
	for len(text) > 0 {
		var plain int
		if len(text) >= 16 && len(out) >= 16 {
			a := binary.LittleEndian.Uint64(text)
			b := binary.LittleEndian.Uint64(text[8:])
			binary.LittleEndian.PutUint64(out, a)
			binary.LittleEndian.PutUint64(out[8:], b)
			first := special(a) | a&highBits
			second := special(b) | b&highBits
			if first|second == 0 {
				text, out = text[16:], out[16:]
				continue
			}
			plain = bits.TrailingZeros64(first) / 8
			plain += plain / 8 * (bits.TrailingZeros64(second) / 8)
		} else {
			plain = copy(out, text[:plainPrefix(text, highBits)])
		}
		text, out = text[plain:], out[plain:]
		if len(text) == 0 || text[0] != '"' && text[0] != '\\' {
			break
		}
		out[0], out[1] = '\\', text[0]
		text, out = text[1:], out[2:]
	}
	return dst[:cap(dst)-cap(out)], text
}

func appendEscaped(dst, text []byte) []byte {
	for {
		plain := plainPrefix(text, 0)
		dst = append(dst, text[:plain]...)
		if plain == len(text) {
			return dst
		}
		if c := text[plain]; c >= ' ' {
			dst = append(dst, '\\', c)
		} else if i := strings.IndexByte(escapedBytes, c); i >= 0 {
			dst = append(dst, '\\', escapeLetters[i])
		} else {
			dst = hex.AppendEncode(append(dst, `\u00`...), text[plain:plain+1])
		}
		text = text[plain+1:]
	}
}

// unescape decodes the escape that s starts with. Its size is 0 if it is not one.
func unescape(s []byte) (r rune, size int) {
	if len(s) < 2 || s[0] != '\\' {
		return 0, 0
	}
	if i := strings.IndexByte(escapeLetters, s[1]); i >= 0 {
		return rune(escapedBytes[i]), 2
	}
	r = codeUnit(s)
	if r < 0 {
		return 0, 0
	}
	if pair := utf16.DecodeRune(r, codeUnit(s[6:])); pair != utf8.RuneError {
		return pair, 12
	}
	return r, 6
}

// codeUnit returns the \uXXXX that s starts with, or -1.
func codeUnit(s []byte) rune {
	var unit [2]byte
	if len(s) < 6 || s[0] != '\\' || s[1] != 'u' {
		return -1
	}
	if _, err := hex.Decode(unit[:], s[2:6]); err != nil {
		return -1
	}
	return rune(binary.BigEndian.Uint16(unit[:]))
}
