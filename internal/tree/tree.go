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
	"topicfs/internal/fault"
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

// Stop closes the channel of Stopped. The stop command of .daemon calls it too.
func (t *Tree) Stop() { t.stopOnce.Do(func() { close(t.stopped) }) }

// Stopped is closed when it is time to unmount the tree and close it.
func (t *Tree) Stopped() <-chan struct{} { return t.stopped }

// EndStreams makes the .follow files that are open now end after their last record.
// Those that are opened later go on, since the unmount that asked for this may fail.
func (t *Tree) EndStreams() {
	t.streamsMu.Lock()
	defer t.streamsMu.Unlock()
	close(t.streamsEnd)
	t.streamsEnd = make(chan struct{})
}

// nextStreamsEnd returns a channel that the next EndStreams closes.
func (t *Tree) nextStreamsEnd() <-chan struct{} {
	t.streamsMu.Lock()
	defer t.streamsMu.Unlock()
	return t.streamsEnd
}

// Close finishes the work of the files that are still open. The front end calls it after
// EndStreams, and closes unmounted once no more requests can come.
func (t *Tree) Close(unmounted <-chan struct{}) {
	_ = t.endWrites() // the journal has each cause
	t.awaitLastReads(unmounted)
	// An unmount drops the last closes that were still on their way, so a file that was
	// closed, such as a config, is released here.
	for _, f := range t.files.all() {
		if f.flushed.Load() {
			f.release()
		}
	}
}

// storeOpenLines refuses further records, and stores the unfinished lines of the files
// that are open, as their last close would.
func (t *Tree) storeOpenLines() error {
	t.writesEnded.Store(true)
	dropped := 0
	for _, f := range t.files.all() {
		if _, ok := f.handle.(appending); ok && f.release() {
			dropped++
		}
	}
	if dropped > 0 {
		return fault.New(syscall.EIO, "the unfinished lines of %d open file(s) could not be stored", dropped)
	}
	return nil
}

// awaitLastReads waits up to a second for those who are owed an answer: readers of ended
// streams, and whoever asked the daemon to stop. If it exited first, they would get an error.
func (t *Tree) awaitLastReads(unmounted <-chan struct{}) {
	deadline := time.After(time.Second)
	for _, f := range t.files.all() {
		if h, ok := f.handle.(lingering); ok {
			select {
			case <-h.lastClose():
			case <-unmounted:
			case <-deadline:
				return
			}
		}
	}
}
