package clientconfig

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"syscall"

	"topicfs/internal/sys/fault"
)

// plainKey matches keys that are safe to print. Anything else may be a secret on a stray line.
var plainKey = regexp.MustCompile(`^[a-z]+(\.[a-z0-9_]+)+$`)

// property is one setting in a client's file. The zero value stands for a key that the file lacks.
type property struct {
	key, value string
	line       int
	files      Files
}

func (p property) isSet() bool       { return p.line > 0 }
func (p property) hasPlainKey() bool { return plainKey.MatchString(p.key) }

func (p property) String() string {
	if !p.hasPlainKey() {
		return fmt.Sprintf("line %d", p.line)
	}
	return fmt.Sprintf("line %d (%s)", p.line, p.key)
}

func (p property) refuse(format string, args ...any) error {
	return fault.New(syscall.EINVAL, "%s: %s", p, fmt.Sprintf(format, args...))
}

// choice returns the choice that equals the value, ignoring case, or the first if the key is absent.
func (p property) choice(choices ...string) (string, error) {
	for _, choice := range choices {
		if !p.isSet() || strings.EqualFold(p.value, choice) {
			return choice, nil
		}
	}
	return "", p.refuse("the value must be one of %s, with no quotes and no comment after it", strings.TrimSuffix(strings.Join(choices, ", "), ", "))
}

// properties holds the lines that take has not yet removed, by key.
type properties map[string]property

func (ps properties) take(key string) property {
	defer delete(ps, key)
	return ps[key]
}

func (ps properties) inOrder() []property {
	return slices.SortedFunc(maps.Values(ps), func(a, b property) int { return a.line - b.line })
}
