// Package histogram counts durations, without a lock.
package histogram

import (
	"slices"
	"sync/atomic"
	"time"
)

// Bounds are the buckets' upper ends. One more bucket takes the rest.
var Bounds = [...]time.Duration{
	time.Millisecond / 4, time.Millisecond, 2500 * time.Microsecond, 10 * time.Millisecond, 25 * time.Millisecond,
	100 * time.Millisecond, 250 * time.Millisecond, time.Second, 2500 * time.Millisecond, 10 * time.Second,
}

// Histogram is ready to use as its zero value.
type Histogram struct {
	counts [len(Bounds) + 1]atomic.Uint64
	sum    atomic.Int64
}

// Observe counts one duration.
func (h *Histogram) Observe(d time.Duration) {
	bucket, _ := slices.BinarySearch(Bounds[:], d)
	h.counts[bucket].Add(1)
	h.sum.Add(int64(max(d, 0)))
}

// Snapshot is a histogram at one moment.
type Snapshot struct {
	// UpTo has the count of durations up to each bound, and then of all.
	UpTo [len(Bounds) + 1]uint64
	Sum  time.Duration
}

// Snapshot returns the counts so far.
func (h *Histogram) Snapshot() Snapshot {
	s, total := Snapshot{Sum: time.Duration(h.sum.Load())}, uint64(0)
	for i := range h.counts {
		total += h.counts[i].Load()
		s.UpTo[i] = total
	}
	return s
}
