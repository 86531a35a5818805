package tree

import (
	"strings"
	"syscall"

	"topicfs/internal/sys/fault"
)

// NeedsFlush reports whether Flush must be called at each close. Even a reader's close ends its process's range
// locks. But a file that nobody can open for writing has only shared locks, and those hold nobody up.
func (f *OpenFile) NeedsFlush() bool { return f.entry.traits.Mode&0o222 != 0 }

// Flush is the close of one descriptor of the file, from the table of descriptors that is
// given. It ends that table's range locks, but nothing else, since other descriptors may
// remain. Its result is what the caller's close returns.
func (f *OpenFile) Flush(caller Caller, table uint64) syscall.Errno {
	defer f.t.rangeLocks.closed(f, table) // This comes last, so that the lock's next holder waits for this close.
	h, ok := f.handle.(Writer)
	if !ok || !f.flags.Writes() {
		return 0
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.state.Released {
		return syscall.Errno(f.state.ReleaseErrno)
	}
	byLastWriter := table == f.lastWrite.Table
	unfinished, err := h.Flush(Close{caller.Thread, byLastWriter})
	// Until the writer has closed its descriptor, a close by a forked child cannot be the last.
	if byLastWriter {
		f.flushed.Store(true)
	}
	if unfinished && f.flushed.Load() {
		f.t.closeOrder.add(f, false)
	}
	if unfinished || err != nil {
		f.Save()
	}
	return f.errno(caller, err)
}

// Closed says that the last close has come, so that later operations wait for what it stores.
// It never waits itself. The caller then calls Release, which may take long unless quick is set.
func (f *OpenFile) Closed(caller Caller) (quick bool) {
	closing := f.closing(caller)
	if closing == CloseChanges {
		f.t.closeOrder.add(f, true)
	}
	// The locks go only now, so that their next holder waits for this close.
	f.t.locks.release(f)
	f.t.rangeLocks.release(f)
	return closing == CloseIsQuick
}

// closing must not wait for f.mu. While the handle is busy, it assumes the most that the close could do.
func (f *OpenFile) closing(caller Caller) Closing {
	if !f.mu.TryLock() {
		if _, writes := f.handle.(Writer); writes {
			return CloseChanges
		}
		return CloseIsSlow
	}
	defer f.mu.Unlock()
	closing := f.handle.Closing()
	f.closeIsFatal = caller.Fatal && closing == CloseChanges
	return closing
}

// Release is the last close. It stores an unfinished line, or applies the changes to a config.
func (f *OpenFile) Release() {
	f.release(false)
	f.t.files.remove(f.ID)
	f.t.Drop(f.entry)
	close(f.closed)
}

// release does the work of the last close, once, and reports whether an unfinished line was lost. It is also
// called ahead of Release, and then keeps the file saved for the requests that are still to come.
func (f *OpenFile) release(keepSaved bool) (dropped bool) {
	defer f.t.closeOrder.remove(f)
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.state.Released {
		if !keepSaved {
			f.deleteSaved()
		}
		return false
	}
	var line []byte
	if a, ok := f.handle.(Appender); ok {
		line = a.Pending()
	}
	if failer, ok := f.handle.(Failer); ok && f.closeIsFatal {
		failer.Fail(errFatal)
	}
	if len(line) > 0 {
		f.t.appends.RLock()
		defer f.t.appends.RUnlock()
	}
	err := f.handle.Release()
	dropped = len(line) > 0 && err != nil
	if dropped {
		err = f.keepDropped(line, err)
	}
	f.state.Released = true
	f.state.ReleaseErrno = int(f.errno(f.opener, err))
	if keepSaved {
		f.Save()
	} else {
		f.deleteSaved()
	}
	return dropped
}

// keepDropped counts an unfinished line that could not be stored, and keeps its bytes in the data directory,
// since its writer may never hear of the loss. It returns cause, together with where the bytes are.
func (f *OpenFile) keepDropped(line []byte, cause error) error {
	dir := f.entry.Parent.path
	if isTopic := !strings.Contains(dir, "/"); isTopic { // Only a partition has a stats file to show the count.
		dir += "/0"
	}
	f.t.services.Journal.CountDroppedLine(dir)
	path, kept, err := f.t.services.Store.KeepDropped(f.opener.UID, line)
	switch {
	case err != nil:
		return fault.New(fault.Errno(cause), "%w; its %d bytes could not be kept: %v", cause, len(line), err)
	case kept < len(line):
		return fault.New(fault.Errno(cause), "%w; the first %d of its %d bytes are kept in %s", cause, kept, len(line), path)
	}
	return fault.New(fault.Errno(cause), "%w; its %d bytes are kept in %s", cause, kept, path)
}
