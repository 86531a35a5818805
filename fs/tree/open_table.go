package tree

import (
	"cmp"
	"maps"
	"slices"
	"sync"
)

// fileTable holds the open files.
type fileTable struct {
	mu     sync.RWMutex // guards the fields below
	byID   map[uint64]*OpenFile
	lastID uint64
}

// add gives f an ID, unless it is a restored file.
func (t *fileTable) add(f *OpenFile) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.byID == nil {
		t.byID = map[uint64]*OpenFile{}
	}
	f.ID = cmp.Or(f.ID, t.lastID+1)
	if h, ok := f.handle.(attached); ok {
		h.attach(f)
	}
	t.lastID, t.byID[f.ID] = max(t.lastID, f.ID), f
}

// latestID returns the highest ID so far, after raising that to atLeast.
func (t *fileTable) latestID(atLeast uint64) uint64 {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.lastID = max(t.lastID, atLeast)
	return t.lastID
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

// all returns the files in the order of their opening.
func (t *fileTable) all() []*OpenFile {
	t.mu.RLock()
	defer t.mu.RUnlock()
	var files []*OpenFile
	for _, id := range slices.Sorted(maps.Keys(t.byID)) {
		files = append(files, t.byID[id])
	}
	return files
}
