package segment

import (
	"context"
	"sync"
	"time"

	"topicfs/internal/sys/vfs"
)

const (
	// longReadStep is how many bytes a long read covers between two checks of whether it should stop.
	longReadStep     = 1 << 20
	progressInterval = 2 * time.Second
)

// LongRead makes a pass over a whole segment well behaved: it can be interrupted, it yields the processor
// to requests, and it logs its progress. It belongs to one goroutine.
type LongRead struct {
	what      string
	seg       *Segment
	nextCheck int64
	yieldedAt int64
}

// NewLongRead starts a pass over the segment. what is the message of its progress lines, such as "indexing".
func (s *Segment) NewLongRead(what string) LongRead { return LongRead{what: what, seg: s} }

// Step must be called with the position of each batch. It returns an error if ctx has ended, or the segment is gone.
func (r *LongRead) Step(ctx context.Context, position int64) error {
	isFirst := r.nextCheck == 0
	if position-r.yieldedAt >= vfs.YieldEvery && !isFirst {
		r.yieldedAt = position
		vfs.Yield()
	}
	if position < r.nextCheck {
		return nil
	}
	r.nextCheck = position + longReadStep
	dir := r.seg.dir
	if dir.progress.isDue(dir.Clock.Now(), isFirst) {
		dir.logger.Info(r.what, "partition", dir.Name, "segment", r.seg.Base, "position", position,
			"segment_bytes", r.seg.Limit().Position, "end", dir.owner.End())
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	return r.seg.Usable()
}

// progressLog decides when a partition's long reads log a line of progress. Reads that follow one another
// closely count as one, since many small segments take as long as a large one.
type progressLog struct {
	mu                      sync.Mutex
	intervalBegan, lastStep time.Time
}

func (l *progressLog) isDue(now time.Time, isFirstStep bool) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if isFirstStep && now.Sub(l.lastStep) > progressInterval/2 {
		l.intervalBegan = now
	}
	l.lastStep = now
	due := now.Sub(l.intervalBegan) >= progressInterval
	if due {
		l.intervalBegan = now
	}
	return due
}
