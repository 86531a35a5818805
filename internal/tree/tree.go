package tree

import (
	"log/slog"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"topicfs/engine"
	"topicfs/internal/backend"
)

// Tree is the files of one mount. It is safe for concurrent use.
type Tree struct {
	// These never change.
	store      *engine.Store   // keeps the owners and modes
	backend    backend.Backend // owns the records, and takes every change
	journal    *Journal
	started    time.Time
	owner      owner // with umask, for the names that chown and chmod have not changed
	umask      uint32
	allowOther bool
	stopped    chan struct{}
	endWrites  func() error // runs storeOpenLines once, and keeps its result

	// Each of these does its own locking.
	files          fileTable
	closeOrder     closeOrder
	routing        sync.Map     // by topic name, its *routing
	layoutChanges  atomic.Int64 // counts the changes to partitions, owners and modes
	cursorsChanged sync.Map     // by TOPIC/N, the time when a cursor was last made or removed
	writesEnded    atomic.Bool
	stopOnce       sync.Once

	streamsMu  sync.Mutex    // guards streamsEnd
	streamsEnd chan struct{} // closed to end the streams that are open, and then replaced
}

// New returns a tree that belongs to this process's user. allowOther means that other
// users come in, and that the kernel checks the modes.
func New(store *engine.Store, b backend.Backend, journal *Journal, allowOther bool) *Tree {
	umask := syscall.Umask(0o077) // there is no call that only reads it
	syscall.Umask(umask)
	t := &Tree{
		store: store, backend: b, journal: journal, started: time.Now(),
		owner: owner{uint32(os.Geteuid()), uint32(os.Getegid())}, umask: uint32(umask), allowOther: allowOther,
		stopped: make(chan struct{}), streamsEnd: make(chan struct{}),
	}
	t.endWrites = sync.OnceValue(t.storeOpenLines)
	return t
}

// Root returns an entry for the top directory.
func (t *Tree) Root() *Entry { return &Entry{number: inodeNumber(""), node: &rootDir{t}} }

// Logger returns the log that the journal writes to.
func (t *Tree) Logger() *slog.Logger { return t.journal.logger }

// Statfs describes the data directory's filesystem.
func (t *Tree) Statfs(caller Caller, st *syscall.Statfs_t) syscall.Errno {
	return t.errno(caller.Thread, "", syscall.Statfs(t.store.Dir(), st))
}
