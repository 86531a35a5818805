package partition

import (
	"maps"
	"math"
	"slices"
	"sync"

	"topicfs/engine/segment"
	"topicfs/internal/sys/clock"
)

// saveDelayMs is how long saving a segment's summary is put off, so that several can share one sync.
const saveDelayMs = 1000

// flusher owns the timer of a partition's background flush, and the list of segments whose summaries
// that flush must save. The timer is set only when there is work, so an idle partition has none.
type flusher struct {
	clock clock.Clock
	flush func() // what the timer runs

	mu      sync.Mutex // guards the fields below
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
	// Any earlier timer keeps running. Its delay is longer, but most of that may have passed.
	f.timer = f.clock.AfterFunc(clock.Millis(ms), f.flush)
	f.delayMs = ms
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

// saveSoon has a flush save a segment's summary within saveDelayMs.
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
