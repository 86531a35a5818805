package segment

import (
	"sort"
	"sync"
	"sync/atomic"
	"time"

	"topicfs/internal/data/format"
	"topicfs/internal/data/record"
	"topicfs/internal/sys/budget"
	"topicfs/internal/sys/clock"
)

// InUseBudget bounds the memory that is known to be in real use, because it was dropped and then soon needed
// again. The readers' own buffers get this much, and so does the cache of large batches.
const InUseBudget = 512 << 20

// batchCache holds a store's large batches. Each is read and decompressed once for all its readers, who keep
// no reference to it between their calls. So memory does not grow with the number of readers.
//
// If the batches that are being read do not all fit in InUseBudget, their readers take turns. Otherwise each
// read would push out a batch that another reader is about to need.
type batchCache struct {
	clock   clock.Clock
	budget  *budget.Budget
	batches sync.Map // It maps a batchKey to a *sharedBatch.

	// loading lets only one batch be loaded at a time, which bounds the memory in use beyond the budget.
	loading sync.Mutex

	// turns has the batches that were dropped, and have been given a turn to be loaded again. mu guards it.
	mu    sync.Mutex
	turns map[*lease]bool
}

func newBatchCache(c clock.Clock) *batchCache {
	const ordinaryBudget = 32 << 20
	return &batchCache{clock: c, budget: budget.New(ordinaryBudget, InUseBudget, c), turns: map[*lease]bool{}}
}

// batchKey identifies a batch in the cache. It includes the batch's first bytes, because recovery may cut a
// batch off, and an append then put another at the same position.
type batchKey struct {
	seg      *Segment
	position int64
	prefix   [record.ChecksumPrefixSize]byte
}

// sharedBatch is a large batch in the cache, whose checksum is right. Only its waypoints ever change.
type sharedBatch struct {
	stored  record.Batch
	decoder record.Decoder // It stays at the first record. Readers borrow its decompressed bytes.
	lease   *lease

	mu        sync.Mutex // It guards waypoints.
	waypoints map[*format.Format][]waypoint
}

// lease is a shared batch's entry in the memory budget. A reader keeps the lease between calls, and not the
// batch. So the batch can be freed, and if it is loaded again the budget can tell that it is in real use.
type lease struct {
	key      batchKey
	size     int
	item     budget.Item
	users    atomic.Int32 // This counts the scanners that have the lease.
	turnEnds atomic.Int64 // This is a time in Unix nanoseconds.
}

// extendTurn lets the batch stay in memory for a few times as long as some work on it has just taken, so
// that most of a turn goes to reading.
func (l *lease) extendTurn(began, now time.Time) {
	const factor = 4
	l.turnEnds.Store(max(l.turnEnds.Load(), now.UnixNano()) + factor*int64(now.Sub(began)))
}

func (c *batchCache) find(key batchKey) *sharedBatch {
	found, ok := c.batches.Load(key)
	if !ok {
		return nil
	}
	b := found.(*sharedBatch)
	c.budget.Touch(&b.lease.item)
	return b
}

// load returns a batch from the cache, and calls read if it is not there. It returns nil if read does.
// previous is the caller's last lease, or nil. A caller that loads the same batch again must wait for its turn.
func (c *batchCache) load(key batchKey, previous *lease, read func() record.Batch) *sharedBatch {
	if previous != nil && previous.key == key {
		c.awaitTurn(previous)
	} else {
		previous = nil
	}
	c.loading.Lock()
	defer c.loading.Unlock()
	if b := c.find(key); b != nil {
		return b
	}
	began := c.clock.Now()
	b := &sharedBatch{stored: read(), lease: previous, waypoints: map[*format.Format][]waypoint{}}
	if b.stored == nil {
		return nil
	}
	b.decoder.Reset(b.stored)
	if b.lease == nil {
		b.lease = &lease{key: key, size: len(b.stored) + b.decoder.Held()}
		b.lease.item.Drop = func() { c.batches.Delete(key) }
	}
	b.lease.turnEnds.Store(0)
	b.lease.extendTurn(began, c.clock.Now())
	c.batches.Store(key, b)
	c.budget.Keep(&b.lease.item, b.lease.size)
	return b
}

// endUse says that one reader has moved on from a batch. After the last, the batch no longer counts as in use.
func (c *batchCache) endUse(l *lease) {
	if l.users.Add(-1) == 0 {
		c.budget.Finish(&l.item)
	}
}

// awaitTurn waits until a batch fits in InUseBudget beside those whose turn is not over, but for ten seconds at most.
func (c *batchCache) awaitTurn(l *lease) {
	// It counts its pauses and does not look at the clock, which may be set meanwhile.
	const longestWait, pause = 10 * time.Second, 2 * time.Millisecond
	for range longestWait / pause {
		if c.startTurn(l) {
			return
		}
		time.Sleep(pause)
	}
}

func (c *batchCache) startTurn(l *lease) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	now := c.clock.Now()
	taken := l.size
	for other := range c.turns {
		if other.turnEnds.Load() <= now.UnixNano() || other.users.Load() == 0 {
			delete(c.turns, other)
		} else if other != l {
			taken += other.size
		}
	}
	if taken > InUseBudget {
		return false
	}
	c.turns[l] = true
	l.turnEnds.Store(now.Add(time.Second).UnixNano()) // This is a guess. load sets the real end once the batch is in memory.
	return true
}

// waypoint is a point inside a large batch from which rendering can go on, so that a seek need not decode the records before it.
type waypoint struct {
	rendered int64 // This many bytes of the batch are rendered before it.
	record   record.Bookmark
	// midRecord means that the point lies inside that record, at progress, and not before it.
	midRecord bool
	progress  format.Progress
}

// waypointBefore returns the last waypoint at or before a byte of the batch's rendering. The first call
// for a format renders the whole batch.
func (b *sharedBatch) waypointBefore(f *format.Format, rendered int64, c clock.Clock) waypoint {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.waypoints[f] == nil {
		began := c.Now()
		b.waypoints[f] = b.findWaypoints(f)
		b.lease.extendTurn(began, c.Now())
	}
	points := b.waypoints[f]
	return points[sort.Search(len(points), func(i int) bool { return points[i].rendered > rendered })-1]
}

// findWaypoints renders the batch, and sets a waypoint about every format.PartSize bytes. It stops at a malformed record.
func (b *sharedBatch) findWaypoints(f *format.Format) []waypoint {
	var decoder record.Decoder
	decoder.Borrow(&b.decoder)
	var rec record.Record
	b.lease.key.seg.dir.label(&rec)
	r := NewRenderer(f)
	points := []waypoint{{record: decoder.Bookmark()}}
	var at int64
	for decoder.Next(&rec) {
		r.begin(&rec)
		at += int64(len(r.pending))
		for r.hasMoreParts {
			points = append(points, waypoint{at, decoder.BookmarkBefore(), true, r.progress})
			r.nextPart(&rec)
			at += int64(len(r.pending))
		}
		if at-points[len(points)-1].rendered >= format.PartSize {
			points = append(points, waypoint{rendered: at, record: decoder.Bookmark()})
		}
	}
	return points
}
