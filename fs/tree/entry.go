package tree

import (
	"cmp"
	"context"
	"errors"
	"hash/fnv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"topicfs/internal/backend"
	"topicfs/internal/data/datadir"
)

// Entry is a name together with the node that it stood for when it was looked up. When the name
// comes to show something else, Lookup gives another Entry, and the files that are open keep the old one.
type Entry struct {
	// These never change.
	ID     uint64 // 1 for the root; the same in each process that serves the mount
	Parent *Entry // nil for the root
	Name   string
	path   string // from the root, which is ""
	number uint64
	node   node

	syncingFiles atomic.Int32            // the open files that sync each write
	removed      atomic.Bool             // it was removed, or could not be restored
	watched      atomic.Pointer[watched] // set by watchers.add
	reads        *backend.Reads          // of its partition, if it shows records

	mu    sync.Mutex // guards users, and is held while the entry is saved
	users int        // see Keep
}

func (e *Entry) child(id uint64, name string, n node) *Entry {
	path := e.childPath(name)
	child := &Entry{ID: id, Parent: e, Name: name, path: path, number: inodeNumber(path), node: n, reads: e.reads}
	switch n := n.(type) {
	case *viewFile:
		child.number = cmp.Or(n.inode, child.number)
	case *partitionDir:
		child.reads = n.t.commons.ReadsOf(path)
	case *topicDir:
		child.reads = n.t.commons.ReadsOf(path)
	}
	return child
}

// Transient reports whether the entry is an @ name, a conditional append, a group or a key. There is no end
// to those, so a front end must not remember every one that was looked up.
func (e *Entry) Transient() bool {
	_, isKey := e.Parent.nodeOrNil().(*keysDir)
	return isKey || strings.ContainsAny(e.Name, "@=")
}

// isRemoved reports whether the entry is a topic or a partition that has been removed, or lies in one.
// Its path may have been made again since.
func (e *Entry) isRemoved() bool {
	for ; e != nil; e = e.Parent {
		if e.removed.Load() {
			return true
		}
		if dir, ok := e.node.(*partitionDir); ok && dir.serial != dir.topic.Serial(dir.number) {
			return true
		}
	}
	return false
}

func (e *Entry) nodeOrNil() node {
	if e == nil {
		return nil
	}
	return e.node
}

func (e *Entry) childPath(name string) string {
	if e.path == "" {
		return name
	}
	return e.path + "/" + name
}

// inodeNumber depends on the path alone, so that tail -F takes a name's new
// node for the same file. It is never 0 or 1, which have meanings of their own.
func inodeNumber(path string) uint64 {
	h := fnv.New64a()
	_, _ = h.Write([]byte(path))
	return h.Sum64()>>1 | 2
}

// Dir is a directory as the front end remembers it.
type Dir interface {
	Entry() *Entry
	// Known returns the entry that a name in it was last found to be, or nil. The tree asks
	// only after any wait for a close, since the answer may change meanwhile.
	Known(name string) *Entry
}

// Attr is what stat shows. It is a plain value.
type Attr struct {
	Ino       uint64
	Mode      uint32 // the type and the permission bits
	UID, GID  uint32
	Size      int64
	BlockSize uint32
	Modified  time.Time
	// Lasting means that the attributes may be cached: it is a directory whose rights are its own.
	Lasting bool
}

// cat reads and writes in blocks of the size that a file asks for. Large ones
// suit log, and small ones a program that takes one record from an @ name.
const (
	defaultBlockSize = 128 << 10
	logBlockSize     = 512 << 10
)

// Lookup finds a name. It returns the known entry if that is still right, and else a new one.
func (t *Tree) Lookup(ctx context.Context, caller Caller, dir Dir, name string) (e *Entry, attr Attr, errno syscall.Errno) {
	err := t.permitLookup(caller, dir.Entry(), name)
	if err == nil {
		e, attr, err = t.lookup(ctx, caller, dir, name)
	}
	if err != nil {
		errno = t.errno(caller, dir.Entry().childPath(name), err)
	}
	if errno == syscall.ESTALE {
		t.retries.add(caller.Thread, false)
	}
	return e, attr, errno
}

