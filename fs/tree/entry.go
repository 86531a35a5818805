package tree

import (
	"hash/fnv"
	"sync"
	"sync/atomic"

	"topicfs/fs/watch"
)

// Entry is a name together with the node that it stood for when it was looked up. When the name
// comes to show something else, Lookup gives another Entry, and the files that are open keep the old one.
type Entry struct {
	// ID is 1 for the root, and is the same in each process that serves the mount.
	ID uint64
	// Parent is nil for the root.
	Parent *Entry
	Name   string

	path   string // It starts below the root, whose own path is "".
	inode  uint64
	node   Node
	traits Traits
	watch  *watch.Node // It is nil unless the node's watchers are nudged.

	// removed means that the entry was removed, or could not be restored.
	removed atomic.Bool

	mu         sync.Mutex // mu guards the fields below, and is held while the entry is saved.
	users      int        // This counts the calls of Keep that Drop has not undone.
	savedState any        // The node's Save returned this when the entry was last saved.
}

func newEntry(id uint64, parent *Entry, name string, n Node) *Entry {
	e := &Entry{ID: id, Parent: parent, Name: name, node: n, traits: n.Traits()}
	if parent != nil {
		e.path = parent.childPath(name)
	}
	e.inode = e.traits.Inode
	if e.inode == 0 {
		e.inode = InodeNumber(e.path)
	}
	if e.traits.Watch.Source != "" {
		e.watch = &watch.Node{Interest: e.traits.Watch, ID: id, Path: e.path, Parent: parent.watch, Entry: e}
	}
	return e
}

// Path returns the entry's path from the mount's root.
func (e *Entry) Path() string { return e.path }

// Transient reports whether there is no end to names of this kind, so that the front end must not remember them all.
func (e *Entry) Transient() bool { return e.traits.Transient }

// IsPrivate reports whether the entry serves one open file, and so must not take the name from the usual entry.
func (e *Entry) IsPrivate() bool { return e.traits.IsPrivate }

// IsRemoved reports whether the entry is a topic or a partition that has been removed, or lies in one.
// Its path may have been made again since.
func (e *Entry) IsRemoved() bool {
	for ; e != nil; e = e.Parent {
		if e.removed.Load() {
			return true
		}
		if dir, ok := e.node.(Removable); ok && dir.IsRemoved() {
			return true
		}
	}
	return false
}

func (e *Entry) nodeOrNil() Node {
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

// InodeNumber depends on the path alone, so that tail -F takes a name's new
// node for the same file. It is never 0 or 1, which have meanings of their own.
func InodeNumber(path string) uint64 {
	h := fnv.New64a()
	_, _ = h.Write([]byte(path))
	return h.Sum64()>>1 | 2
}
