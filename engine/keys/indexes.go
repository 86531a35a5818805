package keys

import (
	"sync"
	"sync/atomic"

	"topicfs/engine/partition"
	"topicfs/internal/data/datadir"
	"topicfs/internal/sys/budget"
	"topicfs/internal/sys/handover"
	"topicfs/internal/sys/wait"
)

// Indexes is the key indexes of a store's partitions. It is safe for concurrent use.
type Indexes struct {
	// These never change.
	stash   handover.Store
	readers *budget.Budget
	reserve *datadir.Reserve
	hasRoom func(size int) bool

	// sortingKeys is held to take in many keys, so that only one partition at a time needs the memory.
	sortingKeys wait.Semaphore
	// recentKeys counts the keys that all the indexes have in memory.
	recentKeys atomic.Int64

	mu      sync.Mutex // It guards indexes.
	indexes map[*partition.Partition]*index
}

// NewIndexes returns a store's indexes. hasRoom says whether their files may grow by so many bytes.
func NewIndexes(store *partition.Resources, hasRoom func(size int) bool) *Indexes {
	return &Indexes{
		stash: store.ForSets.Stash, readers: store.ForSets.Readers, reserve: store.Reserve, hasRoom: hasRoom,
		sortingKeys: wait.NewMutex(), indexes: map[*partition.Partition]*index{},
	}
}

// of returns a partition's index, which lasts until the partition is closed or removed. After that each call
// returns a new index, so a caller that locks one must keep it in order to unlock it.
func (x *Indexes) of(p *partition.Partition) *index {
	x.mu.Lock()
	k, isKnown := x.indexes[p]
	if !isKnown {
		k = &index{store: x, p: p, busy: wait.NewMutex()}
		x.indexes[p] = k
		p.OnShut(func() { x.forget(k) })
	}
	x.mu.Unlock()
	if !isKnown && p.Dir().Readable() != nil { // The partition may have been closed before OnShut was called.
		x.forget(k)
	}
	return k
}

func (x *Indexes) forget(k *index) {
	k.release()
	x.mu.Lock()
	defer x.mu.Unlock()
	delete(x.indexes, k.p)
}

// Evict removes the files of a partition's index. Its next use makes it again.
func (x *Indexes) Evict(p *partition.Partition) { x.of(p).evict() }
