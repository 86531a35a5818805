package tree

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"

	"golang.org/x/sys/unix"

	"topicfs/internal/fault"
)

// Flags are the flags of open(2).
type Flags uint32

func (f Flags) has(flag uint32) bool { return uint32(f)&flag != 0 }
func (f Flags) reads() bool          { return f&syscall.O_ACCMODE != syscall.O_WRONLY }
func (f Flags) writes() bool         { return f&syscall.O_ACCMODE != syscall.O_RDONLY }

// OpenFile is an open file or directory. It is safe for concurrent use.
type OpenFile struct {
	// These do not change once the file is in the table.
	t      *Tree
	ID     uint64 // what Tree.OpenFile finds it by
	entry  *Entry
	handle handle
	thread uint32 // the thread that opened it
	opener uint32 // that thread's process, if the verdict at close depends on it, or else 0

	// flushed means that a close has come, and no write since. It is atomic because
	// it is used by those who must not wait for mu.
	flushed atomic.Bool

	mu         sync.Mutex // guards the fields below, and all of the handle's state
	released   bool
	releaseErr syscall.Errno // for a close that comes after a stop has forced it
	lastWriter uint64        // the descriptor table that the last write came from
	reported   string        // the last error that went to .errors
}

// IsStream reports whether the file has no positions, like a pipe.
func (f *OpenFile) IsStream() bool {
	_, ok := f.entry.node.(*followFile)
	return ok
}

// Open opens a regular file.
func (t *Tree) Open(caller Caller, e *Entry, flags Flags) (*OpenFile, syscall.Errno) {
	f, err := t.open(caller, e, flags)
	return f, t.errno(caller.Thread, e.path, err)
}

func (t *Tree) open(caller Caller, e *Entry, flags Flags) (*OpenFile, error) {
	var want uint32
	if flags.reads() {
		want |= unix.R_OK
	}
	if flags.writes() || flags.has(syscall.O_TRUNC) {
		want |= unix.W_OK
	}
	if err := t.permit(caller, e, want); err != nil {
		return nil, err
	}
	h, err := e.node.(file).open(flags)
	if err != nil {
		return nil, err
	}
	f := &OpenFile{t: t, entry: e, handle: h, thread: caller.Thread}
	// Finding the process is slow, and plain log has no use for it: no line is malformed there.
	if _, ok := h.(appending); ok && e.Name != "log" {
		f.opener = processOf(caller.Thread)
	}
	t.files.add(f)
	return f, nil
}

// errno is Tree.errno, but an error that the file keeps giving goes to .errors only once.
// The caller holds f.mu.
func (f *OpenFile) errno(thread uint32, err error) syscall.Errno {
	if err != nil {
		if text := err.Error(); text == f.reported {
			err = unlogged{err}
		} else {
			f.reported = text
		}
	}
	return f.t.errno(thread, f.entry.path, err)
}

// awaitCloses waits for the last closes of other files that this one should see.
func (f *OpenFile) awaitCloses() { f.t.closeOrder.await(f.entry.parent, f.entry.Name, f) }

// Read reads from the file.
func (f *OpenFile) Read(ctx context.Context, caller Caller, r Read) (Reply, syscall.Errno) {
	f.awaitCloses()
	f.mu.Lock()
	defer f.mu.Unlock()
	h, ok := f.handle.(reader)
	if !ok || f.released {
		return Reply{}, syscall.EBADF
	}
	reply, err := h.read(ctx, r)
	return reply, f.errno(caller.Thread, err)
}

// Write is one write request. It is a plain value.
type Write struct {
	Data     []byte
	Flags    Flags  // the file's flags as they are now, and any of this call alone
	Table    uint64 // identifies the writer's descriptor table, which its threads share
	MayBeCut bool   // Data may be only the first part of the caller's write
}

