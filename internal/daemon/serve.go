package daemon

import (
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/signal"
	"runtime"
	"sync"
	"syscall"
	"time"

	systemd "github.com/coreos/go-systemd/v22/daemon"

	"topicfs/cleaner"
	"topicfs/engine"
	"topicfs/fs"
	"topicfs/internal/backend"
	"topicfs/internal/cluster"
	"topicfs/internal/detach"
	"topicfs/internal/fault"
)

// stopPatience is how long a daemon that is stopping tries to hand a cluster its last lines.
const stopPatience = 5 * time.Second

// Config says what a daemon serves, and how. It does not change once serving begins.
type Config struct {
	Mountpoint, DataDir string         // as Resolve returns them
	Store               engine.Options // the daemon adds Report and Logger
	CheckInterval       time.Duration  // the time between the cleaner's checks
	AllowOther          bool
	Cluster             *cluster.Options // nil if the store owns the records
	IgnoredProperties   []string         // the cluster's client settings that have no effect, for the log
	LogFormat           string           // one that IsLogFormat takes
	Version             string           // for the log
}

func (c *Config) banner() string {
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
			c.Mountpoint, err, detach.ContainerAdvice)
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

// openBackend returns the owner of the records, and a function that closes it. That
// function may be called more than once.
func (c *Config) openBackend(store *engine.Store, cleaning *cleaner.Cleaner, journal *fs.Journal, logger *slog.Logger) (backend.Backend, func(), error) {
	if c.Cluster == nil {
		return backend.Local{Store: store, Cleaner: cleaning}, func() {}, nil
	}
	for _, line := range c.IgnoredProperties {
		logger.Info("ignoring a client property that topicfs does not use", "where", line)
	}
	options := *c.Cluster
	options.Report, options.ReadUncommitted = journal.Report, c.Store.ReadUncommitted
	opened, err := cluster.Open(store, cleaning, options)
	if errors.Is(err, syscall.EINVAL) {
		return nil, nil, err
	} else if err != nil {
		return nil, nil, fault.New(syscall.EIO, "%w; check --brokers, and the TLS and SASL settings in --client-config", err)
	}
	return opened, sync.OnceFunc(opened.Close), nil
}

// ServeInForeground serves until the mount is gone, and tells a service manager when it
// works. A background daemon must not do that, because the NOTIFY_SOCKET that it
// inherits belongs to whichever service happened to run the command.
func ServeInForeground(c *Config, stdout, stderr io.Writer) error {
	return c.serve(stderr, func() error {
		fmt.Fprintln(stdout, c.banner())
		if _, err := systemd.SdNotify(true, systemd.SdNotifyReady); err != nil {
			return fault.New(syscall.EIO, "cannot tell the service manager that the mount is ready: %w; unset NOTIFY_SOCKET if there is none", err)
		}
		return nil
	})
}

// tuneRuntime suits Go's runtime to a daemon whose heap is small and whose callers
// wait for it. The result must stay reachable.
func tuneRuntime() (ballast []byte) {
	// At the mount, go-fuse chose to keep up to GOMAXPROCS goroutines reading the device.
	// Each can hold a processor for 10 ms while it blocks, so other work needs spare ones.
	if os.Getenv("GOMAXPROCS") == "" {
		runtime.GOMAXPROCS(runtime.GOMAXPROCS(0) + 4)
	}
	// A garbage collection empties the pools of 1 MiB request buffers, and on a small heap
	// refilling them starts the next collection. The ballast makes the heap count as
	// larger. It is never touched, so it takes no real memory.
	return make([]byte, 12<<20)
}
