package daemon

import (
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"topicfs/internal/kafka/cluster"
	"topicfs/internal/syntax/settings"
)

// flag ties one of mount's flags to its place in a Config. Package cli defines the flag, and parses it.
type flag struct {
	name string
	// take copies the flag's value. Both configs must come from Config.clone.
	take func(to, from *Config)
	// needs names the flag without which this one means nothing.
	needs string
	// isFixed means that no reload can change the flag, since the kernel or the open files depend on it.
	isFixed bool
}

var mountFlags = []flag{
	{name: "data", isFixed: true, take: func(to, from *Config) { to.DataDir = from.DataDir }},
	{name: "foreground", isFixed: true, take: func(to, from *Config) { to.Foreground = from.Foreground }},
	{name: "set", take: func(to, from *Config) { to.Defaults = from.Defaults }},
	{name: "check-interval", take: func(to, from *Config) { to.CheckInterval = from.CheckInterval }},
	{name: "max-bytes", take: func(to, from *Config) { to.MaxBytes = from.MaxBytes }},
	{name: "read-only", isFixed: true, take: func(to, from *Config) { to.ReadOnly = from.ReadOnly }},
	// Only the first worker adopts. Afterwards the flag does nothing, as at a later mount.
	{name: "adopt", take: func(to, from *Config) { to.Adopt = from.Adopt }},
	{name: "read-uncommitted", isFixed: true, take: func(to, from *Config) { to.ReadUncommitted = from.ReadUncommitted }},
	{name: "allow-other", isFixed: true, take: func(to, from *Config) { to.AllowOther = from.AllowOther }},
	{name: "noexec", isFixed: true, take: func(to, from *Config) { to.NoExec = from.NoExec }},
	{name: "log-format", take: func(to, from *Config) { to.LogFormat = from.LogFormat }},

	{name: "listen", take: func(to, from *Config) { to.Listen = from.Listen }},
	{name: "advertise", needs: "listen", take: func(to, from *Config) { to.Advertise = from.Advertise }},
	{name: "listen-open-to-all", needs: "listen", take: func(to, from *Config) { to.OpenToAll = from.OpenToAll }},

	{name: "brokers", take: func(to, from *Config) { to.Cluster.Brokers = from.Cluster.Brokers }},
	{name: "topics", needs: "brokers", take: func(to, from *Config) { to.Cluster.Topics = from.Cluster.Topics }},
	// Other bounds would have the replicas fetched anew, under the files that read them.
	{name: "replica-bytes", needs: "brokers", isFixed: true, take: func(to, from *Config) { to.Cluster.ReplicaBytes = from.Cluster.ReplicaBytes }},
	{name: "replica-since", needs: "brokers", isFixed: true, take: func(to, from *Config) { to.Cluster.ReplicaSince = from.Cluster.ReplicaSince }},
	{name: "client-config", needs: "brokers", take: func(to, from *Config) {
		to.Cluster.ClientConfig = from.Cluster.ClientConfig
		to.Cluster.Files = from.Cluster.Files
	}},
}

func findFlag(name string) (_ flag, found bool) {
	i := slices.IndexFunc(mountFlags, func(f flag) bool { return f.name == name })
	if i < 0 {
		return flag{}, false
	}
	return mountFlags[i], true
}

// clone returns a copy that has a Cluster of its own, even if that is empty.
func (c *Config) clone() *Config {
	copied := *c
	copied.Cluster = new(cluster.Profile)
	if c.Cluster != nil {
		*copied.Cluster = *c.Cluster
	}
	return &copied
}

// differs reports whether two configs have different values for the named flag, which must exist.
func differs(name string, a, b *Config) bool {
	f, _ := findFlag(name)
	changed := a.clone()
	f.take(changed, b.clone())
	return !reflect.DeepEqual(changed, a.clone())
}

func (c *Config) has(flagName string) bool { return differs(flagName, c, new(Config)) }

