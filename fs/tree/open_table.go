package tree

import (
	"maps"
	"slices"
	"sync"
)

// fileTable holds the open files.
type fileTable struct {
	mu     sync.RWMutex // mu guards the fields below.
	byID   map[uint64]*OpenFile
	lastID uint64
}

func (t *fileTable) nextID() uint64 {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.lastID++
	return t.lastID
}

// reserveIDs makes sure that no new file gets an ID up to the one given. It returns the highest ID so far.
func (t *fileTable) reserveIDs(upTo uint64) uint64 {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.lastID = max(t.lastID, upTo)
	return t.lastID
}

func (t *fileTable) add(f *OpenFile) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.byID[f.ID] = f
}

// OpenFile returns the open file with that ID, or nil.
func (t *Tree) OpenFile(id uint64) *OpenFile {
	t.files.mu.RLock()
	defer t.files.mu.RUnlock()
	return t.files.byID[id]
}

func (t *fileTable) remove(id uint64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.byID, id)
}

// all returns the files in the order in which they were opened.
func (t *fileTable) all() []*OpenFile {
	t.mu.RLock()
	defer t.mu.RUnlock()
	var files []*OpenFile
	for _, id := range slices.Sorted(maps.Keys(t.byID)) {
		files = append(files, t.byID[id])
	}
	return files
}
