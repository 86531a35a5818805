package daemon

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/signal"
	"runtime"
	"syscall"

	"topicfs/cleaner"
	"topicfs/engine"
	"topicfs/fs/access"
	"topicfs/internal/backend"
	"topicfs/internal/daemon/keeper"
	"topicfs/internal/kafka/broker"
	"topicfs/internal/monitor"
)

// ServeWithoutMount serves Kafka's clients in this process, and prints their address once it is ready.
// It returns after a stop signal, when the store is on disk.
func ServeWithoutMount(c *Config, version string, stdout, stderr io.Writer) error {
	defer runtime.KeepAlive(tuneRuntime())
	if err := c.serveWithoutMount(version, stdout, stderr); err != nil {
		return errors.New(monitor.ErrorTextWithoutMount(err)) // With only the text, the caller adds no advice for a mount.
	}
	return nil
}

func (c *Config) serveWithoutMount(version string, stdout, stderr io.Writer) (err error) {
	// The signals stay caught to the end, so that a second one cannot cut the last sync short.
	stop := keeper.StopSignals()
	signal.Ignore(syscall.SIGPIPE) // Clients must still be served if the log is a pipe whose reader has gone.
	logger := c.newLogger(stderr)
	journal := monitor.NewJournalWithoutMount(logger)

	// What can be refused comes first, so that a refusal leaves no data directory behind.
	if err := c.checkDataExists(); err != nil {
		return err
	}
	listener, err := c.listen(net.ListenConfig{})
	if err != nil {
		return err
	}
	defer listener.Close()

	store, err := engine.Open(c.DataDir, c.storeOptions(journal, logger))
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, store.Close()) }()
	c.makeDataPrivate(logger)
	cleaning := cleaner.Start(store, c.cleanerOptions(journal, logger))
	defer cleaning.Close()

	// No rights are checked here, but a later mount shows each partition under those that it was made with.
	// That mount's umask is unknown, so where it matters the strictest is assumed.
	policy := access.NewPolicy(store, false)
	policy.Umask = 0o077
	shared := &backend.Commons{SiblingsAccess: policy.LikeSiblings}
	server := broker.New(backend.Local{Store: store, Cleaner: cleaning, Shared: shared}, c.brokerOptions(journal))
	defer server.Close()
	keepOnly(standaloneNeeds, logger)
	server.Serve(listener)

	if err := tellServiceManager(); err != nil {
		return err
	}
	logger.Info("serving", "listen", c.Listen, "data", c.DataDir, "pid", os.Getpid(), "version", version)
	fmt.Fprintln(stdout, c.Listen)
	logger.Info("stopping", "signal", (<-stop).String())
	return nil
}
