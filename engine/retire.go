package engine

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"syscall"
	"time"

	"topicfs/internal/clock"
	"topicfs/internal/fault"
)

// A segment that leaves the partition is retired: its files move to names that
// any later start removes, and open files can still read it. It is freed when
// none of them holds it, or file.delete.delay.ms is over.

// startMove is a move of the start offset whose delay is not over.
type startMove struct {
	offset int64
	at     time.Time
}

// DeleteBefore durably moves the start offset up to offset, and removes the
// segments that this leaves without records.
func (p *Partition) DeleteBefore(offset int64) error {
	if end := p.End(); offset > end {
		return fault.New(syscall.ERANGE, "offset %d is past the end, which is @%d", offset, end)
	}
	return p.deleteBefore(offset)
}

func (p *Partition) deleteBefore(offset int64) error {
	if err := p.rollIfAllBefore(offset); err != nil {
		return err
	}
	if err := p.moveStart(offset); err != nil {
		return err
	}
	return p.store.change(func() error { return p.store.saveStartOf(p) })
}

func (p *Partition) rollIfAllBefore(offset int64) error {
	p.appending.Lock()
	defer p.appending.Unlock()
	if err := p.writable(); err != nil || offset < p.logEnd.Load() || p.active().base >= offset {
		return err
	}
	return p.store.reserve.spend(func() error { return p.roll(offset) })
}

func (p *Partition) moveStart(offset int64) error {
	p.saving.Lock()
	defer p.saving.Unlock()
	// Even a start that stays is saved: its writer may have died before the sync.
	offset = max(offset, p.Start())
	if err := p.changeState(func(s *state) { s.Start = max(s.Start, offset) }); err != nil {
		return err
	}
	old := p.segments()[:holding(p.segments(), offset)]
	if offset == p.Start() && len(old) == 0 {
		return nil
	}
	p.replaceSegments(old, nil, offset)
	return p.retire(old)
}

// replaceSegments takes a run of sealed segments out of the list, puts with in
// their place if it is not nil, and sets the start. The caller holds saving.
func (p *Partition) replaceSegments(old []*segment, with *segment, start int64) {
	for _, seg := range old {
		seg.settleOutcomes()
	}
	p.syncing.Lock()
	defer p.syncing.Unlock()
	p.listing.Lock()
	defer p.listing.Unlock()
	for h := range p.holds {
		h.adopt() // so that none misses a segment that it had yet to hear of
		h.noteRetired(old)
	}
	now, segments := p.store.clock.Now(), p.segments()
	// The start moves first, so that whoever misses a segment can see why.
	if start > p.Start() {
		p.start.Store(start)
		p.startMoves = append(p.startMoves, startMove{start, now})
	}
	if len(old) > 0 {
		i := holding(segments, old[0].base)
		var added []*segment
		if with != nil {
			added = append(added, with)
		}
		p.list.Store(&segmentList{segments: slices.Concat(segments[:i], added, segments[i+len(old):])})
	}
	for _, seg := range old {
		seg.retired.Store(true)
		seg.replaced, seg.idleSince = with != nil, now
	}
	p.revision.Add(1)
}

// settleOutcomes looks up how the segment's transactions end, while the markers
// are still there to tell. Readers meet any error again.
func (s *segment) settleOutcomes() {
	s.mu.Lock()
	var open map[int64]openTransaction
	if s.sum.Transactions != nil {
		open = maps.Clone(s.sum.Transactions.Open)
	}
	s.mu.Unlock()
	for producer, txn := range open {
		_, _ = s.outcomeAt(producer, txn.First)
	}
}

// retire frees the names of segments that have left the list, oldest first.
func (p *Partition) retire(old []*segment) error {
	var failure error
	for _, seg := range old {
		p.listing.Lock()
		held := seg.holders > 0
		p.listing.Unlock()
		err := seg.removeFiles(summarySuffix, snapshotSuffix, txnIndexSuffix)
		if !held {
			failure = errors.Join(failure, err, seg.free())
			continue
		}
		alias := p.aliases.Add(1)
		failure = errors.Join(failure, err, seg.rename(fileName(seg.base, alias, logSuffix), alias))
		p.listing.Lock()
		p.retired[seg] = true
		p.listing.Unlock()
	}
	p.reap()
	return failure
}

func (p *Partition) isPinned(s *segment) bool {
	for h := range p.holds {
		if h.pinned && h.has(s) || h.needed == s && s.replaced && p.expiredBefore.Load() < s.limit().Offset {
			return true
		}
	}
	return false
}

func (p *Partition) reapIfAny() {
	if p.anyRetired.Load() {
		p.reap()
	}
}

// reap frees what is no longer held or whose delay is over, and sets a timer for the rest.
func (p *Partition) reap() { p.free(p.takeExpired) }

