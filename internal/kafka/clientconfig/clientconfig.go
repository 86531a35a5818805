// Package clientconfig reads the file that --client-config names, which was written for librdkafka or for
// Kafka's Java tools, and gives the options for a franz-go client.
//
// The file is first cut into properties. Each part of the package then takes out those that it uses. Of
// the rest, a security setting is refused, since the connection would be weaker than the file asks for, and
// any other is ignored. A value may be a secret, so no message ever shows one.
package clientconfig

import (
	"math"
	"regexp"
	"slices"
	"strconv"
	"syscall"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"topicfs/internal/sys/fault"
)

var (
	securityKey = regexp.MustCompile(`(?i)(^|[^a-z])(security|ssl|sasl)`)
	protocolKey = regexp.MustCompile(`(?i)security.?protocol`)
)

// Config is what a client's file says. A time-out that it does not set is zero.
type Config struct {
	// Client has the options for TLS, SASL and the client's id.
	Client []kgo.Opt
	// WriteTimeout is how long a write is tried, and Timeout how long anything else is.
	WriteTimeout, Timeout time.Duration
	// SessionTimeout and RebalanceTimeout apply to a consumer group's member.
	SessionTimeout, RebalanceTimeout time.Duration
	// TransactionTimeout is how long a transaction may stay open.
	TransactionTimeout time.Duration
	// Ignored describes each line that has no effect.
	Ignored []string
}

// Files has the content of the certificates and keys that a client's file names, by path. Parse reads only
// those that are missing from it, and adds them. So a restarted worker does not need them on the disk.
type Files map[string][]byte

// Parse reads a client's file. It fails with EINVAL.
func Parse(file []byte, files Files) (Config, error) {
	ps, err := parseProperties(file, files)
	if err != nil {
		return Config{}, err
	}
	if err := ps.checkProtocolIsNotHidden(); err != nil {
		return Config{}, err
	}
	hasSetting := slices.ContainsFunc(ps.inOrder(), property.hasPlainKey)

	var c Config
	c.Client, err = ps.takeSecurity()
	if err != nil {
		return Config{}, err
	}
	if id := ps.take("client.id"); id.value != "" {
		c.Client = append(c.Client, kgo.ClientID(id.value))
	}
	if err := c.takeTimeouts(ps); err != nil {
		return Config{}, err
	}
	for _, p := range ps.inOrder() {
		if securityKey.MatchString(p.key) {
			return Config{}, p.refuse("topicfs cannot honour this security setting, or not under this security.protocol; remove it, or change that")
		}
		c.Ignored = append(c.Ignored, p.String())
	}
	if !hasSetting { // It is the wrong file or an empty one, and the client would connect in plaintext.
		return Config{}, fault.New(syscall.EINVAL, "it has no client setting, such as security.protocol=ssl; to connect in plaintext, leave the flag out")
	}
	return c, nil
}

func (c *Config) takeTimeouts(ps properties) error {
	for key, field := range map[string]*time.Duration{
		"message.timeout.ms":     &c.WriteTimeout,
		"default.api.timeout.ms": &c.Timeout,
		"session.timeout.ms":     &c.SessionTimeout,
		"max.poll.interval.ms":   &c.RebalanceTimeout,
		"transaction.timeout.ms": &c.TransactionTimeout,
	} {
		given := ps.take(key)
		if !given.isSet() {
			continue
		}
		ms, err := strconv.ParseUint(given.value, 10, 31)
		if err != nil {
			return given.refuse("the value must be a number of milliseconds")
		}
		*field = time.Duration(ms) * time.Millisecond
		if ms == 0 && key == "message.timeout.ms" { // To librdkafka, this means for ever.
			*field = math.MaxInt64
		}
	}
	return nil
}

// checkProtocolIsNotHidden refuses a file in which security.protocol is misspelled, or has become a part of
// another key's value, as in "-X security.protocol=ssl". The client would connect in plaintext.
func (ps properties) checkProtocolIsNotHidden() error {
	for _, p := range ps.inOrder() {
		if p.key != "security.protocol" && protocolKey.MatchString(p.key+"="+p.value) {
			return p.refuse("security.protocol must be a key at the start of a line of its own, spelled just so and with no quotes")
		}
	}
	return nil
}
