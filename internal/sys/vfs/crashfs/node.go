package crashfs

import (
	"io/fs"
	"maps"
	"slices"
	"sync/atomic"
	"syscall"
	"time"
)

const sectorSize = 512

// node is a file or a directory: what programs see of it, what the disk holds,
// and the changes in between. Byte slices are never edited, so copies share them.
type node struct {
	inode    uint64
	modified time.Time
	locked   bool

	cached, stored []byte
	writes         []write

	entries, storedEntries map[string]*node // nil in a file
	moves                  []move
}

// write is one sector's new content or, with no data, the file's new size.
type write struct {
	at   int
	data []byte
}

// move gives a node a name, takes one from it, or does both at once.
type move struct {
	from, to string
	node     *node
}

// lastInode counts the files of all simulated disks, so that no two ever have the same number.
var lastInode atomic.Uint64

func newFile(now time.Time) *node { return &node{inode: lastInode.Add(1), modified: now} }

func newDir() *node { return &node{entries: map[string]*node{}, storedEntries: map[string]*node{}} }

func (n *node) isDir() bool { return n.entries != nil }

func resized(data []byte, size int) []byte {
	return append(data[:min(size, len(data))], make([]byte, max(0, size-len(data)))...)
}

func applied(data []byte, writes []write) []byte {
	if len(writes) > 0 {
		data = slices.Clone(data)
	}
	for _, w := range writes {
		if w.data == nil {
			data = resized(data, w.at)
		} else {
			data = resized(data, max(len(data), w.at+len(w.data)))
			copy(data[w.at:], w.data)
		}
	}
	return data
}

func (n *node) truncate(size int) {
	if size != len(n.cached) {
		n.cached = resized(slices.Clone(n.cached), size)
		n.writes = append(n.writes, write{at: size})
	}
}

func (n *node) write(p []byte, at int) {
	if len(p) == 0 {
		return
	}
	end := at + len(p)
	if end > len(n.cached) { // The new size can reach the disk without the data.
		n.writes = append(n.writes, write{at: end})
	}
	n.cached = applied(n.cached, []write{{at, p}})
	for at -= at % sectorSize; at < end; at += sectorSize {
		n.writes = append(n.writes, write{at, n.cached[at:min(at+sectorSize, len(n.cached))]})
	}
}

func (m move) apply(entries map[string]*node) {
	delete(entries, m.from)
	if m.to != "" {
		entries[m.to] = m.node
	}
}

func (n *node) move(m move) {
	m.apply(n.entries)
	n.moves = append(n.moves, m)
}

func (n *node) sync() {
	n.stored = applied(n.stored, n.writes)
	n.writes = nil
	n.storedEntries = maps.Clone(n.entries)
	n.moves = nil
}

// failSync acts as Linux does after a failed fsync: reads still show the data, but no sync will store it.
func (n *node) failSync() {
	n.writes = slices.DeleteFunc(n.writes, func(w write) bool { return w.data != nil })
}

func (n *node) dropCleanPages(from int) {
	if truth := applied(n.stored, n.writes); from < len(truth) {
		n.cached = slices.Concat(n.cached[:from], truth[from:])
	}
}

// clone copies the tree, with its unsynced changes and without its locks.
func (n *node) clone(done map[*node]*node) *node {
	if c := done[n]; c != nil {
		return c
	}
	c := &node{
		inode: n.inode, modified: n.modified, cached: n.cached, stored: n.stored, writes: slices.Clone(n.writes),
		entries: maps.Clone(n.entries), storedEntries: maps.Clone(n.storedEntries), moves: slices.Clone(n.moves),
	}
	done[n] = c
	for _, entries := range []map[string]*node{c.entries, c.storedEntries} {
		for name, child := range entries {
			entries[name] = child.clone(done)
		}
	}
	for i, m := range c.moves {
		c.moves[i].node = m.node.clone(done)
	}
	return c
}

// cut leaves the tree with what was synced and the changes that survive.
func (n *node) cut(survives func() bool) {
	n.writes = slices.DeleteFunc(n.writes, func(write) bool { return !survives() })
	// Changes to one name keep their order: a later one implies the earlier.
	var kept []move
	implied := map[string]bool{}
	for _, m := range slices.Backward(n.moves) {
		if survives() || implied[m.from] || implied[m.to] {
			kept = append(kept, m)
			implied[m.from], implied[m.to] = m.from != "", m.to != ""
		}
	}
	n.entries = n.storedEntries
	for _, m := range slices.Backward(kept) {
		m.apply(n.entries)
	}
	n.sync()
	n.cached = n.stored
	for _, name := range slices.Sorted(maps.Keys(n.entries)) {
		n.entries[name].cut(survives)
	}
}

// info is a node at one moment.
type info struct {
	name     string
	inode    uint64
	size     int64
	mode     fs.FileMode
	modified time.Time
}

func (n *node) info(name string) info {
	if n.isDir() {
		return info{name, n.inode, 0, fs.ModeDir | 0o700, n.modified}
	}
	return info{name, n.inode, int64(len(n.cached)), 0o600, n.modified}
}

func (i info) Name() string       { return i.name }
func (i info) Size() int64        { return i.size }
func (i info) Mode() fs.FileMode  { return i.mode }
func (i info) ModTime() time.Time { return i.modified }
func (i info) IsDir() bool        { return i.mode.IsDir() }
func (i info) Sys() any           { return &syscall.Stat_t{Ino: i.inode} }
