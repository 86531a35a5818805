package cli

import (
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/signal"
	"runtime"
	"syscall"
	"time"

	"github.com/urfave/cli/v2"

	"topicfs/cleaner"
	"topicfs/engine"
	"topicfs/fs"
	"topicfs/internal/fault"
	"topicfs/internal/settings"
	"topicfs/internal/unit"
)

// mountCommand needs the whole command line, to repeat it in the background.
func mountCommand(args []string) *cli.Command {
	return &cli.Command{
		Name:      "mount",
		Usage:     "show a data directory's topics as files",
		ArgsUsage: "MOUNTPOINT",
		UsageText: "topicfs mount [flags] MOUNTPOINT",
		Description: `Makes both directories if they are missing, clears a dead mount left by a
crash, and returns once the mount works.

topicfs mount ~/topics
topicfs mount /mnt/topics --data /var/lib/topicfs --set segment.bytes=64MiB
topicfs mount /mnt/kafka --data /var/lib/kafka/data --read-only`,
		Flags: append([]cli.Flag{
			&cli.StringFlag{Name: "data", Usage: "keep the records in `DIR`", DefaultText: "$XDG_DATA_HOME/topicfs"},
			&cli.BoolFlag{Name: "foreground", Aliases: []string{"f"}, Usage: "stay attached and log to standard error", DisableDefaultText: true},
			&cli.StringSliceFlag{Name: "set", Usage: "save `KEY=VALUE` as a default for all topics; KEY= clears it"},
			&cli.StringFlag{Name: "check-interval", Usage: "run retention and compaction every `D`", Value: "5m"},
			&cli.BoolFlag{Name: "read-only", Usage: "show the directory, which may be a broker's, and never write to it", DisableDefaultText: true},
			&cli.BoolFlag{Name: "adopt", Usage: "take over a directory that Kafka wrote", DisableDefaultText: true},
			readUncommittedFlag(),
			&cli.BoolFlag{Name: "allow-other", Usage: "let other users in, under the files' modes", DisableDefaultText: true},
			logFormatFlag(),
		}, clusterFlags()...),
		Action: func(c *cli.Context) error {
			request, err := readMountRequest(c)
			switch {
			case err != nil:
				return err
			case c.Bool("foreground"):
				return serveInForeground(request, c.App.Writer, c.App.ErrWriter)
			case isBackgroundDaemon():
				return serveInBackground(request)
			default:
				return startBackgroundDaemon(args, c.App.Writer)
			}
		},
	}
}

func readUncommittedFlag() cli.Flag {
	return &cli.BoolFlag{Name: "read-uncommitted", Usage: "show the records of aborted and open transactions", DisableDefaultText: true}
}

// mountRequest is a mount's command line, checked, with its paths resolved.
type mountRequest struct {
	mountpoint    string
	checkInterval time.Duration
	dataDir       string
	allowOther    bool
	logFormat     string
	options       engine.Options
	cluster       *clusterRequest
}

func readMountRequest(c *cli.Context) (*mountRequest, error) {
	mountpoint, err := pathArgument(c)
	if err != nil {
		return nil, err
	}
	request := &mountRequest{mountpoint: mountpoint, options: engine.Options{
		ReadOnly:        c.Bool("read-only"),
		Adopt:           c.Bool("adopt"),
		ReadUncommitted: c.Bool("read-uncommitted"),
	}}
	request.allowOther, request.logFormat = c.Bool("allow-other"), c.String("log-format")
	for _, writing := range []string{"adopt", "set"} {
		if request.options.ReadOnly && c.IsSet(writing) {
			return nil, usagef(c, "--%s writes to the data directory, so it cannot go with --read-only", writing)
		}
	}
	defaults := settings.Assignments{}
	for _, assignment := range c.StringSlice("set") {
		if err := defaults.Add(assignment); err != nil {
			return nil, usagef(c, "--set %q: %v", assignment, err)
		}
	}
	request.options.Defaults = defaults.Changes()
	var ok bool
	if request.checkInterval, ok = unit.Interval(c.String("check-interval")); !ok || request.checkInterval <= 0 {
		return nil, usagef(c, "--check-interval %q is no length of time; use one such as 30s or 5m", c.String("check-interval"))
	}
	if err := request.readClusterFlags(c); err != nil {
		return nil, err
	}
	dataDir := c.String("data")
	if dataDir == "" {
		// An unset shell variable must not lead to the default directory.
		if c.IsSet("data") {
			return nil, usagef(c, "--data needs a directory")
		}
		if dataDir, err = defaultDataDir(); err != nil {
			return nil, err
		}
	}
	request.dataDir, err = resolve(dataDir)
	return request, err
}

