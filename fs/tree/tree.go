package tree

import (
	"log/slog"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"topicfs/engine"
	"topicfs/fs/access"
	"topicfs/fs/watch"
	"topicfs/internal/backend"
	"topicfs/internal/monitor"
	"topicfs/internal/sys/handover"
)

// Services is what the tree and its nodes work with. Every field is required.
type Services struct {
	// Store keeps the owners and modes, and the logs that are read.
	Store *engine.Store
	// Backend owns the records, and takes every change.
	Backend  backend.Backend
	Commons  *backend.Commons
	Policy   *access.Policy
	Journal  *monitor.Journal
	Logger   *slog.Logger
	Handover handover.Store
	Watchers *watch.Watchers
	// Notify wakes a poller. See OpenFile.Poll.
	Notify func(poller uint64)
}

// Tree is the files of one mount. It is safe for concurrent use.
type Tree struct {
	services Services
	root     *Entry
	// resumed is when this process took the mount over from another, or zero.
	resumed time.Time
	// unanswered reports whether an earlier process died before it answered a request. Restore sets it.
	unanswered  func(request uint64) bool
	lastEntryID atomic.Uint64

	// Each of these does its own locking.
	files      fileTable
	closeOrder closeOrder
	waits      waits
	locks      lockTable
	rangeLocks rangeLocks
	reopens    reopens
	stopping   stopping

	// removing is held by rmdir, chown and chmod, so that the last two change the directory that they have checked.
	removing sync.Mutex
	// appends is held for reading by each append until its result is saved. Freeze takes it for good.
	appends sync.RWMutex
}

// New returns the tree below a root directory.
func New(services Services, root Directory) *Tree {
	t := &Tree{
		services:   services,
		unanswered: func(uint64) bool { return false },
		files:      fileTable{byID: map[uint64]*OpenFile{}},
		closeOrder: closeOrder{files: map[*OpenFile]*pendingClose{}},
		waits:      waits{groups: map[event]map[waiter]func(){}, byWaiter: map[waiter]event{}, ended: make(chan struct{})},
		locks:      lockTable{locks: map[lockName]*lock{}, held: map[*OpenFile]*lock{}},
		rangeLocks: rangeLocks{holders: map[lockName][]*rangeHolder{}, waiting: map[uint64]rangeWaiter{}},
		reopens:    reopens{threads: map[uint32]reopen{}},
		stopping:   stopping{stopped: make(chan struct{})},
	}
	t.root = newEntry(t.lastEntryID.Add(1), nil, "", root)
	t.stopping.endWrites = sync.OnceValue(t.storeOpenLines)
	if services.Handover.Resuming() {
		t.resumed = time.Now()
	}
	return t
}

// Root returns the entry of the top directory.
func (t *Tree) Root() *Entry { return t.root }

// Statfs describes the data directory's filesystem.
func (t *Tree) Statfs(caller Caller, st *syscall.Statfs_t) syscall.Errno {
	return t.errno(caller, "", syscall.Statfs(t.services.Store.Dir(), st))
}

// Caller is who asks for an operation.
type Caller struct {
	UID, GID uint32
	// Thread is 0 if the caller cannot be seen from the daemon's PID namespace.
	Thread uint32
	// Request tells this operation from all others on the mount, and is not 0. If a process dies
	// before it has answered, the next is given the operation again with the same Request.
	Request uint64
	// Fatal means that this write or last close keeps killing the process, and must be refused.
	Fatal bool
}

func (c Caller) user() access.User { return access.User{UID: c.UID, GID: c.GID, Thread: c.Thread} }

// IsRepeat reports whether an earlier process was given the same request, and died before it answered.
func (t *Tree) IsRepeat(request uint64) bool { return t.unanswered(request) }

func (t *Tree) isNudger(caller Caller) bool { return t.services.Watchers.IsNudger(caller.Thread) }
