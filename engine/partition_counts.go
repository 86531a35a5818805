package engine

import (
	"sync/atomic"
	"time"

	"topicfs/internal/histogram"
)

// counts is what a partition has done since it was loaded.
type counts struct {
	offsets, bytes, syncedBytes   atomic.Int64
	deleted, compacted, quotaCuts atomic.Int64
}

// Meters is what monitoring wants of a partition. It takes no reading, and waits for no disk.
type Meters struct {
	DiskBytes     int64
	UnsyncedBytes int64
	// Failing means that the last append or sync failed, and Damaged that a read has met damage.
	Failing, Damaged bool

	// These count from when the partition was loaded.
	AppendedOffsets, AppendedBytes int64
	DeletedBytes, CompactedBytes   int64 // what left with its segment; what rewriting saved
	QuotaCuts                      int64
}

// Meters returns the partition's meters.
func (p *Partition) Meters() Meters {
	c := &p.counts
	m := Meters{
		Failing: p.failed.Load() != nil || p.appender.lastFault.Load() != nil, Damaged: p.damaged.Load() != nil,
		UnsyncedBytes:   c.bytes.Load() - c.syncedBytes.Load(),
		AppendedOffsets: c.offsets.Load(), AppendedBytes: c.bytes.Load(),
		DeletedBytes: c.deleted.Load(), CompactedBytes: c.compacted.Load(), QuotaCuts: c.quotaCuts.Load(),
	}
	for _, seg := range p.segments.all() {
		m.DiskBytes += seg.limit().Position
	}
	return m
}

// LoadedPartition returns a partition, or nil if it would first have to be loaded.
func (t *Topic) LoadedPartition(number int) *Partition {
	if p := t.find(number); p != nil && p.loaded.Load() {
		return p
	}
	return nil
}

// SyncTimes returns how long the syncs of segments have taken.
func (s *Store) SyncTimes() histogram.Snapshot { return s.syncTimes.Snapshot() }

func (h *home) timeSync(since time.Time) {
	took := h.clock.Now().Sub(since)
	h.syncTimes.Observe(took)
	if h.onSync != nil {
		h.onSync(took)
	}
}

// OnGrowth has f told of each append, by "topic/partition". f must be quick, and must not use the store.
func (s *Store) OnGrowth(f func(path string)) { s.onGrowth.Store(&f) }

func (h *home) noteGrowth(end int64) {
	if h.arrivals != nil {
		h.arrivals.note(h.number, end)
	}
	if f := h.onGrowth.Load(); f != nil {
		(*f)(h.name)
	}
}
