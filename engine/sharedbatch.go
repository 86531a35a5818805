package engine

import (
	"slices"
	"sort"
	"sync"
	"sync/atomic"
	"time"

	"topicfs/internal/budget"
	"topicfs/internal/clock"
	"topicfs/internal/format"
	"topicfs/internal/record"
)

// A large batch is read and decompressed once for all its readers, who keep no
// reference to it between their calls. So memory does not grow with their number.
const (
	sharedBatchBudget = 32 << 20
	// A batch in use stays for this many times as long as it took to prepare, so
	// that readers who compete for the budget spend most of their time reading.
	leaseFactor = 4
)

// batchKey has the start of the batch too, since recovery may cut one off and
// an append put another in its place.
type batchKey struct {
	seg      *segment
	position int64
	prefix   [record.ChecksumPrefixSize]byte
}

// sharedBatch is a large batch whose checksum is right. Its bytes never change.
type sharedBatch struct {
	stored  record.Batch
	decoder record.Decoder // at the first record; readers borrow it
	lease   *lease
	item    budget.Item

	mu       sync.Mutex
	outlines map[*format.Format][]waypoint
}

// lease keeps other batches from taking a batch's room while it has users, for a time.
type lease struct {
	position int64
	size     int
	users    atomic.Int32
	until    atomic.Int64 // Unix nanoseconds
}

func (l *lease) extend(began, now time.Time) {
	l.until.Store(max(l.until.Load(), now.UnixNano()) + leaseFactor*int64(now.Sub(began)))
}

// batchCache is a store's shared batches.
type batchCache struct {
	clock   clock.Clock
	budget  *budget.Budget
	batches sync.Map // by batchKey

	// loading admits one load at a time, which bounds the memory beyond the budget.
	// Its holder waits only for the disk and the clock.
	loading sync.Mutex
	leases  []*lease
}

func newBatchCache(c clock.Clock) *batchCache {
	return &batchCache{clock: c, budget: budget.New(sharedBatchBudget, c)}
}

func (c *batchCache) find(key batchKey) *sharedBatch {
	found, ok := c.batches.Load(key)
	if !ok {
		return nil
	}
	b := found.(*sharedBatch)
	c.budget.Touch(&b.item)
	return b
}

// load returns the batch, from read if nobody has it yet. It returns nil if read does.
func (c *batchCache) load(key batchKey, read func() record.Batch) *sharedBatch {
	c.loading.Lock()
	defer c.loading.Unlock()
	if b := c.find(key); b != nil {
		return b
	}
	began := c.clock.Now()
	b := &sharedBatch{stored: read(), outlines: map[*format.Format][]waypoint{}}
	if b.stored == nil {
		return nil
	}
	b.decoder.Reset(b.stored)
	b.lease = &lease{position: key.position, size: len(b.stored) + b.decoder.Held()}
	b.item.Drop = func() { c.batches.Delete(key) }
	took := c.clock.Now().Sub(began)

	c.awaitRoom(b.lease.size)
	now := c.clock.Now()
	b.lease.extend(now.Add(-took), now)
	c.leases = append(c.leases, b.lease)
	c.batches.Store(key, b)
	c.budget.Keep(&b.item, b.lease.size)
	return b
}

// awaitRoom waits until size bytes fit beside the batches that are still leased.
func (c *batchCache) awaitRoom(size int) {
	// The clock may be stepped back meanwhile, and no lease is worth more than this.
	const longestWait, pause = 10 * time.Second, time.Millisecond
	for range longestWait / pause {
		now, leased := c.clock.Now().UnixNano(), 0
		c.leases = slices.DeleteFunc(c.leases, func(l *lease) bool { return l.until.Load() <= now })
		for _, l := range c.leases {
			if l.users.Load() > 0 {
				leased += l.size
			}
		}
		if leased == 0 || leased+size <= sharedBatchBudget {
			return
		}
		time.Sleep(pause)
	}
}

// waypoint is a place in a batch's rendering from which it can go on.
type waypoint struct {
	rendered int64 // bytes before it, from the start of the batch
	record   record.Bookmark
	// inParts means that it lies inside that record, at progress.
	inParts  bool
	progress format.Progress
}

// waypointBefore returns the last waypoint at or before a byte of the batch's
// rendering. The first call for a format renders the whole batch.
func (b *sharedBatch) waypointBefore(f *format.Format, rendered int64, c clock.Clock) waypoint {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.outlines[f] == nil {
		began := c.Now()
		b.outlines[f] = b.outline(f)
		b.lease.extend(began, c.Now())
	}
	points := b.outlines[f]
	return points[sort.Search(len(points), func(i int) bool { return points[i].rendered > rendered })-1]
}

// outline sets a waypoint about every format.PartSize bytes, up to any record that is malformed.
func (b *sharedBatch) outline(f *format.Format) []waypoint {
	var decoder record.Decoder
	var rec Record
	decoder.Borrow(&b.decoder)
	r, at := renderer{format: f}, int64(0)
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
