package tree

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"syscall"

	"topicfs/internal/sys/handover"

	"golang.org/x/sys/unix"
)

// OpenFile is an open file or directory. It is safe for concurrent use.
type OpenFile struct {
	// ID is what Tree.OpenFile finds the file by.
	ID uint64

	// These do not change once the file is open.
	t       *Tree
	entry   *Entry
	handle  Handle
	flags   Flags
	opener  Caller
	created bool
	closed  chan struct{} // This is closed when the last close is over.

	// flushed means that a descriptor has been closed, with no write since. It is atomic because
	// some of its users must not wait for mu.
	flushed atomic.Bool

	mu         sync.Mutex // mu guards the fields below, and is held during each call of the handle.
	lastWrite  lastWrite
	state      fileState
	savedState fileState // This is state as it was last saved.
	// closeIsFatal means that the last close keeps killing the process, so it must store nothing.
	closeIsFatal bool
	// These spare each write its allocations.
	changes [5]handover.Change
	numbers handover.Numbers
}

// Tree returns the tree that the file is in.
func (f *OpenFile) Tree() *Tree { return f.t }

// Entry returns the entry that was opened.
func (f *OpenFile) Entry() *Entry { return f.entry }

// Flags returns the flags that the file was opened with.
func (f *OpenFile) Flags() Flags { return f.flags }

// Thread returns the thread that opened the file.
func (f *OpenFile) Thread() uint32 { return f.opener.Thread }

// UID returns the user who opened the file.
func (f *OpenFile) UID() uint32 { return f.opener.UID }

// Created reports whether this process made the file as it opened it.
func (f *OpenFile) Created() bool { return f.created }

// IsStream reports whether the file has no positions, like a pipe.
func (f *OpenFile) IsStream() bool {
	_, is := f.entry.node.(StreamFile)
	return is
}

// IsDaemon reports whether the file takes the daemon's commands.
func (f *OpenFile) IsDaemon() bool { return f.entry.traits.IsDaemon }

// Open opens a regular file.
func (t *Tree) Open(caller Caller, e *Entry, flags Flags) (*OpenFile, syscall.Errno) {
	f, err := t.open(caller, e, flags, false)
	return f, t.errno(caller, e.path, err)
}

func (t *Tree) open(caller Caller, e *Entry, flags Flags, created bool) (*OpenFile, error) {
	if e.IsRemoved() {
		return nil, ErrGone
	}
	var want uint32
	if flags.Reads() {
		want |= unix.R_OK
	}
	if flags.Writes() || flags.Has(syscall.O_TRUNC) {
		want |= unix.W_OK
	}
	if err := t.permit(caller, e, want); err != nil {
		return nil, err
	}
	if t.redirectToPrivateNode(caller, e, flags) {
		return nil, ErrLookAgain
	}
	f := t.newFile(t.files.nextID(), caller, e, flags)
	f.created = created
	if err := f.open(); err != nil {
		return nil, err
	}
	return f, nil
}

// OpenDir opens a directory. Any error comes when it is listed.
func (t *Tree) OpenDir(caller Caller, e *Entry) *OpenFile {
	f := t.newFile(t.files.nextID(), caller, e, syscall.O_RDONLY)
	if err := f.open(); err != nil {
		f.handle = goneHandle{err}
		f.register()
	}
	return f
}

func (t *Tree) newFile(id uint64, opener Caller, e *Entry, flags Flags) *OpenFile {
	return &OpenFile{ID: id, t: t, entry: e, flags: flags, opener: opener, closed: make(chan struct{})}
}

func (f *OpenFile) open() (err error) {
	f.handle, err = f.newHandle()
	f.t.saveEntry(f.entry)
	if err == nil {
		f.register()
	}
	return err
}

func (f *OpenFile) newHandle() (Handle, error) {
	switch n := f.entry.node.(type) {
	case File:
		return n.Open(f)
	case StreamFile:
		return openStream(f, n)
	}
	return new(listing), nil
}

