package daemon

import (
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"runtime"
	"sync"
	"syscall"
	"time"

	"topicfs/cleaner"
	"topicfs/engine"
	"topicfs/fs"
	"topicfs/internal/backend"
	"topicfs/internal/daemon/keeper"
	"topicfs/internal/data/datadir"
	"topicfs/internal/kafka/cluster"
	"topicfs/internal/monitor"
	"topicfs/internal/sys/fault"
)

// stopPatience is how long a daemon that is stopping tries to hand a cluster its last lines.
const stopPatience = 5 * time.Second

// worker is the daemon's part of a worker's process. It belongs to one goroutine.
type worker struct {
	facts
	link    *keeper.Link
	logger  *slog.Logger
	journal *monitor.Journal
	metrics *monitor.Metrics
	cluster cluster.Options
}

// work never returns.
func work(version string) {
	ballast := tuneRuntime()
	w := new(worker)
	w.link = keeper.Connect(w, &w.facts, version)
	w.logger = slog.New(logHandlers[w.LogFormat](os.Stderr))
	w.journal = monitor.NewJournal(w.logger, w.link.Stash())
	w.metrics = monitor.NewMetrics()
	err := w.serve()
	runtime.KeepAlive(ballast)
	w.link.Exit(err)
}

// serve returns when the mount is gone and the store is on disk.
func (w *worker) serve() (err error) {
	store, err := w.openStore()
	if err != nil {
		return err
	}
	var mount *fs.Server
	defer func() {
		// Closing would remove the segments that are kept for readers, whom the next worker may yet serve.
		if mount != nil || w.link.First() {
			err = errors.Join(err, store.Close())
		}
	}()
	if w.link.First() {
		w.makeDataPrivate(w.logger)
	}
	cleaning := cleaner.Start(store, cleaner.Options{Interval: w.CheckInterval, Report: w.journal.Report, Logger: w.logger})
	defer cleaning.Close()
	owner, closeBackend, err := w.openBackend(store, cleaning)
	if err != nil {
		return err
	}
	defer closeBackend()
	if !w.link.Opened() {
		return nil
	}
	if death := w.link.Death(); death != nil {
		w.journal.Report("", fmt.Errorf("the daemon's worker was restarted, as %w", death))
	}
	startBroker, stopBroker := w.newBroker(owner)
	defer stopBroker()
	w.link.BeforeRetiring = stopBroker
	mount, err = fs.Mount(w.Mountpoint, store, fs.Options{Journal: w.journal, Metrics: w.metrics, Logger: w.logger, Backend: owner, AllowOther: w.AllowOther, Keeper: w.link})
	if err != nil {
		return err
	}
	if err := startBroker(); err != nil {
		return errors.Join(err, mount.Close())
	}
	select {
	case <-mount.Done():
	case <-w.link.Stopping():
	}
	stopBroker()
	// Closing the mount stores the unfinished lines. If a cluster is unreachable, that
	// blocks until the backend is closed.
	time.AfterFunc(stopPatience, closeBackend)
	return mount.Close()
}

func (w *worker) openStore() (store *engine.Store, err error) {
	options := engine.Options{
		ReadOnly: w.ReadOnly, ReadUncommitted: w.ReadUncommitted, Report: w.journal.Report, Logger: w.logger,
		FS: w.link.Disk(), Handover: w.link.Stash(), OnSync: w.metrics.ObserveSync,
	}
	if w.MaxBytes > 0 {
		options.MaxBytes, options.OtherBytes = w.MaxBytes, 2*w.logLimit()
	}
	if w.link.First() {
		options.Defaults, options.Adopt = w.Defaults, w.Adopt
	}
	if w.Cluster != nil {
		if err := w.readProfile(); err != nil {
			return nil, err
		}
		options.Replica, options.StartHint = true, w.cluster.StartHint()
	}
	err = retryWhileBusy(w.LockPatience, func() (err error) {
		store, err = engine.Open(w.DataDir, options)
		return err
	})
	return store, err
}

// Check keeps a restart from making an empty store, and going on as if nothing were missing.
func (w *worker) Check(first bool) error {
	if first {
		return nil
	}
	now, err := identify(w.DataDir)
	if err == nil && now != w.DataID {
		err = errors.New("another is in its place")
	}
	if err == nil && !w.ReadOnly {
		_, err = identify(filepath.Join(w.DataDir, datadir.VersionFile))
	}
	if err != nil {
		return fmt.Errorf("the data directory %s is gone: %w", w.DataDir, err)
	}
	return nil
}

func (w *worker) readProfile() (err error) {
	var ignored []string
	if w.cluster, ignored, err = w.Cluster.Options(); w.link.First() {
		for _, line := range ignored {
			w.logger.Info("ignoring a client property that topicfs does not use", "where", line)
		}
	}
	w.cluster.Report, w.cluster.ReadUncommitted, w.cluster.Resuming = w.journal.Report, w.ReadUncommitted, !w.link.First()
	return err
}

// openBackend returns the owner of the records, and a function that closes it. That
// function may be called more than once.
func (w *worker) openBackend(store *engine.Store, cleaning *cleaner.Cleaner) (backend.Backend, func(), error) {
	if w.Cluster == nil {
		return backend.Local{Store: store, Cleaner: cleaning, Shared: new(backend.Commons)}, func() {}, nil
	}
	opened, err := cluster.Open(store, cleaning, w.cluster)
	if errors.Is(err, syscall.EINVAL) {
		return nil, nil, err
	} else if err != nil {
		return nil, nil, fault.New(syscall.EIO, "%w; check --brokers, and the TLS and SASL settings in --client-config", err)
	}
	return opened, sync.OnceFunc(opened.Close), nil
}

// tuneRuntime suits Go's runtime to a daemon whose heap is small and whose callers
// wait for it. The result must stay reachable.
func tuneRuntime() (ballast []byte) {
	// A goroutine that waits for the device can hold a processor for 10 ms, so other work needs spare ones.
	if os.Getenv("GOMAXPROCS") == "" {
		runtime.GOMAXPROCS(runtime.GOMAXPROCS(0) + 4)
	}
	// A garbage collection empties the pools of 1 MiB reply buffers, and on a small heap
	// refilling them starts the next collection. The ballast makes the heap count as
	// larger. It is never touched, so it takes no real memory.
	return make([]byte, 12<<20)
}
