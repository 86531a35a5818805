package merge

import (
	"sync"
	"sync/atomic"

	"topicfs/internal/sys/wait"
)

// keptArrivals bounds a topic's list of arrivals. A merge that falls further behind sorts what it missed by time.
const keptArrivals = 64 << 10

// Arrivals lists a topic's appends in order, from when a merge or a waiter first wanted them.
type Arrivals struct {
	wanted atomic.Bool
	waker  wait.Waker

	mu    sync.Mutex // guards the fields below
	first int64      // the number of list[0]
	list  []growth
}

// growth says that a partition has grown to an end. The last one can still grow.
type growth struct {
	partition int
	end       int64
}

func (a *Arrivals) Note(partition int, end int64) {
	if !a.wanted.Load() {
		return
	}
	a.mu.Lock()
	if last := len(a.list) - 1; last >= 0 && a.list[last].partition == partition && a.list[last].end <= end {
		a.list[last].end = end
	} else {
		if len(a.list) == keptArrivals {
			a.first, a.list = a.first+keptArrivals/2, append(a.list[:0], a.list[keptArrivals/2:]...)
		}
		a.list = append(a.list, growth{partition, end})
	}
	a.mu.Unlock()
	a.waker.Wake()
}

// since returns the arrivals from a number on, and the number to ask with next, which is the
// last one's again. whole is false if some have been dropped.
func (a *Arrivals) since(number int64) (list []growth, next int64, whole bool) {
	a.wanted.Store(true)
	a.mu.Lock()
	defer a.mu.Unlock()
	if next = a.first + int64(max(0, len(a.list)-1)); number < a.first {
		return nil, next, false
	}
	return append(list, a.list[number-a.first:]...), next, true
}

// Changed returns a channel that the next append closes.
func (a *Arrivals) Changed() <-chan struct{} {
	a.wanted.Store(true)
	return a.waker.Next()
}

// End wakes all who wait, for good.
func (a *Arrivals) End() { a.waker.End() }
