package fs

import (
	"sync"

	"topicfs/fs/device"
	"topicfs/fs/tree"
	"topicfs/internal/daemon/stash"
	"topicfs/internal/sys/handover"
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
	table *inodeTable
	entry *tree.Entry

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
	// These never change.
	tree    *tree.Tree
	stash   *stash.Stash
	crowded chan struct{} // wakes evictOld

	mu     sync.RWMutex // guards the fields below
	byID   map[uint64]*inode
	recent []uint64 // the ids of transient entries, oldest first
	codec  stash.Codec
}

func newInodeTable(tr *tree.Tree, s *stash.Stash) *inodeTable {
	t := &inodeTable{tree: tr, stash: s, crowded: make(chan struct{}, 1)}
	t.byID = map[uint64]*inode{tr.Root().ID: {table: t, entry: tr.Root(), lookups: 1}}
	return t
}

func lookupsKey(id uint64) handover.Key { return handover.Key{Kind: handover.Lookups, ID: id} }

// adopt takes over an entry that an earlier process left, if the kernel still knows it.
func (t *inodeTable) adopt(e *tree.Entry) {
	var lookups uint64
	if stash.Numbers(stash.Reader(t.stash.Get(lookupsKey(e.ID))), &lookups); lookups > 0 {
		t.mu.Lock()
		defer t.mu.Unlock()
		t.add(t.byID[e.Parent.ID], e).lookups = lookups
	}
}

func (t *inodeTable) get(id uint64) *inode {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return t.byID[id]
}

// link counts one look-up in parent that gave e. If the process dies before the kernel has the
// answer, the count is too high, and the node is only remembered for too long.
func (t *inodeTable) link(parent *inode, e *tree.Entry) {
	t.mu.Lock()
	defer t.mu.Unlock()
	in := t.add(parent, e)
	in.lookups++
	t.saveLookups(in)
}

// add makes e its name's newest entry in parent, unless that is nil. The caller holds t.mu.
func (t *inodeTable) add(parent *inode, e *tree.Entry) *inode {
	in := t.byID[e.ID]
	if in == nil {
		in = &inode{table: t, entry: e}
		t.byID[e.ID] = in
		if t.tree.Keep(e); e.Transient() {
			t.queueEviction(in)
		}
	}
	if parent != nil && parent.entry == e.Parent && !e.IsAside() { // with another parent, it was found under an alias
		if parent.children == nil {
			parent.children = map[string]*inode{}
		}
		parent.children[e.Name] = in
	}
	return in
}

// saveLookups is called with t.mu held.
func (t *inodeTable) saveLookups(in *inode) {
	stash.Numbers(&t.codec, &in.lookups)
	t.stash.Apply(handover.PutBytes(lookupsKey(in.entry.ID), t.codec.Take()))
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
	if in == nil || in.entry.Parent == nil {
		return
	}
	if in.lookups -= lookups; in.lookups > 0 {
		t.saveLookups(in)
		return
	}
	delete(t.byID, id)
	if parent := t.byID[in.entry.Parent.ID]; parent != nil && parent.children[in.entry.Name] == in {
		delete(parent.children, in.entry.Name)
	}
	t.stash.Apply(handover.Delete(lookupsKey(id)))
	t.tree.Drop(in.entry)
}

// queueEviction is called with t.mu held.
func (t *inodeTable) queueEviction(in *inode) {
	in.evicted = false
	if t.recent = append(t.recent, in.entry.ID); len(t.recent) >= keptNames+evictionBatch {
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
func (t *inodeTable) evictOld(conn *device.Conn) {
	for {
		select {
		case <-conn.Ended():
			return
		case <-t.crowded:
		}
		old, ids := t.takeOld()
		if conn.Prune(ids) {
			continue
		}
		for _, in := range old {
			conn.Invalidate(in.entry.Parent.ID, in.entry.Name)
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
