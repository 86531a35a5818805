package name

import (
	"crypto/sha256"
	"fmt"
	"net/url"
	"regexp"
	"strings"
)

// A consumer group's id can be any text, and its cursors need a name that a file can have.

// longestCursor lets @cursor=NAME.jsonl.follow fit a file name.
const longestCursor = 200

var shortened = regexp.MustCompile(`^[\w%-]{100}%%[0-9a-f]{32}$`)

// CursorOf returns the name of a group's cursors. That is the id if it can be, and otherwise has %XX for each
// byte but a letter, a digit, _ and -. If that is too long it is cut, and ends in a hash of the id.
func CursorOf(group string) string {
	if isPlainCursor(group) && len(group) <= longestCursor {
		return group
	} else if group == "" {
		return "%"
	}
	var encoded strings.Builder
	for _, c := range []byte(group) {
		if isWordCharacter(rune(c)) {
			encoded.WriteByte(c)
		} else {
			fmt.Fprintf(&encoded, "%%%02X", c)
		}
	}
	if encoded.Len() > longestCursor {
		hash := sha256.Sum256([]byte(group))
		return fmt.Sprintf("%.100s%%%%%x", encoded.String(), hash[:16])
	}
	return encoded.String()
}

// GroupOf is the reverse of CursorOf. It reports false for a name that was cut, or that CursorOf never gives.
func GroupOf(cursor string) (string, bool) {
	if cursor == "%" {
		return "", true
	}
	group, err := url.PathUnescape(cursor)
	return group, err == nil && CursorOf(group) == cursor
}