// Write writes to the file. A write of records never gives EINTR, because the caller
// would write them again.
func (f *OpenFile) Write(ctx context.Context, caller Caller, w Write) (int, syscall.Errno) {
	f.flushed.Store(false)
	f.awaitCloses()
	f.mu.Lock()
	defer f.mu.Unlock()
	defer f.t.closeOrder.remove(f)
	if _, ok := f.handle.(appending); ok && f.t.writesEnded.Load() {
		return 0, syscall.ENOTCONN
	}
	h, ok := f.handle.(writer)
	if !ok || f.released {
		return 0, syscall.EBADF
	}
	f.lastWriter = w.Table
	n, err := h.write(ctx, w)
	if err == nil {
		f.reported = ""
	}
	errno := f.errno(caller.Thread, err)
	if n > 0 && (err == nil || n < len(w.Data)) {
		return n, 0 // after a short write, the caller gets the error from its next one
	}
	return 0, errno
}

// Sync is fsync.
func (f *OpenFile) Sync(caller Caller) syscall.Errno {
	f.awaitCloses()
	var err error
	if n, ok := f.entry.node.(syncer); ok {
		err = n.sync()
	}
	h, ok := f.handle.(failable)
	if !ok {
		return f.t.errno(caller.Thread, f.entry.path, err)
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.errno(caller.Thread, errors.Join(h.failure(), err))
}

// Flush is the close of one descriptor of the file, from the descriptor table that is
// given. It ends nothing, since other descriptors may remain. Its result is what the
// caller's close returns.
func (f *OpenFile) Flush(caller Caller, table uint64) syscall.Errno {
	h, ok := f.handle.(writer)
	if !ok {
		return 0
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.released {
		return f.releaseErr
	}
	unfinished, err := h.flush()
	// Until the writer has closed its descriptor, a close by a forked child cannot be the last.
	if table == f.lastWriter || f.flushed.Load() {
		if f.flushed.Store(true); unfinished {
			f.t.closeOrder.add(f)
		}
	}
	if a, ok := h.(appending); ok && err == nil && unfinished && table == f.lastWriter {
		// Nobody gets the result of the last close, so the writer of an unfinished line gets
		// a verdict now. The line counts as ended only if that writer also opened the file.
		// Any other may be one of several commands under a shell's redirection, and the
		// next may finish the line. If the line is lost, the last close tells .errors why.
		return fault.Errno(a.appender().Verdict(f.opener != 0 && f.opener == processOf(caller.Thread)))
	}
	return f.errno(caller.Thread, err)
}

// Release is the last close. It stores an unfinished line, or applies the changes to a config.
func (f *OpenFile) Release() {
	f.release()
	f.t.files.remove(f.ID)
}

// release does the work of the last close, once. It reports whether an unfinished line was lost.
func (f *OpenFile) release() (dropped bool) {
	f.t.closeOrder.releasing(f)
	defer f.t.closeOrder.remove(f)
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.released {
		return false
	}
	a, isAppending := f.handle.(appending)
	unfinished := isAppending && a.appender().Unfinished()
	f.released, f.releaseErr = true, f.errno(f.thread, f.handle.release())
	if dropped = unfinished && f.releaseErr != 0; dropped {
		f.t.journal.noteDropped(countingPartition(f.entry))
	}
	return dropped
}

// countingPartition returns the partition whose stats count the lines that a file drops.
func countingPartition(e *Entry) string {
	if _, routes := e.node.(*routeFile); routes {
		return e.parent.childPath("0")
	}
	return e.parent.path
}

// fileTable holds the open files.
type fileTable struct {
	mu     sync.RWMutex // guards the fields below
	byID   map[uint64]*OpenFile
	lastID uint64
}

func (t *fileTable) add(f *OpenFile) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.byID == nil {
		t.byID = map[uint64]*OpenFile{}
	}
	t.lastID++
	f.ID, t.byID[t.lastID] = t.lastID, f
}

// OpenFile returns the open file with that ID, or nil.
func (t *Tree) OpenFile(id uint64) *OpenFile {
	t.files.mu.RLock()
	defer t.files.mu.RUnlock()
	return t.files.byID[id]
}

func (t *fileTable) remove(id uint64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.byID, id)
}

// all returns the files in the order of their opening.
func (t *fileTable) all() []*OpenFile {
	t.mu.RLock()
	defer t.mu.RUnlock()
	var files []*OpenFile
	for _, id := range slices.Sorted(maps.Keys(t.byID)) {
		files = append(files, t.byID[id])
	}
	return files
}
