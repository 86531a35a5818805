// Package fs shows a store as a FUSE filesystem. It is not for use outside this module.
package fs

import (
	"log/slog"

	"topicfs/engine"
	"topicfs/internal/tree"
)

type (
	// Journal keeps the latest refusals and faults.
	Journal = tree.Journal
	// Options says how to mount.
	Options = tree.Options
	// Server is a live mount.
	Server = tree.Server
)

// NewJournal returns an empty journal that also writes to logger.
func NewJournal(logger *slog.Logger) *Journal { return tree.NewJournal(logger) }

// Mount serves store at mountpoint, and returns once the mount works.
func Mount(mountpoint string, store *engine.Store, opts Options) (*Server, error) {
	return tree.Mount(mountpoint, store, opts)
}
