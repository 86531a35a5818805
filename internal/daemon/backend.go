package daemon

import (
	"errors"
	"log/slog"
	"sync"
	"syscall"

	"topicfs/cleaner"
	"topicfs/engine"
	"topicfs/fs"
	"topicfs/internal/backend"
	"topicfs/internal/cluster"
	"topicfs/internal/fault"
)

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
