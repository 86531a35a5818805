package tree

import (
	"cmp"
	"context"
	"syscall"

	"topicfs/internal/stash"
)

// DirEntry is one name in a listing.
type DirEntry struct {
	Name string
	Mode uint32 // only the type
	Ino  uint64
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
		stash.Numbers(c, &h.entries[i].Ino)
	}
}

// OpenDir opens a directory.
func (t *Tree) OpenDir(caller Caller, e *Entry) *OpenFile {
	f := &OpenFile{t: t, entry: e, handle: &listingHandle{}}
	t.add(caller, f)
	return f
}

// List returns an open directory's names, but for the first skip of them. The directory is
// listed afresh when skip is 0. The caller must not change the result.
func (f *OpenFile) List(ctx context.Context, caller Caller, skip uint64) ([]DirEntry, syscall.Errno) {
	f.mu.Lock()
	defer f.mu.Unlock()
	dir, h := f.entry, f.handle.(*listingHandle)
	if skip == 0 || h.entries == nil {
		err := withGrace(ctx, func(ctx context.Context) error {
			entries, err := dir.node.(directory).list(ctx)
			for i := range entries {
				entries[i].Ino = cmp.Or(entries[i].Ino, inodeNumber(dir.childPath(entries[i].Name)))
			}
			self, up := dirEntry("."), dirEntry("..")
			self.Ino, up.Ino = dir.number, cmp.Or(dir.Parent, dir).number
			h.entries = append([]DirEntry{self, up}, entries...)
			return err
		})
		if err != nil {
			return nil, f.t.errno(caller, dir.path, err)
		}
		f.save()
	}
	return h.entries[min(skip, uint64(len(h.entries))):], 0
}
