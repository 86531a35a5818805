package cli

import (
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/urfave/cli/v2"
	"golang.org/x/sys/unix"

	"topicfs/internal/cli/consume"
	"topicfs/internal/daemon"
	"topicfs/internal/data/format"
	"topicfs/internal/sys/fault"
)

// readStageFlags reads the flags of consume that say what becomes of a run's output and of its failure.
func readStageFlags(c *cli.Context, dir string, opts *consume.Options) error {
	for word := range strings.SplitSeq(c.String("ok-exit"), ",") {
		status, err := strconv.ParseUint(strings.TrimSpace(word), 10, 8)
		if err != nil {
			return usagef(c, "--ok-exit takes exit statuses from 0 to 255 with commas between them, such as 0,1, not %q", c.String("ok-exit"))
		}
		opts.OKExits = append(opts.OKExits, int(status))
	}
	opts.Retries = c.Int("retries")
	needsCommand := c.IsSet("ok-exit") || c.IsSet("retries") || c.IsSet("dead-letter")
	switch {
	case opts.Retries < 0:
		return usagef(c, "--retries must be at least 0")
	case needsCommand && len(opts.Command) == 0:
		return usagef(c, "--ok-exit, --retries and --dead-letter are about a COMMAND; give one after --")
	case c.IsSet("dead-letter") && opts.Format == format.Batches:
		return usagef(c, "--dead-letter looks for single records, and batches cannot be cut")
	case !c.IsSet("to") && !c.IsSet("dead-letter"):
		return nil
	}
	return findDestinations(c, dir, opts)
}

func findDestinations(c *cli.Context, dir string, opts *consume.Options) error {
	input, err := daemon.Locate(dir)
	if err != nil {
		return err
	}
	opts.Topic = input.Topic
	opts.Errors = filepath.Join(input.Mountpoint, ".errors")
	if c.IsSet("to") {
		file, err := daemon.Resolve(c.String("to"))
		if err != nil {
			return err
		}
		if !slices.Contains([]string{"log", "log.kv", "log.jsonl"}, filepath.Base(file)) || c.String("to") == "" {
			return usagef(c, "--to takes the log, log.kv or log.jsonl of a topic or a partition, not %q", c.String("to"))
		}
		if opts.To, err = findDestination(c, "to", input, filepath.Dir(file), filepath.Base(file)); err != nil {
			return err
		}
	}
	if c.IsSet("dead-letter") {
		opts.DeadLetter, err = findDestination(c, "dead-letter", input, deadLetterDir(c.String("dead-letter"), input), "log.jsonl")
	}
	return err
}

// deadLetterDir takes a bare name for a topic of the input's mount, if there is one. Anything else is a path.
func deadLetterDir(topic string, input daemon.Location) string {
	inMount := filepath.Join(input.Mountpoint, topic)
	if _, err := os.Stat(inMount); err == nil && topic == filepath.Base(inMount) {
		return inMount
	}
	return topic
}

// findDestination returns the path of a log in dir. It refuses one that could not be written, before any command has run.
func findDestination(c *cli.Context, flag string, input daemon.Location, dir, log string) (string, error) {
	output, err := daemon.Locate(dir)
	if err != nil {
		return "", fault.New(fault.Errno(err), "--%s needs a topic or a partition that exists, which mkdir makes: %w", flag, err)
	}
	mayShare := output.Partition == "" || input.Partition == "" || output.Partition == input.Partition
	switch {
	case output.Device != input.Device:
		return "", usagef(c, "--%s %q is on another mount than the input, and a transaction covers only one", flag, c.String(flag))
	case output.Topic == "" || strings.Contains(output.Topic, ","):
		return "", usagef(c, "--%s %q is not in one topic or partition", flag, c.String(flag))
	case output.Topic == input.Topic && mayShare:
		return "", usagef(c, "--%s %q is part of the input, so each record would be consumed again without end", flag, c.String(flag))
	}
	path := filepath.Join(output.Dir, log)
	if err := unix.Faccessat(unix.AT_FDCWD, path, unix.W_OK, unix.AT_EACCESS); err != nil {
		return "", fault.New(unix.EACCES, "cannot append to %s: %w", fault.Printable(path), err)
	}
	return path, nil
}
