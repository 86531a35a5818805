package fault

import (
	"strconv"
	"strings"
	"unicode/utf8"
)

const maxPrinted = 1000

// Printable escapes what could forge a line or drive a terminal, and cuts a long text short.
func Printable(text string) string {
	var b strings.Builder
	for len(text) > 0 {
		if b.Len() >= maxPrinted {
			return b.String() + "..."
		}
		r, size := utf8.DecodeRuneInString(text)
		if r != utf8.RuneError && strconv.IsPrint(r) {
			b.WriteRune(r)
		} else {
			b.WriteString(strings.Trim(strconv.QuoteToASCII(text[:size]), `"`))
		}
		text = text[size:]
	}
	return b.String()
}
