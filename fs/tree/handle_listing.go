package tree

import (
	"cmp"
	"context"
	"syscall"

	"topicfs/internal/daemon/stash"
)

// DirEntry is one name in a listing.
type DirEntry struct {
	Name string
	Mode uint32 // only the type
	Ino  uint64
	// Next is what to give List for the names after this one.
	Next uint64
}

func fileEntry(name string) DirEntry { return DirEntry{Name: name, Mode: syscall.S_IFREG} }
func dirEntry(name string) DirEntry  { return DirEntry{Name: name, Mode: syscall.S_IFDIR} }

// listingHandle is an open directory. It keeps its listing, so that a reader who takes it
// in parts misses no name and sees none twice.
type listingHandle struct{ entries []DirEntry }

func (*listingHandle) release() error { return nil }

func (h *listingHandle) carry(c *stash.Codec) {
	count := len(h.entries)
	if stash.Numbers(c, &count); c.Reading() && count > 0 {
		h.entries = make([]DirEntry, count)
	}
	for i := range h.entries {
		c.String(&h.entries[i].Name)
		stash.Numbers(c, &h.entries[i].Mode)
		stash.Numbers(c, &h.entries[i].Ino, &h.entries[i].Next)
	}
}

func newListing(dir node) handle {
	if keys, ok := dir.(*keysDir); ok {
		return &keyListing{records: keys.records.t.recordsOfTopic(keys.records.topic)}
	}
	return &listingHandle{}
}

// OpenDir opens a directory.
func (t *Tree) OpenDir(caller Caller, e *Entry) *OpenFile {
	f := &OpenFile{t: t, entry: e, handle: newListing(e.node)}
	t.add(caller, f)
	return f
}

// List returns an open directory's names, or some of them, from where a DirEntry's Next says. The
// directory is listed afresh from 0. The caller must not change the result.
func (f *OpenFile) List(ctx context.Context, caller Caller, from uint64) (entries []DirEntry, errno syscall.Errno) {
	if from == 0 {
		f.t.awaitCloses(f.entry.Parent, f.entry.Name, f, false)
	}
	if f.entry.isRemoved() {
		return nil, f.t.errno(caller, f.entry.path, errGone)
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	err := withGrace(ctx, func(ctx context.Context) (err error) {
		switch h := f.handle.(type) {
		case *keyListing:
			entries, err = f.listKeys(ctx, h, from)
		case *listingHandle:
			entries, err = f.listWhole(ctx, h, from)
		default:
			err = errGone
		}
		return err
	})
	return entries, f.t.errno(caller, f.entry.path, err)
}

// dots returns the first two names of any directory.
func dots(dir *Entry) []DirEntry {
	return []DirEntry{{".", syscall.S_IFDIR, dir.number, 1}, {"..", syscall.S_IFDIR, cmp.Or(dir.Parent, dir).number, 2}}
}

func (f *OpenFile) listWhole(ctx context.Context, h *listingHandle, from uint64) ([]DirEntry, error) {
	if dir := f.entry; from == 0 || h.entries == nil {
		entries, err := dir.node.(directory).list(ctx)
		if err != nil {
			return nil, err
		}
		h.entries = dots(dir)
		for _, e := range entries {
			e.Ino, e.Next = cmp.Or(e.Ino, inodeNumber(dir.childPath(e.Name))), uint64(len(h.entries))+1
			h.entries = append(h.entries, e)
		}
		f.save()
	}
	return h.entries[min(from, uint64(len(h.entries))):], nil
}

func (f *OpenFile) listKeys(ctx context.Context, h *keyListing, from uint64) ([]DirEntry, error) {
	first := dots(f.entry)
	base := uint64(len(first))
	if from == 0 {
		_ = h.release() // cannot fail
	}
	entries, isNew, err := h.after(ctx, max(from, base)-base, base, f.entry.path)
	if isNew {
		f.save()
	}
	for i := range entries {
		entries[i].Ino = inodeNumber(f.entry.childPath(entries[i].Name))
	}
	return append(first[min(from, base):], entries...), err
}
