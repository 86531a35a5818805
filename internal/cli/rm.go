package cli

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/urfave/cli/v2"

	"topicfs/internal/cli/remove"
)

func rmCommand() *cli.Command {
	return &cli.Command{
		Name:      "rm",
		Usage:     "remove topics or partitions, with their records",
		ArgsUsage: "PATH...",
		UsageText: "topicfs rm [--force] PATH...",
		Description: `Removes each PATH, which is a topic or a partition in a mount, with its cursors and
settings. This cannot be undone. If there are records it says how many, and needs
--force or a yes at a terminal. Nothing is removed unless every PATH is good.

topicfs rm ~/topics/orders
topicfs rm --force ~/topics/test-*`,
		Flags: []cli.Flag{
			&cli.BoolFlag{Name: "force", Aliases: []string{"f"}, Usage: "delete records without asking", DisableDefaultText: true},
		},
		Action: whileAnswering(rm),
	}
}

func rm(c *cli.Context) error {
	if c.NArg() == 0 {
		return usagef(c, "rm needs a PATH")
	}
	opts := remove.Options{Force: c.Bool("force"), Out: c.App.Writer}
	if isTerminal(os.Stdin) && isTerminal(c.App.ErrWriter) {
		opts.Ask = func(question string) bool { return askYesOrNo(os.Stdin, c.App.ErrWriter, question) }
	}
	return remove.Run(c.Args().Slice(), opts)
}

// askYesOrNo takes only a whole line of y or yes for a yes.
func askYesOrNo(in io.Reader, out io.Writer, question string) bool {
	fmt.Fprintf(out, "%s [y/N] ", question)
	line, err := bufio.NewReader(in).ReadString('\n')
	answer := strings.ToLower(strings.TrimSpace(line))
	return err == nil && (answer == "y" || answer == "yes")
}
