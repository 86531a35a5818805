// Command topicfs mounts a Kafka-format log as a tree of ordinary files.
package main

import (
	"os"

	"topicfs/internal/cli"
)

func main() {
	os.Exit(cli.Run(os.Args, os.Stdout, os.Stderr))
}