func (t *Tree) lookup(ctx context.Context, caller Caller, dir Dir, name string) (*Entry, Attr, error) {
	if t.watchers.isNudger(caller) {
		if e, answered := t.lookupForNudger(dir, name); answered && e == nil {
			return nil, Attr{}, errNotFound
		} else if answered {
			return e, t.statForNudger(e), nil
		}
	} else {
		t.awaitCloses(dir.Entry(), name, nil, false)
	}
	e := dir.Known(name)
	n := e.nodeOrNil()
	var attr Attr
	look := func(ctx context.Context) error {
		found, err := t.find(ctx, caller, dir.Entry(), name, n)
		if err != nil {
			return err
		}
		if view, ok := found.(*viewFile); ok {
			view.fixed.Store(t.store.ReadOnly())
			found = view.forThread(caller.Thread, view.isLog && t.retries.wantsOwn(caller.Thread))
		}
		n = found
		if f, ok := n.(*topicFile); ok && f.lookedUp(caller.Thread) {
			return fillSize(ctx, unsized{f}, &attr)
		}
		return fillSize(ctx, n, &attr)
	}
	err := withGrace(ctx, look)
	// A live broker has cleaned a partition under a read-only mount, and the next look finds it afresh.
	for tries := 0; errors.Is(err, datadir.ErrOutdated) && tries < 20; tries++ {
		err = withGrace(ctx, look)
	}
	if err != nil {
		return nil, Attr{}, err
	}
	if e == nil || e.node != n {
		e = dir.Entry().child(t.lastEntryID.Add(1), name, n)
	}
	t.saveEntry(e)
	t.fillIdentity(e, &attr)
	return e, attr, nil
}

func (t *Tree) find(ctx context.Context, caller Caller, dir *Entry, name string, old node) (node, error) {
	if dir == t.root {
		if n, err := t.lookupPersonal(ctx, caller, name, old); n != nil || err != nil {
			return n, err
		}
	}
	if dir.isRemoved() { // The kernel has yet to hear of it, and ESTALE makes it look again.
		return nil, unlogged{errGone}
	}
	return dir.node.(directory).lookup(ctx, name, old)
}

// statForNudger gives the size as far as it is known, since measuring for nobody could cost much.
func (t *Tree) statForNudger(e *Entry) (attr Attr) {
	t.fillIdentity(e, &attr)
	if f, ok := e.node.(*topicFile); !ok || f.made() != nil {
		_ = fillSize(cancelled, e.node, &attr)
	}
	t.saveEntry(e)
	return attr
}

// Stat returns an entry's attributes.
func (t *Tree) Stat(ctx context.Context, caller Caller, e *Entry) (attr Attr, errno syscall.Errno) {
	if t.watchers.isNudger(caller) {
		return t.statForNudger(e), 0
	}
	t.awaitCloses(e.Parent, e.Name, nil, false)
	_ = t.awaitWritten(ctx, e, nil) // a read that needs those records gets the error
	t.fillIdentity(e, &attr)
	n := e.node
	if f, ok := n.(*topicFile); ok {
		if e.isRemoved() {
			return attr, t.errno(caller, e.path, unlogged{errGone})
		}
		n = f.sizedFor(caller.Thread)
	}
	err := withGrace(ctx, func(ctx context.Context) error { return fillSize(ctx, n, &attr) })
	t.saveEntry(e)
	return attr, t.errno(caller, e.path, err)
}

func fillSize(ctx context.Context, n node, attr *Attr) (err error) {
	attr.Size, attr.Modified, err = n.stat(ctx)
	attr.BlockSize = defaultBlockSize
	if view, ok := n.(*viewFile); ok && view.isLog {
		attr.BlockSize = logBlockSize
	}
	return err
}

func (t *Tree) fillIdentity(e *Entry, attr *Attr) {
	r := t.rightsOf(e)
	if _, isDir := e.node.(directory); isDir {
		_, attr.Lasting = accessPath(e)
	}
	attr.Ino, attr.UID, attr.GID, attr.Mode = e.number, r.uid, r.gid, e.node.mode()&syscall.S_IFMT|r.bits
}
