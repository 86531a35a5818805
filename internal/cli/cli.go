// Package cli is the topicfs command line: flags, usage errors and exit statuses.
// Each command has a file of its name, and is listed in commands. The manual page and
// the shell completions are generated from that list.
//
// The commands are of three kinds:
//
//   - mount, unmount, reload, snapshot and serve check their arguments, and call internal/daemon.
//   - status, consume and rm use only the files of a mount, as a script would.
//   - dump and verify need no mount, and read a data directory through engine.
//
// The work of consume, rm and dump is in the packages consume, remove and dump.
//
// A command returns an error and never exits. Run prints the error, and picks the status.
package cli

import (
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"runtime/debug"
	"strings"

	"github.com/urfave/cli/v2"

	"topicfs/internal/daemon"
	"topicfs/internal/monitor"
)

const overview = `topicfs mount ~/topics
mkdir -p ~/topics/orders/0 && cd ~/topics/orders/0
echo "paid 42" >> log          append one record
cat @1234                      read from offset 1234 to the end
cat @ts=2026-12-25T10:00       read from a time
tail -f log                    follow

The tree (names in brackets open, but are not listed):

MOUNTPOINT/
  .errors                      the latest refusals and faults, with their causes
  (.metrics)                   for Prometheus
  TOPIC/                       mkdir makes a topic
    config                     its settings, as key=value
    (log, @FROM[..TO])         all partitions, merged by time
    (log.kv, log.jsonl)        append here, and each record's key picks its partition
    (keys/K, latest.F)         a key's latest value; every key's last record
    (ctl, cursors/NAME)        as in a partition, for all of them at once
    N/                         mkdir makes partition N
      log                      append lines here; read every record here
      start, end               the first offset, and the next one
      stats                    offsets, times and sizes, as JSON
      cursors/NAME             a consumer's saved offset; @cursor=NAME reads from it
      (segments/, segments.F/) the same records as rotated logs, for shippers
      (current)                the newest segment, under a fixed name
      (ctl)                    takes commands such as roll, clean and delete-before POINT
      (log@N)                  appends only if the end is N
      (log.replica)            takes batches, and keeps their offsets
      (@FROM[..TO])            a range: @5..+10, @-100, @ts=-1h..end
      (log.follow, @N.follow)  a stream that waits for new records
      (log.F, @N.F)            F is kv, jsonl, batches, stamped or raw
      (@POINT.offset)          the offset that POINT means now

Flags work before or after the arguments.
The exit status is 0, 1 for a failure, or 2 for wrong usage.`

// version is set by the linker in a release build.
var version string

func commands(args []string) []*cli.Command {
	return []*cli.Command{
		mountCommand(args), unmountCommand(), reloadCommand(), serveCommand(),
		statusCommand(), consumeCommand(), rmCommand(), snapshotCommand(), dumpCommand(), verifyCommand(),
	}
}

// Describe returns the commands and their flags, from which packages get their
// manual page and shell completion.
func Describe() *cli.App { return newApp(nil) }

func newApp(args []string) *cli.App {
	app := &cli.App{
		Name:                      "topicfs",
		HelpName:                  "topicfs",
		Usage:                     "a Kafka-format log that you use as files",
		UsageText:                 "topicfs COMMAND [flags] ARGUMENTS",
		Description:               overview,
		Version:                   buildVersion(),
		Commands:                  commands(args),
		DisableSliceFlagSeparator: true, // The comma in cleanup.policy=compact,delete does not separate two values.
		OnUsageError:              flagError,
		ExitErrHandler:            func(*cli.Context, error) {}, // The default handler would exit the process.
		Action:                    func(c *cli.Context) error { return unknownCommand(c, c.Args().First()) },
	}
	for _, command := range app.Commands {
		command.OnUsageError = flagError
		command.HideHelpCommand = true // A path may be called "help".
	}
	return app
}

// Run carries out a command line and returns its exit status.
func Run(args []string, stdout, stderr io.Writer) int {
	if isPart, err := daemon.RunIfPart(buildVersion()); isPart {
		return report(err, stderr)
	}
	if filepath.Base(args[0]) == unmountHelper {
		return report(runUnmountHelper(args[1:]), stderr)
	}
	app := newApp(args)
	if isMountHelper(app, args) {
		line, err := mountHelperArgs(args)
		if err != nil {
			return report(err, stderr)
		}
		ensurePath()
		return Run(line, io.Discard, stderr) // A helper of mount(8) prints nothing when it succeeds.
	}
	var helpErr error
	app.Writer, app.ErrWriter = stdout, stderr
	app.CommandNotFound = func(c *cli.Context, name string) { helpErr = unknownCommand(c, name) }
	err := app.Run(flagsFirst(app, args))
	return report(errors.Join(err, helpErr), stderr)
}

// usageError is a mistake in the command line itself.
type usageError struct{ error }

// exitStatus is a failure whose cause has been printed already.
type exitStatus int

func (s exitStatus) Error() string { return fmt.Sprintf("exit status %d", int(s)) }

func report(err error, stderr io.Writer) int {
	if err == nil {
		return 0
	}
	if status, ok := errors.AsType[exitStatus](err); ok {
		return int(status)
	}
	fmt.Fprintf(stderr, "topicfs: %s\n", monitor.ErrorText(err))
	if _, ok := errors.AsType[usageError](err); ok {
		return 2
	}
	return 1
}

func usagef(c *cli.Context, format string, args ...any) error {
	return usageError{fmt.Errorf("%s; see `%s --help`", fmt.Sprintf(format, args...), c.Command.HelpName)}
}

func flagError(c *cli.Context, err error, _ bool) error {
	return usagef(c, "%v", err)
}

func unknownCommand(c *cli.Context, name string) error {
	var names []string
	for _, command := range c.App.VisibleCommands() {
		names = append(names, command.Name)
	}
	problem := fmt.Sprintf("%q is not a command", name)
	if name == "" {
		problem = "a command is needed"
	}
	return usageError{fmt.Errorf("%s (there are %s); see `topicfs --help`", problem, strings.Join(names, ", "))}
}

// pathArgument resolves the one argument of a command that takes a path.
func pathArgument(c *cli.Context) (string, error) {
	path, err := onlyArgument(c)
	if err != nil {
		return "", err
	}
	return daemon.Resolve(path)
}

func onlyArgument(c *cli.Context) (string, error) {
	if c.NArg() > 1 {
		return "", usagef(c, "%s takes one %s, not %q", c.Command.Name, c.Command.ArgsUsage, c.Args().Slice())
	}
	if c.Args().First() == "" {
		return "", usagef(c, "%s needs a %s", c.Command.Name, c.Command.ArgsUsage)
	}
	return c.Args().First(), nil
}

func buildVersion() string {
	if version != "" {
		return version
	}
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		return info.Main.Version
	}
	return "(devel)"
}

// whileAnswering makes a command give up once a mount that its arguments name has stopped answering.
func whileAnswering(action cli.ActionFunc) cli.ActionFunc {
	return func(c *cli.Context) error {
		work := func() error { return action(c) }
		for _, path := range c.Args().Slice() {
			inner := work
			work = func() error { return daemon.WhileAnswering(path, inner) }
		}
		return work()
	}
}
