package segment

import (
	"cmp"
	"context"
	"sync"
	"time"

	"topicfs/internal/sys/vfs"
)

const (
	longReadStep     = 1 << 20
	progressInterval = 2 * time.Second
)

// longRead is a read through a segment that may take long: it can be interrupted,
// and it logs how far it has come. It belongs to one goroutine.
type longRead struct {
	what      string
	seg       *Segment
	nextCheck int64
	yieldedAt int64
}

func (s *Segment) NewLongRead(what string) longRead { return longRead{what: what, seg: s} }

// Step is called for each batch, and returns an error if the read should stop.
func (r *longRead) Step(ctx context.Context, position int64) error {
	if position-r.yieldedAt >= vfs.YieldEvery && r.nextCheck > 0 {
		r.yieldedAt = position
		vfs.Yield()
	}
	if position < r.nextCheck {
		return nil
	}
	if h := r.seg.home; h.progress.isDue(h.Clock.Now(), r.nextCheck == 0) {
		h.logger.Info(r.what, "partition", h.Name, "segment", r.seg.Base, "position", position, "segment_bytes", r.seg.Limit().Position, "end", h.owner.End())
	}
	r.nextCheck = position + longReadStep
	return cmp.Or(ctx.Err(), r.seg.Usable())
}

// progressLog says when a partition's long reads should log a line. Reads that follow
// one another count as one, since many small segments take as long as a large one.
type progressLog struct {
	mu          sync.Mutex // guards the rest
	began, last time.Time  // of the current interval, and of the latest step
}

func (l *progressLog) isDue(now time.Time, isFirstStep bool) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if isFirstStep && now.Sub(l.last) > progressInterval/2 {
		l.began = now
	}
	l.last = now
	due := now.Sub(l.began) >= progressInterval
	if due {
		l.began = now
	}
	return due
}
