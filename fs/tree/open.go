package tree

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"

	"golang.org/x/sys/unix"
)

// Flags are the flags of open(2).
type Flags uint32

func (f Flags) has(flag uint32) bool { return uint32(f)&flag != 0 }
func (f Flags) reads() bool          { return f&syscall.O_ACCMODE != syscall.O_WRONLY }
func (f Flags) writes() bool         { return f&syscall.O_ACCMODE != syscall.O_RDONLY }

// OpenFile is an open file or directory. It is safe for concurrent use.
type OpenFile struct {
	// These do not change once the file is in the table.
	t              *Tree
	ID             uint64 // what Tree.OpenFile finds it by
	entry          *Entry
	handle         handle
	flags          Flags
	caller         Caller // who opened it
	opener         uint32 // that thread's process, if the verdict at close depends on it, or else 0
	syncsEachWrite bool   // it counts among its entry's syncingFiles

	// flushed means that a close has come, and no write since. It is atomic because
	// it is used by those who must not wait for mu.
	flushed atomic.Bool

	mu           sync.Mutex // guards the fields below, and all of the handle's state
	released     bool
	releaseErr   syscall.Errno // for a close that comes after a stop has forced it
	lastWriter   uint64        // the descriptor table that the last write came from
	lastWrite    writeResult
	closeIsFatal bool   // storing the unfinished line keeps killing the process
	reported     string // the last error that went to .errors
}

// IsStream reports whether the file has no positions, like a pipe.
func (f *OpenFile) IsStream() bool {
	_, ok := f.entry.node.(*followFile)
	return ok
}

// IsDaemon reports whether the file takes the daemon's commands.
func (f *OpenFile) IsDaemon() bool {
	_, ok := f.entry.node.(*daemonFile)
	return ok
}

// Open opens a regular file.
func (t *Tree) Open(caller Caller, e *Entry, flags Flags) (*OpenFile, syscall.Errno) {
	f, err := t.open(caller, e, flags)
	return f, t.errno(caller, e.path, err)
}

func (t *Tree) open(caller Caller, e *Entry, flags Flags) (*OpenFile, error) {
	if e.isRemoved() {
		return nil, errGone
	}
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
	if t.sendAside(caller, e, flags) {
		return nil, errLookAgain
	}
	if f, ok := e.node.(*topicFile); ok {
		f.opened(caller.Thread)
	}
	h, err := e.node.(file).open(flags)
	if t.saveEntry(e); err != nil {
		return nil, err
	}
	f := &OpenFile{t: t, entry: e, handle: h, flags: flags}
	if view, ok := e.node.(*viewFile); ok && view.syncsEachWrite(flags) {
		f.syncsEachWrite = true
		e.syncingFiles.Add(1)
	}
	// Finding the process is slow, and plain log has no use for it: no line is malformed there.
	if _, ok := h.(appending); ok && e.Name != "log" {
		f.opener = processOf(caller.Thread)
	}
	t.add(caller, f)
	return f, nil
}

// add puts a file that has just been opened into the table and the stash.
func (t *Tree) add(caller Caller, f *OpenFile) {
	f.caller = caller
	f.mu.Lock()
	defer f.mu.Unlock()
	if t.Keep(f.entry); f.flags.reads() {
		t.watchers.noteRead(f.entry)
	}
	t.files.add(f)
	f.save()
}

// errno is Tree.errno, but an error that the file keeps giving goes to .errors only once.
// The caller holds f.mu.
func (f *OpenFile) errno(caller Caller, err error) syscall.Errno {
	if err != nil {
		if text := err.Error(); text == f.reported {
			err = unlogged{err}
		} else {
			f.reported = text
		}
	}
	return f.t.errno(caller, f.entry.path, err)
}

// awaitCloses waits for the last closes of other files that this one should see.
func (f *OpenFile) awaitCloses(writes bool) { f.t.awaitCloses(f.entry.Parent, f.entry.Name, f, writes) }

