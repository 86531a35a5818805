package format

import (
	"encoding/hex"
	"unicode"
	"unicode/utf8"

	"topicfs/internal/data/record"
)

// KeyNames shows a record as its key's file name and a newline. No segment has an index of it.
var KeyNames = register(&Format{
	Name:     "key-names",
	Render:   func(dst []byte, r *record.Record) []byte { return append(appendKeyName(dst, r.Key), '\n') },
	Internal: true, ReadOnly: true,
})

// emptyKeyName is the file name of the empty key. No other key has it, since a key's own % is always
// encoded.
const emptyKeyName = "%"

// appendKeyName appends the file name that stands for a key. It percent-encodes /, %, control
// characters, bytes that are not UTF-8, and the dots of . and .. alone.
func appendKeyName(dst, key []byte) []byte {
	if len(key) == 0 {
		return append(dst, emptyKeyName...)
	}
	onlyDots := string(key) == "." || string(key) == ".."
	for len(key) > 0 {
		const digits = "0123456789ABCDEF"
		c, size := utf8.DecodeRune(key)
		if onlyDots || c == '/' || c == '%' || unicode.IsControl(c) || c == utf8.RuneError && size == 1 {
			for _, b := range key[:size] {
				dst = append(dst, '%', digits[b>>4], digits[b&15])
			}
		} else {
			dst = append(dst, key[:size]...)
		}
		key = key[size:]
	}
	return dst
}

// KeyOfName is the reverse of appendKeyName. Any byte may be encoded, and a % with no two digits after it is itself.
func KeyOfName(name string) []byte {
	key := []byte{}
	for i := 0; i < len(name) && name != emptyKeyName; i++ {
		if b, err := hex.DecodeString(name[i+1 : min(i+3, len(name))]); name[i] == '%' && err == nil && len(b) == 1 {
			key = append(key, b[0])
			i = i + 2
		} else {
			key = append(key, name[i])
		}
	}
	return key
}
