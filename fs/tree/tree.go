package tree

import (
	"cmp"
	"log/slog"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"topicfs/engine"
	"topicfs/internal/backend"
	"topicfs/internal/daemon/stash"
	"topicfs/internal/monitor"
)

// Tree is the files of one mount. It is safe for concurrent use.
type Tree struct {
	// These never change.
	store      *engine.Store   // keeps the owners and modes
	backend    backend.Backend // owns the records, and takes every change
	commons    *backend.Commons
	journal    *monitor.Journal
	metrics    *monitor.Metrics
	logger     *slog.Logger
	stash      *stash.Stash
	daemon     Daemon
	notify     func(poller uint64)
	root       *Entry
	started    time.Time
	owner      owner // with umask, for the names that chown and chmod have not changed
	umask      uint32
	allowOther bool
	resumed    bool // another process served the mount before
	stopped    chan struct{}
	endWrites  func() error // runs storeOpenLines once, and keeps its result
	// unanswered reports whether an earlier process died before it answered a request. Restore sets it.
	unanswered func(request uint64) bool

	// Each of these does its own locking.
	files          fileTable
	closeOrder     closeOrder
	routing        sync.Map     // by topic name, its *routing
	layoutChanges  atomic.Int64 // counts the changes to partitions, owners and modes
	cursorsChanged sync.Map     // by TOPIC/N, the time when a cursor was last made or removed
	waits          waits
	locks          lockTable
	rangeLocks     rangeLocks
	retries        retries
	watchers       watchers
	lastEntryID    atomic.Uint64
	stopOnce       sync.Once

	// removing is held by rmdir, chown and chmod, so that the last two change what they have checked.
	removing sync.Mutex

	// appends is shared by each append until its result is in the stash. Freeze takes it for good.
	appends sync.RWMutex

	// These are set under stopping, and read without it.
	stopping     sync.Mutex
	writesEnded  atomic.Bool
	streamsEnded atomic.Uint64 // the streams whose files have IDs up to this one must end
}

// Options is what a tree needs besides its store.
type Options struct {
	Backend backend.Backend
	Journal *monitor.Journal
	Metrics *monitor.Metrics
	Logger  *slog.Logger
	// AllowOther means that other users come in, and that the kernel checks the modes.
	AllowOther bool
	// Notify wakes a poller; see OpenFile.Poll.
	Notify func(poller uint64)
	// Stash and Daemon are nil unless another process can take over from this one.
	Stash  *stash.Stash
	Daemon Daemon
	// Nudger, unless it is nil, tells inotify watchers of all growth.
	Nudger Nudger
}

// New returns a tree that belongs to this process's user.
func New(store *engine.Store, opts Options) *Tree {
	umask := syscall.Umask(0o077) // there is no call that only reads it
	syscall.Umask(umask)
	t := &Tree{
		store: store, backend: opts.Backend, journal: opts.Journal, metrics: opts.Metrics, logger: opts.Logger, stash: opts.Stash, daemon: opts.Daemon, notify: opts.Notify,
		owner: owner{uint32(os.Geteuid()), uint32(os.Getegid())}, umask: uint32(umask), allowOther: opts.AllowOther,
		started: time.Now(), resumed: opts.Stash.Resuming(), stopped: make(chan struct{}), unanswered: func(uint64) bool { return false },
	}
	t.commons = cmp.Or(opts.Backend.Commons(), new(backend.Commons))
	t.commons.SiblingsAccess = t.siblingsAccess
	t.root = &Entry{ID: t.lastEntryID.Add(1), number: inodeNumber(""), node: &rootDir{t}}
	t.watchers = watchers{nudger: opts.Nudger, stash: opts.Stash, partitions: map[string]*watched{}, grown: map[*watched]bool{}}
	t.rangeLocks = rangeLocks{holders: map[lockName][]*rangeHolder{}, waiting: map[uint64]rangeWaiter{}}
	if opts.Nudger != nil {
		store.OnGrowth(t.watchers.grew)
	}
	t.endWrites = sync.OnceValue(t.storeOpenLines)
	return t
}

// Root returns the entry of the top directory.
func (t *Tree) Root() *Entry { return t.root }

// Statfs describes the data directory's filesystem.
func (t *Tree) Statfs(caller Caller, st *syscall.Statfs_t) syscall.Errno {
	return t.errno(caller, "", syscall.Statfs(t.store.Dir(), st))
}
