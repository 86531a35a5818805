package engine

import (
	"sync"
	"sync/atomic"

	"topicfs/internal/data/datadir"
	"topicfs/internal/sys/budget"
	"topicfs/internal/sys/handover"
)

// KeyIndexes is the key indexes of a store's partitions. It is safe for concurrent use.
type KeyIndexes struct {
	// These never change.
	stash   handover.Store
	readers *budget.Budget
	reserve *datadir.Reserve
	hasRoom func(size int) bool

	// sortingKeys is held to take in many keys, so that only one partition at a time needs the memory.
	sortingKeys semaphore
	// recentKeys counts the keys that all the indexes have in memory.
	recentKeys atomic.Int64

	mu      sync.Mutex // guards indexes
	indexes map[*Partition]*keyIndex
}

// NewKeyIndexes returns a store's indexes. hasRoom says whether their files may grow by so many bytes.
func NewKeyIndexes(store *resources, hasRoom func(size int) bool) *KeyIndexes {
	return &KeyIndexes{
		stash: store.forSets.stash, readers: store.forSets.readers, reserve: store.reserve, hasRoom: hasRoom,
		sortingKeys: newMutex(), indexes: map[*Partition]*keyIndex{},
	}
}

// of returns a partition's index, which lasts until the partition is closed or removed.
func (x *KeyIndexes) of(p *Partition) *keyIndex {
	x.mu.Lock()
	k, isKnown := x.indexes[p]
	if !isKnown {
		k = &keyIndex{store: x, p: p, busy: newMutex()}
		x.indexes[p] = k
		p.OnShut(func() { x.forget(k) })
	}
	x.mu.Unlock()
	if !isKnown && p.Dir().readable() != nil { // It may have been shut too early for OnShut.
		x.forget(k)
	}
	return k
}

func (x *KeyIndexes) forget(k *keyIndex) {
	k.release()
	x.mu.Lock()
	defer x.mu.Unlock()
	delete(x.indexes, k.p)
}

// Evict removes the files of a partition's index. Its next use makes it again.
func (x *KeyIndexes) Evict(p *Partition) { x.of(p).evict() }
