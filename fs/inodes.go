package fs

import (
	"sync"

	"topicfs/fs/device"
	"topicfs/fs/tree"
	"topicfs/internal/sys/handover"
)

// The kernel remembers every name that was looked up, until memory runs short. But there is no end
// to transient names, such as @N. So the kernel is asked to forget all but the latest keptNames of
// them, in batches of at least evictionBatch.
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
	lookups  uint64            // counts the replies that named it, less those that the kernel has forgotten
	children map[string]*inode // has the newest inode of each name
	evicted  bool              // means that the kernel has been asked to forget it
}

var _ tree.Dir = (*inode)(nil)

// savedInode is what the next worker needs, to know when the kernel has forgotten an inode.
type savedInode struct {
	Lookups uint64 `cbor:"lookups,omitempty"`
}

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
	tree     *tree.Tree
	handover handover.Store
	crowded  chan struct{} // wakes evictOld

	mu     sync.RWMutex // guards the fields below
	byID   map[uint64]*inode
	recent []uint64 // has the ids of transient entries, oldest first
}

func newInodeTable(tr *tree.Tree, s handover.Store) *inodeTable {
	t := &inodeTable{tree: tr, handover: s, crowded: make(chan struct{}, 1)}
	t.byID = map[uint64]*inode{tr.Root().ID: {table: t, entry: tr.Root(), lookups: 1}}
	return t
}

func inodeKey(id uint64) handover.Key { return handover.Key{Kind: handover.Lookups, ID: id} }

// restore takes over an entry that an earlier worker left, if the kernel still knows it.
func (t *inodeTable) restore(e *tree.Entry) {
	saved, found := handover.Load[savedInode](t.handover, inodeKey(e.ID))
	if !found {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	in := t.add(t.byID[e.Parent.ID], e)
	in.lookups = saved.Lookups
}

func (t *inodeTable) get(id uint64) *inode {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return t.byID[id]
}

// lookedUp counts one look-up in parent that gave e. If the worker dies before the kernel has the
// answer, the count stays too high. That only keeps the inode in memory for too long.
func (t *inodeTable) lookedUp(parent *inode, e *tree.Entry) {
	t.mu.Lock()
	defer t.mu.Unlock()
	in := t.add(parent, e)
	in.lookups++
	t.saveLookups(in)
}

// add returns e's inode, and notes that e's name in parent now stands for it. parent is nil if the
// kernel has forgotten that directory. The caller holds t.mu.
func (t *inodeTable) add(parent *inode, e *tree.Entry) *inode {
	in := t.byID[e.ID]
	if in == nil {
		in = &inode{table: t, entry: e}
		t.byID[e.ID] = in
		t.tree.Keep(e)
		if e.Transient() {
			t.queueEviction(in)
		}
	}
	// An entry can also be found through a directory that is not its parent, or be made for one open
	// file alone. Neither kind may take the name over.
	if parent != nil && parent.entry == e.Parent && !e.IsPrivate() {
		if parent.children == nil {
			parent.children = map[string]*inode{}
		}
		parent.children[e.Name] = in
	}
	return in
}

// saveLookups is called with t.mu held.
func (t *inodeTable) saveLookups(in *inode) {
	t.handover.Apply(handover.PutBytes(inodeKey(in.entry.ID), handover.NewNumbers(nil).Uint("lookups", in.lookups)))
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
	if in == nil || in.entry.Parent == nil { // The root is never forgotten.
		return
	}
	in.lookups -= lookups
	if in.lookups > 0 {
		t.saveLookups(in)
		return
	}
	delete(t.byID, id)
	if parent := t.byID[in.entry.Parent.ID]; parent != nil && parent.children[in.entry.Name] == in {
		delete(parent.children, in.entry.Name)
	}
	t.handover.Apply(handover.Delete(inodeKey(id)))
	t.tree.Drop(in.entry)
}

// queueEviction is called with t.mu held.
func (t *inodeTable) queueEviction(in *inode) {
	in.evicted = false
	t.recent = append(t.recent, in.entry.ID)
	if len(t.recent) >= keptNames+evictionBatch {
		select {
		case t.crowded <- struct{}{}:
		default:
		}
	}
}

// closed is called when a file on an inode has been closed. The kernel cannot forget an inode that
// is open, so if it was asked to meanwhile, it must be asked again.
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
			old = append(old, in)
			ids = append(ids, id)
		}
	}
	t.recent = append(t.recent[:0], t.recent[n:]...)
	return old, ids
}
