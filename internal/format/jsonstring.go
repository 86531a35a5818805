package format

import (
	"encoding/binary"
	"encoding/hex"
	"math/bits"
	"strings"
	"unicode/utf16"
	"unicode/utf8"
)

const (
	lowBits  = 0x0101010101010101
	highBits = 0x80 * lowBits

	// A backslash followed by escapeLetters[i] stands for escapedBytes[i].
	escapeLetters = `"\ntrbf/`
	escapedBytes  = "\"\\\n\t\r\b\f/"
)

// plainPrefix returns how many leading bytes of s a JSON string can hold as they
// are. If stop is highBits rather than 0, it also stops at a byte beyond ASCII.
func plainPrefix(s []byte, stop uint64) int {
	i := 0
	for ; i+8 <= len(s); i += 8 {
		// Test eight bytes at once: subtracting n from each sets the high bit of the first that is below
		// n. XOR with 2 turns the quote into 0x20, so one subtraction finds it and the control bytes; the
		// other finds a backslash.
		w := binary.LittleEndian.Uint64(s[i : i+8])
		below := ((w ^ 2*lowBits) - 0x21*lowBits) | ((w ^ '\\'*lowBits) - lowBits)
		if found := below&^w&highBits | w&stop; found != 0 {
			return i + bits.TrailingZeros64(found)/8
		}
	}
	for i < len(s) && s[i] >= ' ' && s[i] != '"' && s[i] != '\\' && s[i]&byte(stop) == 0 {
		i++
	}
	return i
}

func appendEscaped(dst, text []byte) []byte {
	for {
		plain := plainPrefix(text, 0)
		if dst = append(dst, text[:plain]...); plain == len(text) {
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
	if r = codeUnit(s); r < 0 {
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
	} else if _, err := hex.Decode(unit[:], s[2:6]); err != nil {
		return -1
	}
	return rune(binary.BigEndian.Uint16(unit[:]))
}
