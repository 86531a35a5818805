package cli

import (
	"cmp"
	"net"
	"strconv"
	"strings"

	"github.com/urfave/cli/v2"

	"topicfs/internal/daemon"
)

func listenFlags() []cli.Flag {
	return []cli.Flag{
		&cli.StringFlag{Name: "listen", Usage: "serve Kafka's clients at `[HOST:]PORT`; a bare port is on loopback, and 0 picks one"},
		&cli.StringFlag{Name: "advertise", Usage: "with --listen, tell clients to connect to `HOST:PORT`"},
		&cli.BoolFlag{Name: "listen-open-to-all", Usage: "with --listen, let any address and user read, write and delete everything", DisableDefaultText: true},
	}
}

func readListenFlags(c *cli.Context, config *daemon.Config) error {
	config.Advertise = c.String("advertise")
	config.OpenToAll = c.Bool("listen-open-to-all")
	if c.IsSet("advertise") && !isHostAndPort(config.Advertise) {
		return usagef(c, "--advertise takes HOST:PORT")
	}
	if !c.IsSet("listen") {
		return nil
	}
	given := c.String("listen")
	if !strings.Contains(given, ":") {
		given = ":" + given
	}
	host, port, _ := net.SplitHostPort(given)
	if _, err := strconv.ParseUint(port, 10, 16); err != nil {
		return usagef(c, "--listen %q is no address; use a port such as 9092, or HOST:PORT", c.String("listen"))
	}
	address, err := net.ResolveTCPAddr("tcp", net.JoinHostPort(cmp.Or(host, "127.0.0.1"), port))
	if err != nil {
		return usagef(c, "--listen %q: %v", c.String("listen"), err)
	}
	config.Listen = address.String()
	return nil
}
