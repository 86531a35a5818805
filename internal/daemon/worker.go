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
	"topicfs/internal/kafka/broker"
	"topicfs/internal/kafka/broker/group"
	"topicfs/internal/kafka/cluster"
	"topicfs/internal/monitor"
	"topicfs/internal/sys/failpoint"
	"topicfs/internal/sys/fault"
)

// stopPatience is how long a daemon that is stopping tries to send its open files' unfinished lines to a cluster.
const stopPatience = 5 * time.Second

// worker is the daemon's part of a worker's process.
type worker struct {
	setup
	link    *keeper.Link
	logger  *slog.Logger
	journal *monitor.Journal
	metrics *monitor.Metrics
	cluster cluster.Options
	broker  *broker.Server // is nil unless Listen is set
	version string
}

// runWorker never returns.
func runWorker(version string) {
	ballast := tuneRuntime()
	w := &worker{version: version}
	w.link = keeper.Connect(w, &w.setup)
	w.logger = w.newLogger(os.Stderr)
	w.journal = monitor.NewJournal(w.logger, w.link.Stash())
	w.metrics = monitor.NewMetrics()
	err := w.run()
	runtime.KeepAlive(ballast)
	if err != nil {
		err = errors.New(monitor.ErrorText(err)) // Only the text reaches the keeper, so the advice is added here.
	}
	w.link.Exit(err)
}

// run returns when the mount is gone and the store is on disk.
func (w *worker) run() (err error) {
	store, err := w.openStore()
	if err != nil {
		return err
	}
	var server *fs.Server
	defer func() {
		// A later worker that fails to start leaves the store open. Closing it would remove the deleted
		// segments that are kept for open files, which the next worker may yet serve.
		if server != nil || w.link.First() {
			err = errors.Join(err, store.Close())
		}
	}()
	if w.link.First() {
		w.makeDataPrivate(w.logger)
	}
	cleanerOptions := w.cleanerOptions(w.journal, w.logger)
	cleanerOptions.After = w.link.Served() // A reload that fails must have deleted nothing under its new settings.
	cleaning := cleaner.Start(store, cleanerOptions)
	defer cleaning.Close()
	owner, closeBackend, err := w.openBackend(store, cleaning)
	if err != nil {
		return err
	}
	defer closeBackend()
	if failpoint.IsSet(failpoint.WorkerStart) {
		return errors.New("a planted failure")
	}
	if !w.link.Opened() {
		return nil
	}

	if death := w.link.Death(); death != nil {
		w.journal.Report("", fmt.Errorf("the daemon's worker was restarted, as %w (restart %d)", death, w.link.Restarts()))
	}
	if w.Listen != "" {
		w.broker = w.newBroker(owner)
	}
	defer w.stopBroker()
	server, err = w.restore(store, owner)
	if err != nil {
		return err
	}
	serveErr := w.serve(server)
	// Closing the mount stores the unfinished lines. If a cluster is unreachable, that blocks until
	// the backend is closed.
	time.AfterFunc(stopPatience, closeBackend)
	return errors.Join(serveErr, server.Close())
}

func (w *worker) restore(store *engine.Store, owner backend.Backend) (*fs.Server, error) {
	return fs.Restore(store, fs.Options{
		Keeper: keeperLink{w.link, monitor.About{
			PID: w.link.KeeperPID(), WorkerPID: os.Getpid(), Version: w.version, Restarts: w.link.Restarts(), Listen: w.Listen,
			TakesFlags: true,
		}},
		Device:     w.link.Device(),
		Backend:    owner,
		Journal:    w.journal,
		Metrics:    w.metrics,
		Nudger:     w.newNudger(),
		Logger:     w.logger,
		AllowOther: w.AllowOther,
	})
}

// keeperLink adds to a link the facts that the mount's .daemon file shows.
type keeperLink struct {
	*keeper.Link
	about monitor.About
}

func (k keeperLink) About() monitor.About { return k.about }

