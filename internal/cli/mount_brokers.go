package cli

import (
	"net"
	"os"
	"path"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/urfave/cli/v2"

	"topicfs/internal/daemon"
	"topicfs/internal/kafka/clientconfig"
	"topicfs/internal/kafka/cluster"
	"topicfs/internal/syntax/settings"
	"topicfs/internal/sys/fault"
)

func clusterFlags() []cli.Flag {
	return []cli.Flag{
		&cli.StringFlag{Name: "brokers", Usage: "show the Kafka cluster at `HOST:PORT[,...]`; the data directory holds its replicas"},
		&cli.StringFlag{Name: "topics", Usage: "with --brokers, show only the topics that match `PATTERN[,...]`"},
		&cli.StringFlag{Name: "replica-bytes", Usage: "with --brokers, keep about `SIZE` of each partition"},
		&cli.StringFlag{Name: "replica-since", Usage: "with --brokers, keep the last `D` of each partition"},
		&cli.StringFlag{Name: "client-config", Aliases: []string{"F"}, Usage: "with --brokers, take TLS and SASL settings from `FILE`, as kcat -F does"},
	}
}

// readClusterFlags sets config.Cluster, unless the mount is a local one.
func readClusterFlags(c *cli.Context, config *daemon.Config) (err error) {
	if !c.IsSet("brokers") {
		return refuseFlags(c, clusterFlags(), "brokers")
	}
	for _, local := range []string{"read-only", "adopt"} {
		if c.Bool(local) {
			return usagef(c, "--%s is for a directory's own records, so it cannot go with --brokers", local)
		}
	}
	for key := range config.Defaults {
		if key == settings.NumPartitions || key == settings.AutoCreateTopics {
			return usagef(c, "%s is for the clients of --listen, so it cannot go with --brokers", key)
		}
		if !cluster.IsHostSetting(key) {
			return usagef(c, "with --brokers, %s is the cluster's to set; write it to a topic's config instead of --set", key)
		}
	}
	profile := &cluster.Profile{Brokers: splitList(c.String("brokers"))}
	config.Cluster = profile
	for _, broker := range profile.Brokers {
		if !isHostAndPort(broker) {
			return usagef(c, "--brokers takes HOST:PORT, or several with commas between them")
		}
	}
	if c.IsSet("topics") {
		profile.Topics = splitList(c.String("topics"))
	}
	for _, pattern := range profile.Topics {
		if _, err := path.Match(pattern, ""); err != nil || pattern == "" {
			return usagef(c, "--topics %q is no pattern; use one such as orders or 'logs.*'", pattern)
		}
	}
	profile.ReplicaBytes, profile.ReplicaSince, err = readReplicaBounds(c)
	if err != nil {
		return err
	}
	if c.IsSet("client-config") {
		return readClientConfig(c, config)
	}
	return nil
}

// refuseFlags fails if any of the flags is given. The caller has found that the flag which they all need is
// missing.
func refuseFlags(c *cli.Context, flags []cli.Flag, needed string) error {
	for _, flag := range flags {
		if name := flag.Names()[0]; c.IsSet(name) {
			return usagef(c, "--%s needs --%s", name, needed)
		}
	}
	return nil
}

func isHostAndPort(address string) bool {
	host, port, _ := net.SplitHostPort(address)
	number, err := strconv.ParseUint(port, 10, 16)
	return err == nil && number > 0 && host != "" && !strings.ContainsAny(host, "/@")
}

func splitList(list string) []string {
	items := strings.Split(list, ",")
	for i := range items {
		items[i] = strings.TrimSpace(items[i])
	}
	return items
}

func readReplicaBounds(c *cli.Context) (int64, time.Duration, error) {
	text := c.String("replica-bytes")
	size, _ := parseSize(text)
	if c.IsSet("replica-bytes") && size < 1024 {
		return 0, 0, usagef(c, "--replica-bytes %q is no size of 1KiB or more; use one such as 512MiB", text)
	}
	if !c.IsSet("replica-since") {
		return size, 0, nil
	}
	since, err := readDuration(c, "replica-since")
	return size, since, err
}

func readClientConfig(c *cli.Context, config *daemon.Config) error {
	file := c.String("client-config")
	// A background daemon reads the file again. A pipe would be empty by then, and the
	// daemon would connect without TLS or SASL.
	if info, err := os.Stat(file); err == nil && !info.Mode().IsRegular() && !c.Bool("foreground") {
		return usagef(c, "--client-config needs a regular file, or else --foreground")
	}
	profile := config.Cluster
	profile.Files = clientconfig.Files{}
	var err error
	profile.ClientConfig, err = os.ReadFile(file)
	if err == nil {
		_, err = clientconfig.Parse(profile.ClientConfig, profile.Files)
	}
	if err != nil {
		return fault.New(syscall.EINVAL, "--client-config %q: %w", file, err)
	}
	return nil
}
