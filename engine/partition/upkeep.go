package partition

import (
	"fmt"
	"sync"

	"topicfs/engine/segment"
	"topicfs/engine/segmentset"
)

// upkeep owns the changes to a partition's files that go on beside appends and reads:
// saving summaries, deleting segments, and swapping compacted ones in.
//
// Its invariant: a summary on disk describes only bytes that are synced, and is never
// that of an earlier segment with the same base.
type upkeep struct {
	*common
	segments   *segmentset.Set
	durability *durability
	producers  *producers

	// summarizing is held for a whole round of saveSummaries, so that an older
	// summary never overwrites a newer one.
	summarizing sync.Mutex

	// mu is held while a summary is written, or segments are taken out or renamed.
	mu sync.Mutex
	// stranded, guarded by mu, has the segments that a failed swap was to replace.
	// Their files must stay for the next Open, which finishes the swap.
	stranded []*segment.Segment
}

// flush syncs the records and saves the summaries that are out of date.
func (u *upkeep) flush() {
	var err error
	if u.summarizing.TryLock() {
		err = u.saveSummaries(u.saveUnlessGone)
		u.summarizing.Unlock()
	} else { // an earlier round is still saving, and the records must not wait for it
		err = u.durability.sync()
		u.flusher.flushWithin(saveDelayMs)
	}
	if err != nil && u.writable() == nil {
		u.dir.Report(fmt.Errorf("the background flush failed, and will be tried again: %w", err))
		u.flusher.flushWithin(saveDelayMs)
	}
}

// saveUnlessGone saves a summary, unless the partition is closed or removed. It holds mu
// for that one only, so that retention need not wait for a whole round.
func (u *upkeep) saveUnlessGone(s *segment.Segment, d segment.SummaryDraft) error {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.dir.Readable() != nil {
		return nil
	}
	return s.SaveSummary(d)
}

// saveSummaries drafts the summaries that are out of date, syncs, and then saves
// them. In that order none describes an unsynced byte. The caller holds summarizing.
func (u *upkeep) saveSummaries(save func(*segment.Segment, segment.SummaryDraft) error) error {
	segments := u.flusher.takeUnsaved()
	drafts := make([]segment.SummaryDraft, len(segments))
	for i, seg := range segments {
		drafts[i] = seg.DraftSummary()
	}
	if err := u.durability.sync(); err != nil {
		for _, seg := range segments {
			u.flusher.saveLater(seg)
		}
		return err
	}
	var failure error
	for i, seg := range segments {
		if err := save(seg, drafts[i]); err != nil {
			failure = err
			u.flusher.saveLater(seg)
		}
	}
	if failure != nil {
		u.dir.Report(fmt.Errorf("an index could not be saved; no record is at risk: %w", failure))
	}
	return nil
}

// moveStart durably moves the start up to offset, and then removes the segments below it.
func (u *upkeep) moveStart(offset int64) error {
	u.mu.Lock()
	defer u.mu.Unlock()
	if offset > u.segments.Start() && u.writable() == nil {
		u.segments.AnnounceEra()
	}
	// The state is saved even if the start stays, since the process that moved it
	// there may have died before its sync.
	offset = max(offset, u.segments.Start())
	if err := u.durability.change(func(s *state) { s.Start = max(s.Start, offset) }); err != nil {
		return err
	}
	segments := u.segments.All()
	old := segments[:segment.Covering(segments, offset)]
	if offset == u.segments.Start() && len(old) == 0 {
		return nil
	}
	u.takeOut(old, nil, offset)
	return u.segments.Retire(old)
}

// takeOut is segmentSet.replace, at a moment when no sync is using the old segments.
// The caller holds mu.
func (u *upkeep) takeOut(old []*segment.Segment, with *segment.Segment, start int64) {
	var size int64
	for _, seg := range old {
		u.producers.rememberOutcomes(seg)
		size += seg.Limit().Position
	}
	if with == nil {
		u.counts.deleted.Add(size)
	} else {
		u.counts.compacted.Add(max(0, size-with.Limit().Position))
	}
	u.durability.whileIdle(func() { u.segments.Replace(old, with, start) })
}
