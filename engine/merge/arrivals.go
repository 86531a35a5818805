package merge

import (
	"sync"
	"sync/atomic"

	"topicfs/internal/sys/wait"
)

// keptArrivals bounds a list of arrivals. A merge that falls further behind sorts the records that it
// has missed by time.
const keptArrivals = 64 << 10

// Arrivals lists the appends to a topic's partitions, or to a store's, in the order in which they happened. It
// starts only when it is first asked, so a topic that nobody follows pays nothing. The zero value is ready to use.
type Arrivals struct {
	wanted atomic.Bool
	waker  wait.Waker
	notes  atomic.Int64 // It rises each time that Note has changed the list.

	mu    sync.Mutex // It guards the fields below.
	first int64      // The number of the arrival in list[0].
	list  []growth
	few   fewWakers
}

// growth says that a partition has grown to an end offset. Appends to one partition in a row share one.
type growth struct {
	partition partitionID
	end       int64
}

// Note records that an append has brought a partition to an end offset.
func (a *Arrivals) Note(topic string, number int, end int64) {
	if !a.wanted.Load() {
		return
	}
	partition := partitionID{topic, number}
	a.mu.Lock()
	if last := len(a.list) - 1; last >= 0 && a.list[last].partition == partition && a.list[last].end <= end {
		a.list[last].end = end
	} else {
		if len(a.list) == keptArrivals {
			a.first += keptArrivals / 2
			a.list = append(a.list[:0], a.list[keptArrivals/2:]...)
		}
		a.list = append(a.list, growth{partition, end})
	}
	a.notes.Add(1)
	a.few.wake(topic)
	a.mu.Unlock()
	a.waker.Wake()
}

// since returns the arrivals from a number on. next is the number to ask with next time. It is that of the
// last arrival, which can still grow. whole is false if some of those asked for have been dropped.
func (a *Arrivals) since(number int64) (list []growth, next int64, whole bool) {
	a.wanted.Store(true)
	a.mu.Lock()
	defer a.mu.Unlock()
	next = a.first + int64(max(0, len(a.list)-1))
	if number < a.first {
		return nil, next, false
	}
	return append(list, a.list[number-a.first:]...), next, true
}

// Changed returns a channel that the next append closes.
func (a *Arrivals) Changed() <-chan struct{} {
	a.wanted.Store(true)
	return a.waker.Next()
}

// ChangedIn is Changed for some of the topics, so that those who follow them do not slow the others' writers.
func (a *Arrivals) ChangedIn(topics []string) <-chan struct{} {
	a.wanted.Store(true)
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.few.next(topics)
}

// Wake acts like an append to a topic that adds nothing, so that those who wait find out about a removal.
func (a *Arrivals) Wake(topic string) {
	a.mu.Lock()
	a.few.wake(topic)
	a.mu.Unlock()
	a.waker.Wake()
}

// End closes the channels of Changed and ChangedIn, now and for all later calls.
func (a *Arrivals) End() {
	a.mu.Lock()
	a.few.end()
	a.mu.Unlock()
	a.waker.End()
}