// freeUnheld frees segments whose last holder has gone. One that retire has yet to
// put among the retired is left to the reap that follows there.
func (p *Partition) freeUnheld(segments []*segment) {
	if len(segments) == 0 {
		return
	}
	p.free(func() []*segment {
		p.listing.Lock()
		defer p.listing.Unlock()
		segments = slices.DeleteFunc(segments, func(seg *segment) bool { return !p.retired[seg] })
		p.forget(segments)
		return segments
	})
}

func (p *Partition) free(take func() []*segment) {
	p.reaping.Lock()
	defer p.reaping.Unlock()
	if p.readable() != nil {
		return
	}
	for _, seg := range take() {
		if err := seg.free(); err != nil {
			p.report(fmt.Errorf("a deleted segment stays on the disk until the next mount: %w", err))
		}
	}
}

// forget takes segments from among the retired. The caller holds listing.
func (p *Partition) forget(segments []*segment) {
	for _, seg := range segments {
		delete(p.retired, seg)
		seg.freed.Store(true)
		p.expiries.Add(1)
	}
	p.anyRetired.Store(len(p.retired) > 0)
}

func (p *Partition) takeExpired() (expired []*segment) {
	p.listing.Lock()
	defer p.listing.Unlock()
	now, delay := p.store.clock.Now(), clock.Millis(p.settings().FileDeleteDelayMs)
	soonest, waiting := delay, false
	over := func(since time.Time) bool {
		left := delay - max(0, now.Sub(since))
		if left > 0 {
			soonest, waiting = min(soonest, left), true
		}
		return left <= 0
	}
	for len(p.startMoves) > 0 && (len(p.holds) == 0 || over(p.startMoves[0].at)) {
		p.expiredBefore.Store(max(p.expiredBefore.Load(), p.startMoves[0].offset))
		p.startMoves = p.startMoves[1:]
		p.expiries.Add(1)
	}
	for seg := range p.retired {
		// The last two checks go through every hold, so they come only once the delay is over.
		if seg.holders == 0 || over(seg.idleSince) && over(p.idleSince(seg)) && !p.isPinned(seg) {
			expired = append(expired, seg)
		}
	}
	slices.SortFunc(expired, byBase)
	p.forget(expired)
	if p.reaper != nil {
		p.reaper.Stop()
	}
	if waiting { // what is pinned waits for no timer
		p.reaper = p.store.clock.AfterFunc(soonest, p.reap)
	}
	return expired
}

// idleSince counts a replaced segment as in use while a reader is on its way to it.
func (p *Partition) idleSince(s *segment) time.Time {
	for h := range p.holds {
		if h.readBase <= s.base && h.has(s) {
			h.keepAlive(s)
		}
	}
	return s.idleSince
}

func (p *Partition) freeRetired() {
	p.reaping.Lock()
	defer p.reaping.Unlock()
	p.listing.Lock()
	retired := slices.SortedFunc(maps.Keys(p.retired), byBase)
	if clear(p.retired); p.reaper != nil {
		p.reaper.Stop()
	}
	p.listing.Unlock()
	for _, seg := range retired {
		_ = seg.free() // the next start removes what is left
	}
}

func (s *segment) free() error {
	s.freed.Store(true)
	s.busy.wait() // a survey notices, and stops
	defer s.busy.leave()
	s.release()
	return errors.Join(s.removeDerived(), removeIfPresent(s.p.fs, s.logPath()))
}

func (s *segment) removeFiles(suffixes ...string) error {
	var failure error
	for _, suffix := range suffixes {
		failure = errors.Join(failure, removeIfPresent(s.p.fs, s.path(suffix)))
	}
	return failure
}

// rename moves the log to logName and the indexes to their names under alias,
// without disturbing readers.
func (s *segment) rename(logName string, alias int64) error {
	s.busy.wait()
	defer s.busy.leave()
	fsys, open := s.p.fs, s.indexes(nil)
	s.naming.Lock()
	defer s.naming.Unlock()
	old := s.name.Load()
	if err := fsys.Rename(s.p.path(old.log), s.p.path(logName)); err != nil {
		return err
	}
	s.name.Store(&segmentNames{logName, alias})
	if alias == old.alias {
		return nil
	}
	var failure error
	for _, file := range new(summary).derivedFiles() {
		from, to := s.p.path(fileName(s.base, old.alias, file.suffix)), s.path(file.suffix)
		move := func() error { return fsys.Rename(from, to) }
		for _, x := range open {
			if x.Path() == from {
				move = func() error { return x.Move(to) }
			}
		}
		if err := move(); !errors.Is(err, fs.ErrNotExist) {
			failure = errors.Join(failure, err)
		}
	}
	return failure
}
