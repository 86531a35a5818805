// Package budget bounds the memory that is kept only to make later work faster.
package budget

import (
	"sync"
	"time"

	"topicfs/internal/sys/clock"
	"topicfs/internal/sys/lru"
)

// idlePeriod is how often idle items are looked for. An item is dropped after one to two periods unused.
const idlePeriod = time.Second

// Item is memory that its owner can do without. It must not be copied once kept. The owner sets Drop
// before the first Keep, and the budget's lock guards the other fields.
type Item struct {
	// Drop gives the memory up. It runs under the budget's lock, and so never
	// between Withdraw and the next Keep.
	Drop func()

	link   lru.Link[*Item] // in a list for as long as the item is kept
	size   int
	period int64 // the budget's period when it was last used
	// crowdedOut means that it was dropped for lack of room, and so counts against the inUse limit.
	crowdedOut bool
}

// Budget drops the least recently used items when together they exceed a limit, and any item that has gone
// idle. It is safe for concurrent use.
//
// Most items are never used again, so the ordinary limit is small. An item that comes back soon after it
// was crowded out is in real use, and counts against a larger limit from then on. Without that, a program
// that reads many files in turn would lose each one's memory just before it needs it.
type Budget struct {
	clock clock.Clock

	mu              sync.Mutex // guards the fields below, and every Item
	ordinary, inUse queue
	period          int64
	timer           clock.Timer // nil while nothing is kept
}

// queue is the items under one limit. The newest stays even if it alone exceeds the limit.
type queue struct {
	limit, used int
	items       lru.List[*Item]
}

// New returns a budget with the ordinary limit and the one for items in real use, in bytes.
func New(ordinary, inUse int, c clock.Clock) *Budget {
	return &Budget{clock: c, ordinary: queue{limit: ordinary}, inUse: queue{limit: inUse}}
}

func (b *Budget) queues() [2]*queue { return [2]*queue{&b.ordinary, &b.inUse} }

func (b *Budget) queueOf(item *Item) *queue {
	if item.crowdedOut {
		return &b.inUse
	}
	return &b.ordinary
}

func (b *Budget) isIdle(item *Item) bool { return item.period < b.period-1 }

// Keep counts item as just used, and as taking size bytes.
func (b *Budget) Keep(item *Item, size int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.keep(item, size, item.crowdedOut && !b.isIdle(item))
}

// Touch counts item as just used, if it is still kept.
func (b *Budget) Touch(item *Item) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if item.link.IsListed() {
		b.keep(item, item.size, item.crowdedOut)
	}
}

// Finish says that item is no longer in use. It stays only if the ordinary limit allows.
func (b *Budget) Finish(item *Item) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if item.link.IsListed() && item.crowdedOut {
		b.keep(item, item.size, false)
	}
}

func (b *Budget) keep(item *Item, size int, inUse bool) {
	b.queueOf(item).unlink(item)
	item.size = size
	item.period = b.period
	item.crowdedOut = inUse
	q := b.queueOf(item)
	q.dropWhile(func(*Item) bool { return q.used+size > q.limit })
	q.items.Push(&item.link, item)
	q.used += size
	if b.timer == nil {
		b.timer = b.clock.AfterFunc(idlePeriod, b.dropIdle)
	}
}

// Withdraw stops counting item, so that its owner can use the memory without Drop being called.
func (b *Budget) Withdraw(item *Item) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.queueOf(item).unlink(item)
}

// Clear drops every item.
func (b *Budget) Clear() {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, q := range b.queues() {
		q.dropWhile(func(*Item) bool { return true })
	}
	if b.timer != nil {
		b.timer.Stop()
		b.timer = nil
	}
}

func (b *Budget) dropIdle() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.period++
	b.timer = nil
	for _, q := range b.queues() {
		q.dropWhile(b.isIdle)
		if b.timer == nil && !q.items.IsEmpty() {
			b.timer = b.clock.AfterFunc(idlePeriod, b.dropIdle)
		}
	}
}

func (q *queue) dropWhile(due func(oldest *Item) bool) {
	for !q.items.IsEmpty() && due(q.items.Oldest()) {
		oldest := q.items.Oldest()
		q.unlink(oldest)
		oldest.crowdedOut = true // Keep ignores this mark on an item that was dropped for being idle.
		oldest.Drop()
	}
}

func (q *queue) unlink(item *Item) {
	if item.link.IsListed() {
		item.link.Remove()
		q.used -= item.size
	}
}
