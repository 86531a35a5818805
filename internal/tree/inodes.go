package tree

import (
	"hash/fnv"
	"strings"
	"sync"

	"github.com/hanwen/go-fuse/v2/fuse"
)

// The kernel remembers every name that was looked up until memory runs short.
// There is no end to @ names, so it is asked to drop all but the latest.
const (
	keptNames     = 128
	evictionBatch = 128
)

// inode is a node that the kernel knows.
type inode struct {
	id     uint64
	number uint64
	parent *inode
	name   string
	path   string // from the root, which is ""
	node   node

	// Guarded by the table's mutex.
	lookups  uint64
	children map[string]*inode
	evicted  bool
}

func (in *inode) childPath(name string) string {
	if in.path == "" {
		return name
	}
	return in.path + "/" + name
}

// inodeNumber depends on the path alone, so that tail -F takes a name's new
// node for the same file.
func inodeNumber(path string) uint64 {
	h := fnv.New64a()
	_, _ = h.Write([]byte(path))
	return h.Sum64()>>1 | 2
}

type inodeTable struct {
	mu      sync.RWMutex
	byID    map[uint64]*inode
	lastID  uint64
	recent  []uint64 // @ names, oldest first
	crowded chan struct{}
}

func newInodeTable(root node) *inodeTable {
	return &inodeTable{
		byID:   map[uint64]*inode{fuse.FUSE_ROOT_ID: {id: fuse.FUSE_ROOT_ID, number: inodeNumber(""), node: root, lookups: 1}},
		lastID: fuse.FUSE_ROOT_ID, crowded: make(chan struct{}, 1),
	}
}

func (t *inodeTable) get(id uint64) *inode {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return t.byID[id]
}

func (t *inodeTable) childNode(parent *inode, name string) node {
	t.mu.RLock()
	defer t.mu.RUnlock()
	if child := parent.children[name]; child != nil {
		return child.node
	}
	return nil
}

// link counts one look-up of name that gave n.
func (t *inodeTable) link(parent *inode, name string, n node) *inode {
	t.mu.Lock()
	defer t.mu.Unlock()
	child := parent.children[name]
	if child == nil || child.node != n {
		t.lastID++
		path := parent.childPath(name)
		child = &inode{id: t.lastID, number: inodeNumber(path), parent: parent, name: name, path: path, node: n}
		if parent.children == nil {
			parent.children = map[string]*inode{}
		}
		parent.children[name], t.byID[child.id] = child, child
		if strings.HasPrefix(name, "@") {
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
		if in.parent.children[in.name] == in {
			delete(in.parent.children, in.name)
		}
	}
}

func (t *inodeTable) queueEviction(in *inode) {
	in.evicted = false
	if t.recent = append(t.recent, in.id); len(t.recent) >= keptNames+evictionBatch {
		select {
		case t.crowded <- struct{}{}:
		default:
		}
	}
}

// closed gives another turn to a name that was in use when its turn came.
func (t *inodeTable) closed(in *inode) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if in.evicted {
		t.queueEviction(in)
	}
}

// evictOld runs by itself, since notifying the kernel from a handler can deadlock.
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
		for _, in := range old { // kernels before 6.18
			server.EntryNotify(in.parent.id, in.name)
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