func (r *mountRequest) summary() string {
	return fmt.Sprintf("mounted: %s\ndata:    %s", r.mountpoint, r.dataDir)
}

// serve is the daemon's life. It calls ready once the mount works, and returns
// when the mount is gone and the store is on disk.
func (r *mountRequest) serve(log io.Writer, ready func() error) (err error) {
	signal.Ignore(syscall.SIGPIPE) // losing the log's reader must not end the mount
	logger := slog.New(logHandlers[r.logFormat](log))
	crashed, err := r.prepare(logger)
	if err != nil {
		return err
	}
	journal := fs.NewJournal(logger)
	options := r.options
	options.Report, options.Logger = journal.Report, logger
	store, err := r.openStore(options, crashed)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, store.Close()) }()
	r.makeDataPrivate(logger)

	cleaning := cleaner.Start(store, cleaner.Options{Interval: r.checkInterval, Report: journal.Report})
	defer cleaning.Close()
	owner, closeOwner, err := r.openBackend(store, cleaning, journal, logger)
	if err != nil {
		return err
	}
	defer closeOwner()

	// Never undone: a second signal must not cut the last sync short.
	signals := notifyOfStopSignals()
	mount, err := fs.Mount(r.mountpoint, store, fs.Options{Journal: journal, Backend: owner, Source: r.dataDir, AllowOther: r.allowOther})
	if err != nil {
		return fault.New(syscall.EIO, "cannot mount on %s: %w; check that the directory is yours and that FUSE mounts are allowed here (%s)",
			r.mountpoint, err, containerAdvice)
	}
	defer func() { err = errors.Join(err, mount.Close()) }()
	defer runtime.KeepAlive(tuneRuntime())
	if err := ready(); err != nil {
		return err
	}
	logger.Info("mounted", "mountpoint", r.mountpoint, "data", r.dataDir, "pid", os.Getpid(), "version", buildVersion())
	select {
	case <-mount.Done():
		logger.Info("stopping", "cause", "unmounted")
	case received := <-signals:
		logger.Info("stopping", "cause", received.String())
	}
	time.AfterFunc(stopPatience, closeOwner)
	return nil
}

// openStore is patient after a crash, since a killed daemon can lose its mount
// a moment before it loses its lock. So does one that umount has stopped.
func (r *mountRequest) openStore(options engine.Options, crashed bool) (store *engine.Store, err error) {
	var patience time.Duration
	if crashed || !isSourceOfMount(r.dataDir) {
		patience = 2 * time.Second
	}
	err = retryWhileBusy(patience, func() (err error) {
		store, err = engine.Open(r.dataDir, options)
		return err
	})
	return store, err
}

func notifyOfStopSignals() <-chan os.Signal {
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGTERM, syscall.SIGINT)
	if !signal.Ignored(syscall.SIGHUP) { // as it is under nohup
		signal.Notify(signals, syscall.SIGHUP)
	}
	return signals
}

func retryWhileBusy(patience time.Duration, try func() error) error {
	deadline := time.Now().Add(patience)
	for {
		if err := try(); !errors.Is(err, syscall.EBUSY) || time.Now().After(deadline) {
			return err
		}
		time.Sleep(20 * time.Millisecond)
	}
}
