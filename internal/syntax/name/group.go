package name

import (
	"crypto/sha256"
	"fmt"
	"net/url"
	"regexp"
	"strings"
)

// A consumer group's id can be any text, and its cursors need a name that a file can have.

// longestCursor leaves room for @cursor=NAME.jsonl.follow in the 255 bytes of a file name.
const longestCursor = 200

// shortened matches a name that CursorOf has cut.
var shortened = regexp.MustCompile(`^[\w%-]{100}%%[0-9a-f]{32}$`)

// CursorOf returns the name of a group's cursors. An id that is a valid name is used as it is. In any other,
// each byte except letters, digits, _ and - becomes %XX. A name that is then too long is cut, and ends in a
// hash of the id.
func CursorOf(group string) string {
	if isPlainCursor(group) && len(group) <= longestCursor {
		return group
	}
	if group == "" {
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
