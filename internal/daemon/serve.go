package daemon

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

	"topicfs/cleaner"
	"topicfs/engine"
	"topicfs/fs"
	"topicfs/internal/cluster"
	"topicfs/internal/fault"
)

// stopPatience is how long a daemon that is stopping tries to hand a cluster its last lines.
const stopPatience = 5 * time.Second

// Config says what a daemon serves, and how. It does not change once serving begins.
type Config struct {
	// Mountpoint and DataDir must have been through Resolve.
	Mountpoint, DataDir string
	// Store is how the data directory is opened. The daemon sets Report and Logger.
	Store engine.Options
	// CheckInterval is the time between the cleaner's checks.
	CheckInterval time.Duration
	// AllowOther lets other users in, under the files' modes.
	AllowOther bool
	// Cluster is the Kafka cluster that owns the records, or nil if the store does.
	Cluster *cluster.Options
	// IgnoredProperties names the lines of the cluster's client settings that have no
	// effect, so that the log can mention them.
	IgnoredProperties []string
	// LogFormat must satisfy IsLogFormat.
	LogFormat string
	// Version is the program's version, for the log.
	Version string
}

func (c *Config) summary() string {
	return fmt.Sprintf("mounted: %s\ndata:    %s", c.Mountpoint, c.DataDir)
}

// serve is the daemon's life. It calls ready once the mount works, and returns
// when the mount is gone and the store is on disk.
func (c *Config) serve(log io.Writer, ready func() error) (err error) {
	signal.Ignore(syscall.SIGPIPE) // losing the log's reader must not end the mount
	logger := slog.New(logHandlers[c.LogFormat](log))
	crashed, err := c.preflight(logger)
	if err != nil {
		return err
	}
	journal := fs.NewJournal(logger)
	options := c.Store
	options.Report, options.Logger = journal.Report, logger
	store, err := c.openStore(options, crashed)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, store.Close()) }()
	c.makeDataPrivate(logger)

	cleaning := cleaner.Start(store, cleaner.Options{Interval: c.CheckInterval, Report: journal.Report})
	defer cleaning.Close()
	owner, closeBackend, err := c.openBackend(store, cleaning, journal, logger)
	if err != nil {
		return err
	}
	defer closeBackend()

	// The signals stay caught until the process exits, so that a second one cannot cut
	// the last sync short.
	signals := notifyOfStopSignals()
	mount, err := fs.Mount(c.Mountpoint, store, fs.Options{Journal: journal, Backend: owner, Source: c.DataDir, AllowOther: c.AllowOther})
	if err != nil {
		return fault.New(syscall.EIO, "cannot mount on %s: %w; check that the directory is yours and that FUSE mounts are allowed here (%s)",
			c.Mountpoint, err, containerAdvice)
	}
	defer func() { err = errors.Join(err, mount.Close()) }()
	defer runtime.KeepAlive(tuneRuntime())
	if err := ready(); err != nil {
		return err
	}
	logger.Info("mounted", "mountpoint", c.Mountpoint, "data", c.DataDir, "pid", os.Getpid(), "version", c.Version)
	select {
	case <-mount.Done():
		logger.Info("stopping", "cause", "unmounted")
	case received := <-signals:
		logger.Info("stopping", "cause", received.String())
	}
	// Closing the mount stores the unfinished lines. If a cluster is unreachable, that
	// blocks until the backend is closed.
	time.AfterFunc(stopPatience, closeBackend)
	return nil
}

// openStore waits briefly for the data directory's lock, unless a live mount is using
// the directory. A daemon that was killed, or stopped by umount, loses its mount a
// moment before it lets go of the lock.
func (c *Config) openStore(options engine.Options, crashed bool) (store *engine.Store, err error) {
	var patience time.Duration
	if crashed || !isSourceOfMount(c.DataDir) {
		patience = 2 * time.Second
	}
	err = retryWhileBusy(patience, func() (err error) {
		store, err = engine.Open(c.DataDir, options)
		return err
	})
	return store, err
}

func notifyOfStopSignals() <-chan os.Signal {
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGTERM, syscall.SIGINT)
	if !signal.Ignored(syscall.SIGHUP) { // nohup ignores it, and that must hold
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