// Check returns an error if the flags cannot go together.
func (c *Config) Check() error {
	for _, f := range mountFlags {
		if f.needs != "" && c.has(f.name) && !c.has(f.needs) {
			return fmt.Errorf("--%s needs --%s", f.name, f.needs)
		}
	}
	for _, check := range []func() error{c.checkReadOnly, c.checkListen, c.checkCluster, c.checkMaxBytes} {
		if err := check(); err != nil {
			return err
		}
	}
	return nil
}

func (c *Config) checkReadOnly() error {
	for _, writing := range []string{"adopt", "set"} {
		if c.ReadOnly && c.has(writing) {
			return fmt.Errorf("--%s writes to the data directory, so it cannot go with --read-only", writing)
		}
	}
	return nil
}

func (c *Config) checkCluster() error {
	if c.Cluster == nil {
		return nil
	}
	for _, local := range []string{"read-only", "adopt"} {
		if c.has(local) {
			return fmt.Errorf("--%s is for a directory's own records, so it cannot go with --brokers", local)
		}
	}
	for key := range c.Defaults {
		if key == settings.NumPartitions || key == settings.AutoCreateTopics {
			return fmt.Errorf("%s is for the clients of --listen, so it cannot go with --brokers", key)
		}
		if !cluster.IsHostSetting(key) {
			return fmt.Errorf("with --brokers, %s is the cluster's to set; write it to a topic's config instead of --set", key)
		}
	}
	return nil
}

func (c *Config) checkMaxBytes() error {
	const least = 4 << 20
	switch {
	case c.MaxBytes == 0:
	case c.MaxBytes < least:
		return errors.New("--max-bytes must be at least 4MiB, or 0 for no limit")
	case c.ReadOnly:
		return errors.New("--max-bytes deletes records, so it cannot go with --read-only")
	case c.Cluster != nil:
		return errors.New("--max-bytes is for a directory's own records; bound a cluster's replicas with --replica-bytes")
	}
	return nil
}

// changedBy returns the config that a reload leads to, or says why there can be none.
func (c *Config) changedBy(change Change) (*Config, error) {
	next := c.clone()
	next.Defaults = nil // The store has saved the earlier ones.
	for _, name := range change.Flags {
		f, found := findFlag(name)
		if !found {
			return nil, fmt.Errorf("the running daemon does not know --%s; reload it once without that flag", name)
		}
		f.take(next, change.Values.clone())
	}
	if reflect.ValueOf(*next.Cluster).IsZero() {
		next.Cluster = nil
	}
	if refused := c.refusedChanges(next); refused != nil {
		return nil, fmt.Errorf("a reload cannot %s; nothing was changed, so unmount and mount for that", strings.Join(refused, ", nor "))
	}
	return next, next.Check()
}

// refusedChanges describes each step from c to next that would cut off open files.
func (c *Config) refusedChanges(next *Config) (refused []string) {
	for _, f := range mountFlags {
		if f.isFixed && differs(f.name, c, next) {
			refused = append(refused, c.verbFor(f.name, next)+" --"+f.name)
		}
	}
	if c.has("brokers") != next.has("brokers") {
		return append(refused, c.verbFor("brokers", next)+" --brokers")
	}
	if c.has("brokers") && !keepsPatterns(c.Cluster.Topics, next.Cluster.Topics) {
		return append(refused, "narrow --topics, or take a pattern from it")
	}
	return refused
}

func (c *Config) verbFor(flagName string, next *Config) string {
	switch {
	case !c.has(flagName):
		return "add"
	case !next.has(flagName):
		return "drop"
	}
	return "change"
}

// keepsPatterns reports whether the next --topics is sure to show all that the old one does. No patterns means every topic.
func keepsPatterns(old, next []string) bool {
	if len(next) == 0 || slices.Contains(next, "*") {
		return true
	}
	isLost := func(pattern string) bool { return !slices.Contains(next, pattern) }
	return len(old) > 0 && !slices.ContainsFunc(old, isLost)
}
