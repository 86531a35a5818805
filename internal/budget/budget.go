// Package budget bounds the memory that is kept only to make later work faster.
package budget

import (
	"sync"
	"time"

	"topicfs/internal/clock"
)

// An item is dropped after one to two of these without use.
const idlePeriod = time.Second

// Item is memory that its owner can do without. It must not be copied once kept.
type Item struct {
	// Drop gives the memory up. It runs under the budget's lock, and so never
	// between Withdraw and the next Keep.
	Drop func()

	prev, next *Item // nil unless it is kept
	size       int
	period     int64 // in which it was last kept
}

// Budget drops the least recently used items when together they pass its limit,
// and any that has gone idle. It is safe for concurrent use.
type Budget struct {
	clock clock.Clock
	limit int

	mu     sync.Mutex
	kept   Item // a ring; kept.next is the least recently used
	used   int
	period int64
	timer  clock.Timer // nil while nothing is kept
}

// New returns a budget of limit bytes. The newest item stays even if it is larger.
func New(limit int, c clock.Clock) *Budget {
	b := &Budget{clock: c, limit: limit}
	b.kept.prev, b.kept.next = &b.kept, &b.kept
	return b
}

// Keep counts item as just used, and as taking size bytes.
func (b *Budget) Keep(item *Item, size int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.keep(item, size)
}

// Touch counts item as just used, if it is still kept.
func (b *Budget) Touch(item *Item) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if item.next != nil {
		b.keep(item, item.size)
	}
}

func (b *Budget) keep(item *Item, size int) {
	b.unlink(item)
	b.dropWhile(func(*Item) bool { return b.used+size > b.limit })
	item.prev, item.next, item.size, item.period = b.kept.prev, &b.kept, size, b.period
	item.prev.next, b.kept.prev = item, item
	if b.used += size; b.timer == nil {
		b.timer = b.clock.AfterFunc(idlePeriod, b.dropIdle)
	}
}

// Withdraw gives item back to its owner, unless it has been dropped already.
func (b *Budget) Withdraw(item *Item) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.unlink(item)
}

// Clear drops every item.
func (b *Budget) Clear() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.dropWhile(func(*Item) bool { return true })
	if b.timer != nil {
		b.timer.Stop()
		b.timer = nil
	}
}

func (b *Budget) dropIdle() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.dropWhile(func(item *Item) bool { return item.period < b.period })
	b.period++
	if b.timer = nil; b.kept.next != &b.kept {
		b.timer = b.clock.AfterFunc(idlePeriod, b.dropIdle)
	}
}

func (b *Budget) dropWhile(due func(oldest *Item) bool) {
	for oldest := b.kept.next; oldest != &b.kept && due(oldest); oldest = b.kept.next {
		b.unlink(oldest)
		oldest.Drop()
	}
}

func (b *Budget) unlink(item *Item) {
	if item.next != nil {
		item.prev.next, item.next.prev = item.next, item.prev
		item.prev, item.next, b.used = nil, nil, b.used-item.size
	}
}