// register saves a file that has a handle, and makes it known to other requests.
func (f *OpenFile) register() {
	f.t.Keep(f.entry)
	if f.entry.watch != nil && f.flags.Reads() {
		f.t.services.Watchers.Opened(f.entry.watch)
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.saveOpening()
	f.t.files.add(f)
}

// errno is Tree.errno, but an error that the file keeps giving goes to .errors only once. The caller holds f.mu.
func (f *OpenFile) errno(caller Caller, err error) syscall.Errno {
	if err != nil && !isUnlogged(err) {
		text := err.Error()
		if text == f.state.Reported {
			err = Unlogged(err)
		}
		f.state.Reported = text
	}
	return f.t.errno(caller, f.entry.path, err)
}

// awaitCloses waits for the last closes of other files that this one should see.
func (f *OpenFile) awaitCloses(writes bool) { f.t.awaitCloses(f.entry.Parent, f.entry.Name, f, writes) }

// Read reads from the file.
func (f *OpenFile) Read(ctx context.Context, caller Caller, r Read) (Reply, syscall.Errno) {
	if !f.IsStream() { // A stream need not wait for records that are on their way, since it shows them when they come.
		f.awaitCloses(false)
		if err := f.awaitWritten(ctx, r); err != nil {
			return Reply{}, f.t.errno(caller, f.entry.path, err)
		}
	}
	f.mu.Lock()
	h, ok := f.handle.(Reader)
	if !ok || f.state.Released {
		f.mu.Unlock()
		return Reply{}, syscall.EBADF
	}
	r.request = caller.Request
	reply, err := h.Read(ctx, r)
	f.t.saveEntry(f.entry)
	errno := f.errno(caller, err)
	if f.IsStream() && reply.Size > 0 {
		// After a crash only a stream's latest read can be taken back, so the next read waits until this one is sent.
		reply.Done = f.mu.Unlock
	} else {
		f.mu.Unlock()
	}
	return reply, errno
}

// awaitWritten makes a read that reaches the file's end wait for what this mount has written to a cluster.
func (f *OpenFile) awaitWritten(ctx context.Context, r Read) error {
	if lacks, _ := f.t.lacksWritten(f.entry); !lacks {
		return nil
	}
	size, _, err := f.entry.node.Stat(ctx, Query{Purpose: ForRead})
	if err == nil && r.Position+int64(len(r.Dst)) <= size {
		return nil
	}
	return f.t.awaitWritten(ctx, f.entry)
}

// Write writes to the file. A write of records never gives EINTR, because the caller would write them again.
func (f *OpenFile) Write(ctx context.Context, caller Caller, w Write) (int, syscall.Errno) {
	f.flushed.Store(false)
	f.awaitCloses(!f.IsDaemon())
	f.mu.Lock()
	defer f.mu.Unlock()
	defer f.t.closeOrder.remove(f)
	if f.lastWrite.Request == caller.Request && f.t.IsRepeat(caller.Request) {
		return f.lastWrite.Written, syscall.Errno(f.lastWrite.Errno)
	}
	_, takesRecords := f.handle.(Appender)
	if takesRecords && f.t.stopping.writesEnded.Load() {
		return 0, syscall.ENOTCONN
	}
	h, ok := f.handle.(Writer)
	if !ok || f.state.Released {
		return 0, syscall.EBADF
	}
	if takesRecords {
		f.t.appends.RLock()
		defer f.t.appends.RUnlock()
	}
	w.Caller = caller
	n, err := f.write(ctx, h, w)
	if err == nil {
		f.state.Reported = ""
	}
	errno := f.errno(caller, err)
	if isShort := n > 0 && n < len(w.Data); isShort {
		errno = 0 // The caller gets the error from its next write.
	} else if errno != 0 {
		n = 0
	}
	if !takesRecords {
		f.t.saveEntry(f.entry)
	}
	f.saveWrite(lastWrite{Table: w.Table, Request: caller.Request, Written: n, Errno: int(errno)})
	return n, errno
}

func (f *OpenFile) write(ctx context.Context, h Writer, w Write) (int, error) {
	if w.Caller.Fatal {
		return 0, refuseWrite(h, w, errFatal)
	}
	if f.entry.IsRemoved() {
		return 0, refuseWrite(h, w, ErrGone)
	}
	if !f.entry.traits.Watch.IsMainLog {
		return h.Write(ctx, w)
	}
	f.t.services.Watchers.BeginWrite(f.entry.watch)
	n, err := h.Write(ctx, w)
	f.t.services.Watchers.EndWrite(f.entry.watch, err != nil)
	return n, err
}

func refuseWrite(h Writer, w Write, cause error) error {
	if failer, ok := h.(Failer); ok {
		return failer.Refuse(w, cause)
	}
	return cause
}

// Sync is fsync.
func (f *OpenFile) Sync(caller Caller) syscall.Errno {
	f.awaitCloses(false)
	var err error
	if n, ok := f.entry.node.(Syncer); ok {
		err = n.Sync()
	}
	h, ok := f.handle.(Failer)
	if !ok {
		return f.t.errno(caller, f.entry.path, err)
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.errno(caller, errors.Join(h.Err(), err))
}
