package tree

import (
	"syscall"

	"topicfs/internal/daemon/stash"
	"topicfs/internal/monitor"
	"topicfs/internal/sys/fault"
	"topicfs/internal/sys/handover"
)

// An open file is in the stash from its open to the end of its last close. Each request that
// changes it saves it before the answer goes out. A process that finds a request unanswered
// makes it again, so each kind of request has a way to count only once:
//
//   - An open is forgotten.
//   - A write's result is saved with the state that it left, and is given again. For one that
//     was cut short, see progress.
//   - A stream goes back to where it was before the read.

// carried is a handle with state that opening its node again would not give.
type carried interface {
	// carry writes or reads that state.
	carry(c *stash.Codec)
}

// attached is a handle that must know its open file. attach comes before any other call.
type attached interface{ attach(f *OpenFile) }

// reopener is a node for which open does more than a restored file needs. carry fills the handle in.
type reopener interface {
	reopen(flags Flags) (handle, error)
}

var _ = []reopener{(*cursorFile)(nil), (*followFile)(nil), (*topicFile)(nil), (*memberFile)(nil), (*goneFile)(nil)}

// writeResult is what a write returned. It is a plain value.
type writeResult struct {
	request uint64
	n       int
	errno   syscall.Errno
}

func (f *OpenFile) key(kind handover.Kind) handover.Key { return handover.Key{Kind: kind, ID: f.ID} }

// carry writes or reads all but the handle.
func (f *OpenFile) carry(c *stash.Codec, entryID *uint64, gone *error) {
	flushed := f.flushed.Load()
	stash.Numbers(c, entryID, &f.caller.Request, &f.lastWriter, &f.lastWrite.request)
	stash.Numbers(c, &f.flags)
	stash.Numbers(c, &f.caller.Thread, &f.caller.UID, &f.caller.GID, &f.opener)
	stash.Numbers(c, &f.lastWrite.n)
	stash.Numbers(c, &f.lastWrite.errno, &f.releaseErr)
	c.Bools(&flushed, &f.released)
	c.String(&f.reported)
	carryError(c, gone)
	if c.Reading() {
		f.flushed.Store(flushed)
	}
}

// carryError keeps an error's errno and its text, with any advice.
func carryError(c *stash.Codec, err *error) {
	errno, text := fault.Errno(*err), ""
	if errno != 0 {
		text = monitor.ErrorText(*err)
	}
	stash.Numbers(c, &errno)
	if c.String(&text); c.Reading() && errno != 0 {
		*err = fault.New(errno, "%s", text)
	}
}

// save puts the file into the stash, in one step with its unfinished line. The caller holds f.mu.
func (f *OpenFile) save() {
	var pending, progress handover.Change
	if a, ok := f.handle.(appending); ok {
		pending, progress = a.unsaved() // this also ends the write's progress
	}
	if f.t.stash == nil {
		return
	}
	c := codecs.Get().(*stash.Codec)
	defer codecs.Put(c)
	gone, _ := f.handle.(goneHandle)
	f.carry(c, &f.entry.ID, &gone.cause)
	if h, ok := f.handle.(carried); ok {
		h.carry(c)
	}
	f.t.stash.Apply(handover.PutBytes(f.key(handover.File), c.Take()), pending, progress)
}

// forget takes the file out of the stash and the table.
func (f *OpenFile) forget() {
	if f.syncsEachWrite {
		f.entry.syncingFiles.Add(-1)
	}
	f.t.stash.Apply(handover.Delete(f.key(handover.File)), handover.Delete(f.key(handover.Pending)), handover.Delete(f.key(handover.Progress)))
	f.t.files.remove(f.ID)
	f.t.Drop(f.entry)
}

// Restore takes over the entries and open files that an earlier process left in the stash. It must
// come before any request. unanswered says which of that process's requests will be made again.
// adopt is given each entry, parents first, and calls Keep for those that the front end still has.
func (t *Tree) Restore(unanswered func(request uint64) bool, adopt func(*Entry)) {
	t.unanswered = unanswered
	t.restoreStopping()
	entries := t.restoreEntries()
	for _, key := range t.stash.Keys(handover.File) {
		t.restoreFile(key.ID, entries)
	}
	t.restoreRangeLocks()
	for _, key := range t.stash.Keys(handover.Entry) {
		adopt(entries[key.ID])
	}
	for _, e := range entries {
		if e != t.root {
			t.Drop(e)
		}
	}
	t.stash.Resumed()
	t.watchers.catchUp(func(e *Entry) bool {
		dir, ok := e.node.(*partitionDir)
		return ok && dir.hasGrownLately()
	})
}

func (t *Tree) restoreFile(id uint64, entries map[uint64]*Entry) {
	f := &OpenFile{t: t, ID: id}
	c := stash.Reader(t.stash.Get(f.key(handover.File)))
	var entryID uint64
	var err error
	f.carry(c, &entryID, &err)
	f.entry = entries[entryID]
	if t.Keep(f.entry); t.unanswered(f.caller.Request) {
		f.forget()
		return
	}
	if f.released {
		err = errGone
	} else if err == nil {
		err = t.containPanic(f.entry.path, func() error { return f.restoreHandle(c) })
	}
	if err != nil {
		f.handle = goneHandle{err}
		if line := t.stash.Get(f.key(handover.Pending)); len(line) > 0 {
			t.journal.ReportUser(f.caller.UID, f.caller.Thread, f.entry.path, f.drop(line, fault.New(syscall.EIO, "an unfinished line was dropped: %w", err)))
			t.stash.Apply(handover.Delete(f.key(handover.Pending)))
		}
		f.save()
		t.files.add(f)
	}
	t.locks.restore(f)
	if f.flags.reads() {
		t.watchers.noteRead(f.entry)
	}
}

// restoreHandle opens the file again, puts it into the table, and reads the handle's state from c.
func (f *OpenFile) restoreHandle(c *stash.Codec) (err error) {
	f.handle, err = f.reopen()
	if err != nil {
		return err
	}
	f.t.files.add(f)
	if h, ok := f.handle.(carried); ok {
		h.carry(c)
	}
	return nil
}

func (f *OpenFile) reopen() (handle, error) {
	switch n := f.entry.node.(type) {
	case reopener:
		return n.reopen(f.flags)
	case directory:
		return newListing(n), nil
	}
	h, err := f.entry.node.(file).open(f.flags)
	if err == errLookAgain { //nolint:errorlint // it is not wrapped, and comes only once
		return f.entry.node.(file).open(f.flags)
	}
	return h, err
}
