package engine

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"sync"
	"syscall"

	"topicfs/internal/clock"
)

const (
	// checkpointBytes is how far the active segment grows between summaries, and
	// so how much synced data a recovery may read again.
	checkpointBytes = 1 << 20
	saveDelayMs     = 1000
)

// flusher is a partition's pending background work. An idle partition has no timer.
type flusher struct {
	mu      sync.Mutex
	timer   clock.Timer
	delayMs int64
	stopped bool
	unsaved map[*segment]bool // segments whose summaries are out of date
}

func (f *flusher) noteUnsaved(s *segment) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.unsaved == nil {
		f.unsaved = map[*segment]bool{}
	}
	f.unsaved[s] = true
}

func (f *flusher) hasUnsaved() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return len(f.unsaved) > 0
}

func (f *flusher) takeUnsaved() []*segment {
	f.mu.Lock()
	defer f.mu.Unlock()
	segments := slices.SortedFunc(maps.Keys(f.unsaved), byBase)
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

// flushWithin makes sure that a flush starts within the given time.
func (p *Partition) flushWithin(ms int64) {
	f := &p.flusher
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.stopped || ms == math.MaxInt64 || f.timer != nil && f.delayMs <= ms {
		return
	}
	// An earlier timer stays, since it may be due sooner than this one.
	f.timer, f.delayMs = p.store.clock.AfterFunc(clock.Millis(ms), p.flush), ms
}

func (p *Partition) saveSoon(s *segment) {
	p.flusher.noteUnsaved(s)
	p.flushWithin(saveDelayMs)
}

func (p *Partition) settingsChanged() {
	p.reap()
	if p.syncedEnd.Load() < p.logEnd.Load() {
		p.flushWithin(p.settings().FlushMs)
	}
}

func (p *Partition) flush() {
	p.store.flushes.wait()
	defer p.store.flushes.leave()
	p.flusher.mu.Lock()
	p.flusher.timer = nil
	p.flusher.mu.Unlock()
	if p.loading.wait(); !p.loaded.Load() {
		p.loading.leave()
		return
	}
	p.loading.leave()

	if p.writable() != nil {
		return
	}
	var err error
	if p.checkpointing.TryLock() {
		err = p.checkpoint(p.saveUnlessGone)
		p.checkpointing.Unlock()
	} else { // records must not wait for a backlog of summaries
		err = p.Sync()
		p.flushWithin(saveDelayMs)
	}
	if err != nil && p.writable() == nil {
		p.report(fmt.Errorf("the background flush failed, and will be tried again: %w", err))
		p.flushWithin(saveDelayMs)
	}
}

// saveUnlessGone holds saving for one segment only, so that retention can come between.
func (p *Partition) saveUnlessGone(s *segment, c capture) error {
	p.saving.Lock()
	defer p.saving.Unlock()
	if p.gone.Load() != nil {
		return nil
	}
	return s.save(c)
}

// checkpoint syncs, and saves the summaries that are out of date. They are
// taken first, so that none describes a byte that is not on the disk. The
// caller holds checkpointing.
func (p *Partition) checkpoint(save func(*segment, capture) error) error {
	segments := p.flusher.takeUnsaved()
	captures := make([]capture, len(segments))
	for i, seg := range segments {
		captures[i] = seg.capture()
	}
	if err := p.Sync(); err != nil {
		for _, seg := range segments {
			p.flusher.noteUnsaved(seg)
		}
		return err
	}
	var failure error
	for i, seg := range segments {
		if err := save(seg, captures[i]); err != nil {
			failure = err
			p.flusher.noteUnsaved(seg)
		}
	}
	if failure != nil {
		p.report(fmt.Errorf("an index could not be saved; no record is at risk: %w", failure))
	}
	return nil
}

// Sync puts every record appended so far on the disk. Appends go on meanwhile.
// Once it has failed, the partition refuses writes until it is opened again.
func (p *Partition) Sync() error {
	p.syncing.Lock()
	defer p.syncing.Unlock()
	if p.store.readOnly {
		return nil
	}
	if err := p.writable(); err != nil {
		return err
	}
	before := p.state.Synced
	if err := p.syncSegments(); err != nil {
		return err
	}
	if p.state.Synced != before {
		if p.flusher.hasUnsaved() {
			p.flushWithin(saveDelayMs)
		}
		// A lost update only makes recovery check more, so it is not worth a second sync.
		if err := p.writeState(p.state, false); err != nil {
			p.report(fmt.Errorf("the recovery point could not be saved; no record is at risk: %w", err))
		}
	}
	return nil
}

func (p *Partition) syncSegments() error {
	end := p.logEnd.Load()
	segments := p.segments()
	if end > p.state.Synced {
		// The segment that ends at the recovery point may since have had a failed write cut off.
		for _, seg := range segments[holding(segments, p.state.Synced-1):] {
			if err := seg.syncLog(); err != nil {
				return err
			}
		}
	}
	if last := segments[len(segments)-1]; last.base != p.syncedBase {
		if err := p.syncDir(); err != nil {
			return err
		}
		p.syncedBase = last.base
	}
	p.stateIsDurable = p.stateIsDurable && p.state.Synced == end
	p.state.Synced, p.state.LastStamp = end, p.lastStamp.Load()
	p.syncedEnd.Store(end)
	return nil
}

func (p *Partition) syncDir() error {
	err := p.fs.SyncDir(p.dir)
	if err != nil && !errors.Is(err, syscall.EMFILE) {
		return p.fail(fmt.Errorf("a sync failed: %w", err))
	}
	return err
}

func (s *segment) syncLog() error {
	f, err := s.acquire()
	if err != nil {
		return err
	}
	defer s.file.Release()
	if err := f.Sync(); err != nil {
		return s.p.fail(fmt.Errorf("a sync failed: %w", err))
	}
	return nil
}