// serve serves the files and Kafka's clients, and returns when it is time to stop.
func (w *worker) serve(server *fs.Server) error {
	// A lock may be held for as long as a cluster takes to answer, which would look like a deadlock.
	if w.Cluster == nil {
		w.link.WatchForDeadlock(server.HasSlowRequest)
	}
	w.link.Restored()
	if w.broker == nil {
		group.Forget(w.link.Stash()) // A reload may have stopped the listener.
	}
	// The kernel lifts its cap on background requests only if whoever answers INIT may mount.
	if w.link.First() {
		server.Serve()
		keepOnly(workerNeeds, w.logger)
	} else {
		keepOnly(workerNeeds, w.logger)
		server.Serve()
	}
	brokerStarted := make(chan struct{})
	w.link.Serving(func() {
		<-brokerStarted
		w.stopBroker()
		server.Freeze()
	})
	err := w.startBroker()
	close(brokerStarted)
	if err != nil {
		return err
	}
	select {
	case <-server.Done():
	case <-w.link.Stopping():
	}
	w.stopBroker()
	return nil
}

func (w *worker) openStore() (store *engine.Store, err error) {
	options := w.storeOptions(w.journal, w.logger)
	options.FS = w.link.Disk()
	options.Handover = w.link.Stash()
	options.OnSync = w.metrics.ObserveSync
	if !w.link.First() {
		options.Adopt = false
	}
	if w.Cluster != nil {
		if err := w.readProfile(); err != nil {
			return nil, err
		}
		options.Replica = true
		options.StartHint = w.cluster.StartHint()
	}
	err = retryWhileBusy(w.LockPatience, func() (err error) {
		store, err = engine.Open(w.DataDir, options)
		return err
	})
	return store, err
}

// Check refuses to start a later worker if the data directory has gone. That worker would make an
// empty store, and go on as if nothing were missing. It also tries a reload's new way to the cluster.
func (w *worker) Check(first bool) error {
	if first {
		return nil
	}
	if err := w.findData(); err != nil {
		return fmt.Errorf("the data directory %s is gone: %w", w.DataDir, err)
	}
	if !w.IsConnectionNew {
		return nil
	}
	if err := w.probeCluster(); err != nil {
		return fmt.Errorf("the new flags do not lead to this mount's cluster; check --brokers, and the TLS and SASL settings in --client-config: %w", err)
	}
	return nil
}

// probeCluster keeps a mistake in the flags from cutting a mount off from its cluster.
func (w *worker) probeCluster() error {
	options, _, err := w.Cluster.Options()
	if err != nil {
		return err
	}
	store, err := engine.Open(w.DataDir, engine.Options{ReadOnly: true, Replica: true})
	if err != nil {
		return err
	}
	return errors.Join(cluster.Probe(store, options), store.Close())
}

func (w *worker) findData() error {
	id, err := identify(w.DataDir)
	switch {
	case err != nil:
		return err
	case id != w.DataID:
		return errors.New("another is in its place")
	case w.ReadOnly: // A broker's own directory can be mounted this way, and has no version file.
		return nil
	}
	_, err = identify(filepath.Join(w.DataDir, datadir.VersionFile))
	return err
}

func (w *worker) readProfile() error {
	options, ignored, err := w.Cluster.Options()
	if w.link.First() || w.IsConnectionNew {
		for _, line := range ignored {
			w.logger.Info("ignoring a client property that topicfs does not use", "where", line)
		}
	}
	w.cluster = options
	w.cluster.Report = w.journal.Report
	w.cluster.ReadUncommitted = w.ReadUncommitted
	w.cluster.Resuming = !w.link.First()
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
	}
	if err != nil {
		return nil, nil, fault.New(syscall.EIO, "%w; check --brokers, and the TLS and SASL settings in --client-config", err)
	}
	return opened, sync.OnceFunc(opened.Close), nil
}

// tuneRuntime suits Go's runtime to a daemon whose heap is small and whose callers
// wait for it. The result must stay reachable.
func tuneRuntime() (ballast []byte) {
	// A goroutine that sleeps on the device can keep one of Go's processors for 10 ms, so other work needs spare ones.
	if os.Getenv("GOMAXPROCS") == "" {
		runtime.GOMAXPROCS(runtime.GOMAXPROCS(0) + 4)
	}
	// A garbage collection empties the pools of 1 MiB reply buffers, and on a small heap
	// refilling them starts the next collection. The ballast makes the heap count as
	// larger. It is never touched, so it takes no real memory.
	return make([]byte, 12<<20)
}
