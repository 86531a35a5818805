package tree

import (
	"cmp"
	"context"
	"syscall"
)

// DirEntry is one name in a listing.
type DirEntry struct {
	Name string `cbor:"name,omitempty"`
	// Mode has only the type of file.
	Mode uint32 `cbor:"mode,omitempty"`
	// Ino may be left 0 by a node, and is then derived from the path.
	Ino uint64 `cbor:"ino,omitempty"`
	// Next is what to give List for the names after this one.
	Next uint64 `cbor:"next,omitempty"`
}

// listing is the handle of a Lister. It keeps the names, so that a reader who takes them
// in parts misses none and sees none twice.
type listing struct{ entries []DirEntry }

func (*listing) Closing() Closing { return CloseIsQuick }
func (*listing) Release() error   { return nil }
func (l *listing) Save() any      { return l.entries }

func restoreListing(saved Saved) (Handle, error) {
	entries, err := StateOf[[]DirEntry](saved)
	return &listing{entries}, err
}

// List returns an open directory's names, or some of them, from where a DirEntry's Next says. The
// directory is listed afresh from 0. The caller must not change the result.
func (f *OpenFile) List(ctx context.Context, caller Caller, from uint64) (entries []DirEntry, errno syscall.Errno) {
	if from == 0 {
		f.awaitCloses(false)
	}
	if f.entry.IsRemoved() {
		return nil, f.t.errno(caller, f.entry.path, ErrGone)
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	err := WithGrace(ctx, func(ctx context.Context) (err error) {
		switch h := f.handle.(type) {
		case Pager:
			entries, err = f.listPage(ctx, h, from)
		case *listing:
			entries, err = f.listWhole(ctx, h, from)
		default:
			err = ErrGone
		}
		return err
	})
	return entries, f.t.errno(caller, f.entry.path, err)
}

// dots returns the first two names of any directory.
func dots(dir *Entry) []DirEntry {
	parent := cmp.Or(dir.Parent, dir)
	return []DirEntry{{".", syscall.S_IFDIR, dir.inode, 1}, {"..", syscall.S_IFDIR, parent.inode, 2}}
}

func (f *OpenFile) listWhole(ctx context.Context, l *listing, from uint64) ([]DirEntry, error) {
	if from == 0 || len(l.entries) == 0 {
		entries, err := f.entry.node.(Lister).List(ctx)
		if err != nil {
			return nil, err
		}
		l.entries = dots(f.entry)
		for _, e := range entries {
			if e.Ino == 0 {
				e.Ino = InodeNumber(f.entry.childPath(e.Name))
			}
			e.Next = uint64(len(l.entries)) + 1
			l.entries = append(l.entries, e)
		}
		f.Save()
	}
	return l.entries[min(from, uint64(len(l.entries))):], nil
}

// listPage shifts a pager's positions, to make room for the two dots before them.
func (f *OpenFile) listPage(ctx context.Context, p Pager, from uint64) ([]DirEntry, error) {
	first := dots(f.entry)
	shift := uint64(len(first))
	if from == 0 {
		p.Rewind()
	}
	entries, err := p.Page(ctx, max(from, shift)-shift)
	for i := range entries {
		entries[i].Ino = InodeNumber(f.entry.childPath(entries[i].Name))
		entries[i].Next += shift
	}
	return append(first[min(from, shift):], entries...), err
}
