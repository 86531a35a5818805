package cli

import (
	"net"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/urfave/cli/v2"

	"topicfs/internal/daemon"
	"topicfs/internal/kafka/clientconfig"
	"topicfs/internal/kafka/cluster"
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

// readClusterFlags sets config.Cluster, if any of its flags is given. It leaves the file of --client-config to readClientConfig.
func readClusterFlags(c *cli.Context, config *daemon.Config) (err error) {
	if !slices.ContainsFunc(clusterFlags(), func(flag cli.Flag) bool { return c.IsSet(flag.Names()[0]) }) {
		return nil
	}
	profile := new(cluster.Profile)
	config.Cluster = profile
	if c.IsSet("brokers") {
		profile.Brokers = splitList(c.String("brokers"))
	}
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
	if c.IsSet("client-config") {
		profile.Files = clientconfig.Files{}
	}
	profile.ReplicaBytes, profile.ReplicaSince, err = readReplicaBounds(c)
	return err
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

func readClientConfig(file string, profile *cluster.Profile) (err error) {
	profile.ClientConfig, err = os.ReadFile(file)
	if err == nil {
		_, err = clientconfig.Parse(profile.ClientConfig, profile.Files)
	}
	if err != nil {
		return fault.New(syscall.EINVAL, "--client-config %q: %w", file, err)
	}
	if len(profile.Files) == 0 {
		profile.Files = nil // That is how it comes out of a reload, which compares the two.
	}
	return nil
}