// awaitWritten lets a file that is open already show what this mount has written to a cluster since. read is nil for a
// stat, which does not wait for a quota, since writers stat their files too.
func (t *Tree) awaitWritten(ctx context.Context, e *Entry, read *Read) error {
	if !t.backend.IsRemote() {
		return nil
	}
	var path string
	switch n := e.node.(type) {
	case *viewFile:
		topic, _, _ := strings.Cut(e.path, "/")
		path = topic + "/" + strconv.Itoa(n.p.Number())
	case *topicFile:
		path = e.Parent.path
	default:
		return nil
	}
	if lacks, throttled := t.backend.LacksWritten(path); !lacks || throttled && read == nil {
		return nil
	} else if read != nil {
		if size, _, err := e.node.stat(ctx); err == nil && read.Position+int64(len(read.Dst)) <= size {
			return nil
		}
	}
	return withGrace(ctx, func(ctx context.Context) error { return t.backend.AwaitWritten(ctx, path) })
}

// Read reads from the file.
func (f *OpenFile) Read(ctx context.Context, caller Caller, r Read) (Reply, syscall.Errno) {
	if !f.IsStream() { // a stream shows each record whenever it comes
		f.awaitCloses(false)
		if err := f.t.awaitWritten(ctx, f.entry, &r); err != nil {
			return Reply{}, f.t.errno(caller, f.entry.path, err)
		}
	}
	f.mu.Lock()
	h, ok := f.handle.(reader)
	if !ok || f.released {
		f.mu.Unlock()
		return Reply{}, syscall.EBADF
	}
	r.request = caller.Request
	reply, err := h.read(ctx, r)
	f.t.saveEntry(f.entry)
	errno := f.errno(caller, err)
	if reply.Size > 0 {
		f.countRead(reply)
	}
	if f.IsStream() && reply.Size > 0 {
		// The stash can take back only a stream's latest read, so the next waits until this is sent.
		reply.Done = f.mu.Unlock
	} else {
		f.mu.Unlock()
	}
	return reply, errno
}

// Write is one write request. It is a plain value.
type Write struct {
	Data     []byte
	Position int64  // matters only without O_APPEND
	Flags    Flags  // the file's flags as they are now, and any of this call alone
	Table    uint64 // identifies the writer's descriptor table, which its threads share
	MayBeCut bool   // Data may be only the first part of the caller's write
	// Room is how many more bytes the request could have had.
	Room int

	request uint64 // the caller's
	thread  uint32
}

// Write writes to the file. A write of records never gives EINTR, because the caller
// would write them again.
func (f *OpenFile) Write(ctx context.Context, caller Caller, w Write) (int, syscall.Errno) {
	_, takesRecords := f.handle.(appending)
	f.flushed.Store(false)
	f.awaitCloses(!f.IsDaemon())
	f.mu.Lock()
	defer f.mu.Unlock()
	defer f.t.closeOrder.remove(f)
	if f.lastWrite.request == caller.Request && f.t.unanswered(caller.Request) {
		return f.lastWrite.n, f.lastWrite.errno
	}
	if takesRecords && f.t.writesEnded.Load() {
		return 0, syscall.ENOTCONN
	}
	h, ok := f.handle.(writer)
	if !ok || f.released {
		return 0, syscall.EBADF
	}
	if takesRecords {
		f.t.appends.RLock()
		defer f.t.appends.RUnlock()
	}
	f.lastWriter, w.request, w.thread = w.Table, caller.Request, caller.Thread
	var n int
	var err error
	if caller.Fatal {
		err = errFatal
	} else if f.entry.isRemoved() {
		err = errGone
	}
	if err == nil {
		f.t.watchers.during(f.entry, func() bool {
			n, err = h.write(ctx, w)
			return err == nil
		})
	} else if r, ok := h.(refuser); ok {
		err = r.refuse(w, err)
	}
	if err == nil {
		f.reported = ""
	}
	f.lastWrite = writeResult{request: caller.Request, errno: f.errno(caller, err)}
	if n > 0 && (err == nil || n < len(w.Data)) {
		f.lastWrite.n, f.lastWrite.errno = n, 0 // after a short write, the caller gets the error from its next one
	}
	if !takesRecords {
		f.t.saveEntry(f.entry)
	}
	f.save()
	return f.lastWrite.n, f.lastWrite.errno
}

// Sync is fsync.
func (f *OpenFile) Sync(caller Caller) syscall.Errno {
	f.awaitCloses(false)
	var err error
	if n, ok := f.entry.node.(syncer); ok {
		err = n.sync()
	}
	h, ok := f.handle.(failable)
	if !ok {
		return f.t.errno(caller, f.entry.path, err)
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.errno(caller, errors.Join(h.failure(), err))
}
