package tree

import (
	"syscall"

	"topicfs/internal/sys/fault"
	"topicfs/internal/sys/handover"
)

// An open file stays saved until the end of its last close. Each request that changes it saves it before the
// answer goes out. A process that finds a request unanswered makes it again, so each kind of request has a
// way to count only once:
//
//   - An open is forgotten, and made anew.
//   - A write's result is saved with the state that it left, and is given again. A write that
//     was cut short skips what it had stored; see ingest.Progress.
//   - A stream goes back to where it was before the read.

// savedOpening is what never changes about an open file. It is saved apart from the rest to keep writes fast.
type savedOpening struct {
	Entry   uint64 `cbor:"entry,omitempty"`
	Flags   Flags  `cbor:"flags,omitempty"`
	UID     uint32 `cbor:"uid,omitempty"`
	Thread  uint32 `cbor:"thread,omitempty"`
	Request uint64 `cbor:"request,omitempty"`
}

// lastWrite is saved apart from fileState, since each write changes it.
type lastWrite struct {
	// Table is the table of descriptors that it came from.
	Table   uint64 `cbor:"table,omitempty"`
	Request uint64 `cbor:"request,omitempty"`
	Written int    `cbor:"written,omitempty"`
	Errno   int    `cbor:"errno,omitempty"`
}

// fileState is what else changes about an open file. It is not saved until it has left its zero value.
type fileState struct {
	// Reported is the file's last error that went to .errors.
	Reported string `cbor:"reported,omitempty"`
	Released bool   `cbor:"released,omitempty"`
	// ReleaseErrno is given to a close that comes after a stop of the daemon has released the file.
	ReleaseErrno int `cbor:"release_errno,omitempty"`
	// Gone says why an earlier restart could not restore the file.
	Gone *SavedError `cbor:"gone,omitempty"`

	// Save fills these in from OpenFile.flushed and from the handle.
	Flushed bool `cbor:"flushed,omitempty"`
	Handle  any  `cbor:"state,omitempty"`
}

// Key returns the key under which a kind of value is saved for this file.
func (f *OpenFile) Key(kind handover.Kind) handover.Key { return handover.Key{Kind: kind, ID: f.ID} }

// Save saves the file with its handle's state. The tree does that after each write, so a handle needs to
// call it only for other changes, from within one of its own methods.
func (f *OpenFile) Save() { f.saveWith(handover.Change{}) }

// saveWith is Save, in one step with another change.
func (f *OpenFile) saveWith(other handover.Change) {
	var pending, count, progress, state handover.Change
	a, isAppender := f.handle.(Appender)
	if isAppender {
		pending, count, progress = a.Unsaved()
	}
	f.state.Flushed = f.flushed.Load()
	f.state.Handle = nil
	if saver, ok := f.handle.(Saver); ok {
		f.state.Handle = saver.Save()
	}
	if canCompare := isAppender || f.state.Handle == nil; !canCompare || f.state != f.savedState {
		f.savedState = f.state
		state = handover.Put(f.Key(handover.FileState), &f.state)
	}
	f.changes = [...]handover.Change{state, pending, count, progress, other}
	f.t.services.Handover.Apply(f.changes[:]...)
}

// saveWrite saves the file after a write, together with the write's result.
func (f *OpenFile) saveWrite(w lastWrite) {
	f.lastWrite = w
	f.numbers = handover.NewNumbers(f.numbers).
		Uint("table", w.Table).Uint("request", w.Request).Int("written", int64(w.Written)).Int("errno", int64(w.Errno))
	f.saveWith(handover.PutBytes(f.Key(handover.LastWrite), f.numbers))
}

// saveOpening is called with f.mu held.
func (f *OpenFile) saveOpening() {
	f.numbers = handover.NewNumbers(f.numbers).Uint("entry", f.entry.ID).Uint("flags", uint64(f.flags)).
		Uint("uid", uint64(f.opener.UID)).Uint("thread", uint64(f.opener.Thread)).Uint("request", f.opener.Request)
	f.saveWith(handover.PutBytes(f.Key(handover.File), f.numbers))
}

func (f *OpenFile) deleteSaved() {
	f.t.services.Handover.Apply(
		handover.Delete(f.Key(handover.File)),
		handover.Delete(f.Key(handover.FileState)),
		handover.Delete(f.Key(handover.LastWrite)),
		handover.Delete(f.Key(handover.Pending)),
		handover.Delete(f.Key(handover.Stored)),
		handover.Delete(f.Key(handover.Progress)),
	)
}

// Restore takes over the entries and open files that an earlier process saved. It must
// come before any request. unanswered says which of that process's requests will be made again.
// adopt is given each entry, parents first, and calls Keep for those that the front end still has.
func (t *Tree) Restore(unanswered func(request uint64) bool, adopt func(*Entry)) {
	saved := t.services.Handover
	t.unanswered = unanswered
	t.restoreStopping()
	entries := t.restoreEntries()
	for _, key := range saved.Keys(handover.File) {
		t.restoreFile(key, entries)
	}
	t.restoreRangeLocks()
	for _, key := range saved.Keys(handover.Entry) {
		adopt(entries[key.ID])
	}
	for _, e := range entries {
		if e != t.root {
			t.Drop(e)
		}
	}
	saved.Resumed()
	t.services.Watchers.CatchUp()
}

func (t *Tree) restoreFile(key handover.Key, entries map[uint64]*Entry) {
	opening, _ := handover.Load[savedOpening](t.services.Handover, key)
	opener := Caller{UID: opening.UID, Thread: opening.Thread, Request: opening.Request}
	f := t.newFile(key.ID, opener, entries[opening.Entry], opening.Flags)
	t.files.reserveIDs(f.ID)
	if t.IsRepeat(opener.Request) {
		f.deleteSaved()
		return
	}
	if err := t.containPanic(f.entry.path, f.restoreHandle); err != nil {
		f.handle = goneHandle{err}
		f.state.Gone = SaveError(err)
		f.dropSavedLine(err)
	}
	f.register() // This saves the restored state, so that later changes are compared with it.
	t.locks.restore(f)
}

func (f *OpenFile) restoreHandle() (err error) {
	f.lastWrite, _ = handover.Load[lastWrite](f.t.services.Handover, f.Key(handover.LastWrite))
	saved := f.t.services.Handover.Get(f.Key(handover.FileState))
	if saved == nil {
		saved = handover.Encode(fileState{})
	}
	if err := handover.Decode(saved, &f.state); err != nil {
		return unreadable(err)
	}
	f.flushed.Store(f.state.Flushed)
	if f.state.Released {
		return ErrGone
	}
	if f.state.Gone != nil {
		return f.state.Gone.Restore()
	}
	switch n := f.entry.node.(type) {
	case Reopener:
		f.handle, err = n.Reopen(f, saved)
	case StreamFile:
		f.handle, err = restoreStream(f, n, saved)
	case Lister:
		f.handle, err = restoreListing(saved)
	default:
		f.handle, err = f.newHandle()
	}
	return err
}

// dropSavedLine reports the unfinished line of a file that could not be restored.
func (f *OpenFile) dropSavedLine(cause error) {
	key := f.Key(handover.Pending)
	line := f.t.services.Handover.Get(key)
	if len(line) == 0 {
		return
	}
	err := f.keepDropped(line, fault.New(syscall.EIO, "an unfinished line was dropped: %w", cause))
	f.t.services.Journal.ReportUser(f.opener.UID, f.opener.Thread, f.entry.path, err)
	f.t.services.Handover.Apply(handover.Delete(key))
}
