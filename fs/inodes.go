package fs

import (
	"sync"

	"github.com/hanwen/go-fuse/v2/fuse"

	"topicfs/internal/tree"
)

// The kernel remembers every name that was looked up until memory runs short.
// There is no end to @ names, so it is asked to drop all but the latest.
const (
	keptNames     = 128
	evictionBatch = 128
)

// inode is an entry that the kernel knows by an id.
type inode struct {
	// These never change.
	table  *inodeTable
	id     uint64
	parent *inode
	entry  *tree.Entry

	// inodeTable.mu guards these.
	lookups  uint64            // how many replies have named it, less those that the kernel has forgotten
	children map[string]*inode // the newest inode of each name
	evicted  bool              // the kernel has been asked to forget it
}

var _ tree.Dir = (*inode)(nil)

func (in *inode) Entry() *tree.Entry { return in.entry }

func (in *inode) Known(name string) *tree.Entry {
	in.table.mu.RLock()
	defer in.table.mu.RUnlock()
	if child := in.children[name]; child != nil {
		return child.entry
	}
	return nil
}

// inodeTable holds each inode until the kernel forgets it.
type inodeTable struct {
	crowded chan struct{} // wakes evictOld

	mu     sync.RWMutex // guards the fields below; no other lock is taken under it
	byID   map[uint64]*inode
	lastID uint64
	recent []uint64 // the ids of transient entries, oldest first
}

func newInodeTable(root *tree.Entry) *inodeTable {
	t := &inodeTable{lastID: fuse.FUSE_ROOT_ID, crowded: make(chan struct{}, 1)}
	t.byID = map[uint64]*inode{fuse.FUSE_ROOT_ID: {table: t, id: fuse.FUSE_ROOT_ID, entry: root, lookups: 1}}
	return t
}

func (t *inodeTable) get(id uint64) *inode {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return t.byID[id]
}

// link counts one look-up in parent that gave e, and returns e's inode.
func (t *inodeTable) link(parent *inode, e *tree.Entry) *inode {
	t.mu.Lock()
	defer t.mu.Unlock()
	child := parent.children[e.Name]
	if child == nil || child.entry != e {
		t.lastID++
		child = &inode{table: t, id: t.lastID, parent: parent, entry: e}
		if parent.children == nil {
			parent.children = map[string]*inode{}
		}
		parent.children[e.Name], t.byID[child.id] = child, child
		if e.Transient() {
			t.queueEviction(child)
		}
	}
	child.lookups++
	return child
}

// unlink makes sure that a name which is made again gets a new inode.
func (t *inodeTable) unlink(parent *inode, name string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(parent.children, name)
}

func (t *inodeTable) forget(id, lookups uint64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	in := t.byID[id]
	if in == nil || in.parent == nil {
		return
	}
	if in.lookups -= lookups; in.lookups == 0 {
		delete(t.byID, id)
		if in.parent.children[in.entry.Name] == in {
			delete(in.parent.children, in.entry.Name)
		}
	}
}

// queueEviction is called with t.mu held.
func (t *inodeTable) queueEviction(in *inode) {
	in.evicted = false
	if t.recent = append(t.recent, in.id); len(t.recent) >= keptNames+evictionBatch {
		select {
		case t.crowded <- struct{}{}:
		default:
		}
	}
}

// closed queues an inode for eviction again, if the kernel was asked to forget it while a
// file was open on it.
func (t *inodeTable) closed(id uint64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if in := t.byID[id]; in != nil && in.evicted {
		t.queueEviction(in)
	}
}

// evictOld asks the kernel to forget all but the latest transient entries. It has a
// goroutine of its own, since notifying the kernel from a handler can deadlock.
func (t *inodeTable) evictOld(server *fuse.Server, done <-chan struct{}) {
	for {
		select {
		case <-done:
			return
		case <-t.crowded:
		}
		old, ids := t.takeOld()
		if server.PruneNotify(ids).Ok() {
			continue
		}
		for _, in := range old { // kernels before 6.18 cannot prune
			server.EntryNotify(in.parent.id, in.entry.Name)
		}
	}
}

func (t *inodeTable) takeOld() (old []*inode, ids []uint64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	n := max(0, len(t.recent)-keptNames)
	for _, id := range t.recent[:n] {
		if in := t.byID[id]; in != nil {
			in.evicted = true
			old, ids = append(old, in), append(ids, id)
		}
	}
	t.recent = append(t.recent[:0], t.recent[n:]...)
	return old, ids
}
