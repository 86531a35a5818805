package tree

import (
	"syscall"

	"topicfs/internal/sys/fault"
)

// Flush is the close of one descriptor of the file, from the descriptor table that is
// given. It ends that table's locks, but nothing else, since other descriptors may
// remain. Its result is what the caller's close returns.
func (f *OpenFile) Flush(caller Caller, table uint64) syscall.Errno {
	defer f.t.rangeLocks.closed(f, table) // This comes last, so that the lock's next holder waits for this close.
	h, ok := f.handle.(writer)
	if !ok || !f.flags.writes() {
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
			f.t.closeOrder.add(f, false)
		}
	}
	if unfinished || err != nil {
		f.save()
	}
	if a, ok := h.(appending); ok && err == nil && unfinished && table == f.lastWriter {
		// Nobody gets the result of the last close, so the writer of an unfinished line gets
		// a verdict now. The line counts as ended only if that writer also opened the file.
		// Any other may be one of several commands under a shell's redirection, and the
		// next may finish the line. If the line is lost, the last close tells .errors why.
		return fault.Errno(a.appender().Verdict(f.opener != 0 && f.opener == processOf(caller.Thread)))
	}
	if p, ok := h.(piecewise); ok && err == nil && unfinished && table == f.lastWriter {
		// As above, only the process that opened the file can be known to have no more to write.
		if processOf(f.caller.Thread) == processOf(caller.Thread) {
			err = p.verdict()
		}
	}
	return f.errno(caller, err)
}

// piecewise is the handle of a control file whose last line may be waiting for more bytes.
type piecewise interface {
	// verdict returns why that line is refused if no more come.
	verdict() error
}

// Closed says that the last close has come, so that later operations wait for what it stores.
// It never waits itself. The caller then calls Release, which may take long unless quick is set.
func (f *OpenFile) Closed(caller Caller) (quick bool) {
	unfinished := false
	switch h := f.handle.(type) {
	case *configHandle:
		if unfinished = true; caller.Fatal {
			h.err = errFatal // without f.mu, as a fatal request comes before all others
		}
	case appending:
		if unfinished = !f.mu.TryLock(); unfinished {
			break
		}
		unfinished = h.appender().Unfinished()
		f.closeIsFatal = unfinished && caller.Fatal
		f.mu.Unlock()
		quick = !f.flags.reads()
	case *cursorHandle:
		unfinished, quick = h.needsDigits.Load(), true
	case textHandle, *listingHandle, *commandHandle:
		quick = true
	}
	if unfinished {
		f.t.closeOrder.add(f, true)
	}
	// The locks go only now, so that their next holder waits for this close.
	f.t.locks.release(f)
	f.t.rangeLocks.release(f)
	return quick && !unfinished
}

// Release is the last close. It stores an unfinished line, or applies the changes to a config.
func (f *OpenFile) Release() {
	f.release()
	f.forget()
}

// release does the work of the last close, once. It reports whether an unfinished line was lost.
func (f *OpenFile) release() (dropped bool) {
	defer f.t.closeOrder.remove(f)
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.released {
		return false
	}
	var line []byte
	if a, ok := f.handle.(appending); ok {
		line = a.appender().State().Pending
		if f.closeIsFatal {
			a.appender().Fail(errFatal)
		}
	}
	if len(line) > 0 {
		f.t.appends.RLock()
		defer f.t.appends.RUnlock()
	}
	err := f.handle.release()
	dropped = len(line) > 0 && err != nil
	if dropped {
		err = f.drop(line, err)
	}
	f.released, f.releaseErr = true, f.errno(f.caller, err)
	if _, isWriter := f.handle.(writer); isWriter {
		f.save()
	}
	return dropped
}

// drop counts an unfinished line that could not be stored, and keeps its bytes, since its writer may never
// hear of that. It returns cause, together with where they are.
func (f *OpenFile) drop(line []byte, cause error) error {
	f.t.journal.CountDroppedLine(countingPartition(f.entry))
	path, kept, err := f.t.store.KeepDropped(f.caller.UID, line)
	switch {
	case err != nil:
		return fault.New(fault.Errno(cause), "%w; its %d bytes could not be kept: %v", cause, len(line), err)
	case kept < len(line):
		return fault.New(fault.Errno(cause), "%w; the first %d of its %d bytes are kept in %s", cause, kept, len(line), path)
	}
	return fault.New(fault.Errno(cause), "%w; its %d bytes are kept in %s", cause, kept, path)
}

// countingPartition returns the partition whose stats count the lines that a file drops.
func countingPartition(e *Entry) string {
	if _, routes := e.node.(*topicFile); routes {
		return e.Parent.childPath("0")
	}
	return e.Parent.path
}
