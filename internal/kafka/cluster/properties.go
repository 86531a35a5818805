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

	"topicfs/internal/sys/fault"
)

var (
	// plainKey matches keys that are safe to print. Anything else may be a secret on a stray line.
	plainKey    = regexp.MustCompile(`^[a-z]+(\.[a-z0-9_]+)+$`)
	securityKey = regexp.MustCompile(`(?i)(^|[^a-z])(security|ssl|sasl)`)
	protocolKey = regexp.MustCompile(`(?i)security.?protocol`)

	toNewlines = strings.NewReplacer("\r\n", "\n", "\r", "\n")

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
	return "", p.refuse("the value must be one of %s, with no quotes and no comment after it", strings.TrimSuffix(strings.Join(choices, ", "), ", "))
}

// properties holds the lines that take has not yet removed, by key.
type properties map[string]property

func (ps properties) take(key string) property {
	defer delete(ps, key)
	return ps[key]
}

func parseProperties(text string, files map[string][]byte) (properties, error) {
	if strings.Contains(text, "\x00") {
		return nil, fault.New(syscall.EINVAL, "the text is UTF-16 or binary; convert it to UTF-8, as with iconv -f UTF-16 -t UTF-8")
	}
	text = toNewlines.Replace(strings.TrimPrefix(text, "\ufeff"))
	ps, lines, java := properties{}, strings.Split(text, "\n"), isJavas(text)
	for i := 0; i < len(lines); i++ {
		entry, first := strings.TrimSpace(lines[i]), i
		if entry == "" || entry[0] == '#' || java && entry[0] == '!' {
			continue
		}
		key, value, ok := strings.Cut(entry, "=")
		if key = strings.TrimSpace(key); java {
			for continues(lines[i]) && i+1 < len(lines) {
				i++
			}
			key, value, ok = parseJavaEntry(strings.Join(lines[first:i+1], "\n"))
		}
		if !ok || key == "" || strings.ContainsAny(key, " \t:") {
			return nil, property{line: first + 1}.refuse("it is not of the form key=value")
		}
		ps[cmp.Or(aliases[key], key)] = property{key, strings.TrimSpace(value), first + 1, files}
	}
	return ps, nil
}

// checkProtocolIsNotHidden refuses a file in which security.protocol is misspelled, or has become a part of
// another key's value, as in "-X security.protocol=ssl". The client would connect in plaintext.
func (ps properties) checkProtocolIsNotHidden() error {
	for key, p := range ps {
		if key != "security.protocol" && protocolKey.MatchString(key+"="+p.value) {
			return p.refuse("security.protocol must be a key at the start of a line of its own, spelled just so and with no quotes")
		}
	}
	return nil
}

// CheckHasSetting refuses a client's file that has no setting in it. That is the wrong file or an empty
// one, and the client would connect in plaintext.
func CheckHasSetting(text string) error {
	ps, err := parseProperties(text, nil)
	if err != nil {
		return err
	}
	for key := range ps {
		if plainKey.MatchString(key) {
			return nil
		}
	}
	return fault.New(syscall.EINVAL, "it has no client setting, such as security.protocol=ssl; to connect in plaintext, leave the flag out")
}

// Profile is what a user says of a cluster, as plain data that can go to another process.
type Profile struct {
	Brokers, Topics []string
	ReplicaBytes    int64
	ReplicaSince    time.Duration
	Properties      string // a client's file, for librdkafka or for Java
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
	if err := ps.checkProtocolIsNotHidden(); err != nil {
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
	for key, field := range map[string]*time.Duration{
		"message.timeout.ms": &o.WriteTimeout, "default.api.timeout.ms": &o.Timeout,
		"session.timeout.ms": &o.SessionTimeout, "max.poll.interval.ms": &o.RebalanceTimeout,
	} {
		given := ps.take(key)
		ms, err := strconv.ParseUint(given.value, 10, 31)
		if given.line > 0 && err != nil {
			return nil, given.refuse("the value must be a number of milliseconds")
		}
		if *field = time.Duration(ms) * time.Millisecond; given.line > 0 && ms == 0 && field == &o.WriteTimeout {
			*field = math.MaxInt64
		}
	}
	for _, p := range slices.SortedFunc(maps.Values(ps), func(a, b property) int { return a.line - b.line }) {
		if securityKey.MatchString(p.key) {
			return nil, p.refuse("topicfs cannot honour this security setting, or not under this security.protocol; remove it, or change that")
		}
		ignored = append(ignored, p.String())
	}
	return ignored, nil
}
