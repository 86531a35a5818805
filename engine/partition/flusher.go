package partition

import (
	"maps"
	"math"
	"slices"
	"sync"

	"topicfs/engine/segment"
	"topicfs/internal/sys/clock"
)

// saveDelayMs is how long a summary that is due waits for others, to be saved with them.
const saveDelayMs = 1000

// flusher owns the timer of a partition's background flush, and the list of summaries
// that the flush must save. clock and flush never change.
//
// Its invariant: a timer is set only on request, so an idle partition has none.
type flusher struct {
	clock clock.Clock
	flush func() // what the timer runs

	mu      sync.Mutex // guards the rest
	timer   clock.Timer
	delayMs int64 // the delay that timer was set with
	stopped bool
	unsaved map[*segment.Segment]bool // segments whose summaries on disk are out of date
}

// flushWithin makes sure that a flush starts within the given time.
func (f *flusher) flushWithin(ms int64) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.stopped || ms == math.MaxInt64 || f.timer != nil && f.delayMs <= ms {
		return
	}
	// The timer with the longer delay is not stopped, since it may be due sooner.
	f.timer, f.delayMs = f.clock.AfterFunc(clock.Millis(ms), f.flush), ms
}

// started says that a flush has begun, so that later work needs a new timer.
func (f *flusher) started() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.timer = nil
}

// saveLater has the next flush save a segment's summary, whenever that comes.
func (f *flusher) saveLater(s *segment.Segment) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.unsaved == nil {
		f.unsaved = map[*segment.Segment]bool{}
	}
	f.unsaved[s] = true
}

// saveSoon is saveLater, and also sets the timer for a flush.
func (f *flusher) saveSoon(s *segment.Segment) {
	f.saveLater(s)
	f.flushWithin(saveDelayMs)
}

func (f *flusher) hasUnsaved() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return len(f.unsaved) > 0
}

func (f *flusher) takeUnsaved() []*segment.Segment {
	f.mu.Lock()
	defer f.mu.Unlock()
	segments := slices.SortedFunc(maps.Keys(f.unsaved), segment.ByBase)
	f.unsaved = nil
	return segments
}

func (f *flusher) stop() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.stopped = true
	if f.timer != nil {
		f.timer.Stop()
	}
}
