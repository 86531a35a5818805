package cluster

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"topicfs/internal/fault"
)

var (
	// plainKey tells a key from a secret that has strayed onto a line of its own.
	plainKey    = regexp.MustCompile(`^[a-z]+(\.[a-z0-9_]+)+$`)
	securityKey = regexp.MustCompile(`(?i)(^|[._])(security|ssl|sasl)([._]|$)`)

	aliases = map[string]string{"sasl.mechanisms": "sasl.mechanism", "delivery.timeout.ms": "message.timeout.ms"}
)

// property is a line of a client's properties. No message may hold its value.
type property struct {
	key, value string
	line       int
}

func (p property) String() string {
	if !plainKey.MatchString(p.key) {
		return fmt.Sprintf("line %d", p.line)
	}
	return fmt.Sprintf("line %d (%s)", p.line, p.key)
}

func (p property) refuse(format string, args ...any) error {
	return fault.New(syscall.EINVAL, "%s: %s", p, fmt.Sprintf(format, args...))
}

// choice returns which of the choices the value is, in any case. The first is the default.
func (p property) choice(choices ...string) (string, error) {
	for _, choice := range choices {
		if p.line == 0 || strings.EqualFold(p.value, choice) {
			return choice, nil
		}
	}
	return "", p.refuse("the value must be one of %s", strings.Join(choices, ", "))
}

// properties holds the keys that nothing has taken yet.
type properties map[string]property

func (ps properties) take(key string) property {
	defer delete(ps, key)
	return ps[key]
}

func parseProperties(text string) (properties, error) {
	ps := properties{}
	for i, line := range strings.Split(strings.TrimPrefix(text, "\ufeff"), "\n") {
		if line = strings.TrimSpace(line); line == "" || line[0] == '#' {
			continue
		}
		key, value, ok := strings.Cut(line, "=")
		if key = strings.TrimSpace(key); !ok || key == "" || strings.ContainsAny(key, " \t:") {
			return nil, property{line: i + 1}.refuse("it is not of the form key=value")
		}
		ps[cmp.Or(aliases[key], key)] = property{key, strings.TrimSpace(value), i + 1}
	}
	return ps, nil
}

// ApplyProperties takes in a librdkafka properties file, and returns the lines that it ignores.
func (o *Options) ApplyProperties(text string) (ignored []string, err error) {
	ps, err := parseProperties(text)
	if err != nil {
		return nil, err
	}
	security, err := ps.takeSecurity()
	if err != nil {
		return nil, err
	}
	o.Client = append(o.Client, security...)
	if id := ps.take("client.id"); id.value != "" {
		o.Client = append(o.Client, kgo.ClientID(id.value))
	}
	if timeout := ps.take("message.timeout.ms"); timeout.line > 0 {
		ms, err := strconv.ParseUint(timeout.value, 10, 31)
		if err != nil {
			return nil, timeout.refuse("the value must be a number of milliseconds, or 0 for no limit")
		}
		o.WriteTimeout = cmp.Or(time.Duration(ms)*time.Millisecond, math.MaxInt64)
	}
	for _, p := range slices.SortedFunc(maps.Values(ps), func(a, b property) int { return a.line - b.line }) {
		if securityKey.MatchString(p.key) {
			return nil, p.refuse("topicfs cannot honour this security setting, or not under this security.protocol; remove it, or change that")
		}
		ignored = append(ignored, p.String())
	}
	return ignored, nil
}
