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

// A large batch is read and decompressed once for all its readers, who keep no
// reference to it between their calls. So memory does not grow with their number.
const (
	sharedBatchBudget = 32 << 20
	// When the batches in use exceed inUseBudget, their readers take turns. A turn lasts this
	// many times as long as the batch took to load, so most of the time goes to reading.
	leaseFactor = 4
)

// batchKey identifies a batch. It includes the first bytes, since recovery may cut a batch
// off, and an append then put another at its position.
type batchKey struct {
	seg      *Segment
	position int64
	prefix   [record.ChecksumPrefixSize]byte
}

// sharedBatch is a large batch whose checksum is right. Only its waypoints change once
// it is in the cache.
type sharedBatch struct {
	stored  record.Batch
	decoder record.Decoder // at the first record; readers borrow it
	lease   *lease

	mu        sync.Mutex // guards waypoints
	waypoints map[*format.Format][]waypoint
}

// lease stands for a shared batch in the memory budget. A reader keeps it between calls:
// it keeps none of the batch's memory alive, and shows the budget that a dropped batch
// is wanted again. key and size never change.
type lease struct {
	key   batchKey
	size  int
	item  budget.Item  // guarded by the budget
	users atomic.Int32 // the scanners that have it; raised by share, lowered by endUse
	until atomic.Int64 // the end of its turn, in Unix nanoseconds; any of its readers may move it
}

func (l *lease) extend(began, now time.Time) {
	l.until.Store(max(l.until.Load(), now.UnixNano()) + leaseFactor*int64(now.Sub(began)))
}

// batchCache is a store's shared batches. The first three fields are safe for concurrent use.
type batchCache struct {
	clock   clock.Clock
	budget  *budget.Budget
	batches sync.Map // by batchKey

	// loading admits one load at a time, which bounds the memory beyond the budget.
	loading sync.Mutex

	mu    sync.Mutex      // guards turns
	turns map[*lease]bool // the dropped batches that have been given a turn to load again
}

func newBatchCache(c clock.Clock) *batchCache {
	return &batchCache{clock: c, budget: budget.New(sharedBatchBudget, InUseBudget, c), turns: map[*lease]bool{}}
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

// load returns the cached batch, calling read if there is none. It returns nil if read does.
// previous is the caller's last lease, or nil. To load the same batch again, it waits its turn.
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
	if b.decoder.Reset(b.stored); previous == nil {
		b.lease = &lease{key: key, size: len(b.stored) + b.decoder.Held(), item: budget.Item{Drop: func() { c.batches.Delete(key) }}}
	}
	b.lease.until.Store(0)
	b.lease.extend(began, c.clock.Now())
	c.batches.Store(key, b)
	c.budget.Keep(&b.lease.item, b.lease.size)
	return b
}

// endUse ends one reader's use of a batch.
func (c *batchCache) endUse(l *lease) {
	if l.users.Add(-1) == 0 {
		c.budget.Finish(&l.item)
	}
}

// awaitTurn waits until l's batch fits in inUseBudget beside those whose turn is not over.
func (c *batchCache) awaitTurn(l *lease) {
	// The wait is counted in pauses, since the clock may be stepped meanwhile.
	const longestWait, pause = 10 * time.Second, 2 * time.Millisecond
	for range longestWait / pause {
		if c.startTurn(l) {
			return
		}
		time.Sleep(pause)
	}
}

func (c *batchCache) startTurn(l *lease) bool {
	const untilLoaded = time.Second // a stand-in, until load sets the turn's true end
	c.mu.Lock()
	defer c.mu.Unlock()
	now, taken := c.clock.Now(), l.size
	for other := range c.turns {
		if other.until.Load() <= now.UnixNano() || other.users.Load() == 0 {
			delete(c.turns, other)
		} else if other != l {
			taken += other.size
		}
	}
	if taken > InUseBudget {
		return false
	}
	c.turns[l] = true
	l.until.Store(now.Add(untilLoaded).UnixNano())
	return true
}

// waypoint is a point in a batch's rendering from which rendering can resume.
type waypoint struct {
	rendered int64 // bytes before it, from the start of the batch
	record   record.Bookmark
	inParts  bool // it lies inside that record, at progress
	progress format.Progress
}

// waypointBefore returns the last waypoint at or before a byte of the batch's
// rendering. The first call for a format renders the whole batch.
func (b *sharedBatch) waypointBefore(f *format.Format, rendered int64, c clock.Clock) waypoint {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.waypoints[f] == nil {
		began := c.Now()
		b.waypoints[f] = b.findWaypoints(f)
		b.lease.extend(began, c.Now())
	}
	points := b.waypoints[f]
	return points[sort.Search(len(points), func(i int) bool { return points[i].rendered > rendered })-1]
}

// findWaypoints sets a waypoint about every format.PartSize bytes, up to any malformed record.
func (b *sharedBatch) findWaypoints(f *format.Format) []waypoint {
	var decoder record.Decoder
	rec := record.Record{Partition: int32(b.lease.key.seg.home.Number)}
	decoder.Borrow(&b.decoder)
	r, at := Renderer{format: f}, int64(0)
	points := []waypoint{{record: decoder.Bookmark()}}
	for decoder.Next(&rec) {
		r.begin(&rec)
		for at += int64(len(r.pending)); r.inParts; at += int64(len(r.pending)) {
			points = append(points, waypoint{at, decoder.BookmarkBefore(), true, r.progress})
			r.nextPart(&rec)
		}
		if at-points[len(points)-1].rendered >= format.PartSize {
			points = append(points, waypoint{rendered: at, record: decoder.Bookmark()})
		}
	}
	return points
}
