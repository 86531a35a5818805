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
	// plainKey matches keys that are safe to print. Anything else may be a secret on a stray line.
	plainKey    = regexp.MustCompile(`^[a-z]+(\.[a-z0-9_]+)+$`)
	securityKey = regexp.MustCompile(`(?i)(^|[._])(security|ssl|sasl)([._]|$)`)

	aliases = map[string]string{"sasl.mechanisms": "sasl.mechanism", "delivery.timeout.ms": "message.timeout.ms"}
)

// property is one line of a client's properties file; line is 0 if the key is absent. The value may be a
// secret, so no message may show it.
type property struct {
	key, value string
	line       int
	files      map[string][]byte // as in Profile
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

// choice returns the choice that equals the value, ignoring case, or the first if the key is absent.
func (p property) choice(choices ...string) (string, error) {
	for _, choice := range choices {
		if p.line == 0 || strings.EqualFold(p.value, choice) {
			return choice, nil
		}
	}
	return "", p.refuse("the value must be one of %s", strings.Join(choices, ", "))
}

// properties holds the lines that take has not yet removed, by key.
type properties map[string]property

func (ps properties) take(key string) property {
	defer delete(ps, key)
	return ps[key]
}

func parseProperties(text string, files map[string][]byte) (properties, error) {
	ps := properties{}
	for i, line := range strings.Split(strings.TrimPrefix(text, "\ufeff"), "\n") {
		if line = strings.TrimSpace(line); line == "" || line[0] == '#' {
			continue
		}
		key, value, ok := strings.Cut(line, "=")
		if key = strings.TrimSpace(key); !ok || key == "" || strings.ContainsAny(key, " \t:") {
			return nil, property{line: i + 1}.refuse("it is not of the form key=value")
		}
		ps[cmp.Or(aliases[key], key)] = property{key, strings.TrimSpace(value), i + 1, files}
	}
	return ps, nil
}

// Profile is what a user says of a cluster, as plain data that can go to another process.
type Profile struct {
	Brokers, Topics []string
	ReplicaBytes    int64
	ReplicaSince    time.Duration
	Properties      string // a librdkafka properties file
	// Files has what was read from each path in Properties. Options fills it in, so that later
	// calls do not depend on those files.
	Files map[string][]byte
}

// Options returns the options that the profile stands for, and the lines of Properties that it ignores.
func (p *Profile) Options() (o Options, ignored []string, err error) {
	o = Options{Client: []kgo.Opt{kgo.SeedBrokers(p.Brokers...)}, Topics: p.Topics, ReplicaBytes: p.ReplicaBytes, ReplicaSince: p.ReplicaSince}
	if p.Files == nil {
		p.Files = map[string][]byte{}
	}
	ignored, err = o.applyProperties(p.Properties, p.Files)
	return o, ignored, err
}

func (o *Options) applyProperties(text string, files map[string][]byte) (ignored []string, err error) {
	ps, err := parseProperties(text, files)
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
