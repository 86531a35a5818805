package partition

import (
	"fmt"
	"sync"

	"topicfs/engine/segment"
	"topicfs/engine/segmentset"
)

// upkeep owns the changes to a partition's files that go on beside appends and reads: saving summaries,
// deleting segments, and swapping rewritten ones in. A summary on the disk describes only bytes that are
// synced, and is never that of an earlier segment with the same base offset.
type upkeep struct {
	*common
	segments   *segmentset.Set
	durability *durability
	producers  *producers

	// summarizing is held for a whole call of saveSummaries, so that an older summary never overwrites a newer one.
	summarizing sync.Mutex

	// mu is held while a summary is written, or segments are removed or renamed. It guards the field below.
	mu sync.Mutex
	// leftByFailedSwap has the segments that a rewritten one was to replace when a disk error stopped that.
	// Their files must stay for the next load, which finishes the swap.
	leftByFailedSwap []*segment.Segment
}

// flush syncs the records and saves the summaries that are out of date.
func (u *upkeep) flush() {
	var err error
	if u.summarizing.TryLock() {
		err = u.saveSummaries(u.saveUnlessShut)
		u.summarizing.Unlock()
	} else { // An earlier flush is still saving summaries, and the sync of the records must not wait for it.
		err = u.durability.sync()
		u.flusher.flushWithin(saveDelayMs)
	}
	if err != nil && u.Writable() == nil {
		u.dir.Report(fmt.Errorf("the background flush failed, and will be tried again: %w", err))
		u.flusher.flushWithin(saveDelayMs)
	}
}

// saveUnlessShut saves a summary, unless the partition is closed or removed. It holds mu for that one
// summary only, so that retention need not wait for all of them.
func (u *upkeep) saveUnlessShut(seg *segment.Segment, draft segment.SummaryDraft) error {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.dir.Readable() != nil {
		return nil
	}
	return seg.SaveSummary(draft)
}

// saveSummaries drafts the summaries that are out of date, syncs the records, and then saves the drafts.
// In that order, no saved summary describes an unsynced byte. The caller holds summarizing.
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
	if offset > u.segments.Start() && u.Writable() == nil {
		u.segments.AnnounceEra()
	}
	// The state is saved even if the start stays where it is, since the process that moved it there may
	// have died before its sync.
	offset = max(offset, u.segments.Start())
	if err := u.durability.change(func(s *state) { s.Start = max(s.Start, offset) }); err != nil {
		return err
	}
	segments := u.segments.All()
	old := segments[:segment.Covering(segments, offset)]
	if offset == u.segments.Start() && len(old) == 0 {
		return nil
	}
	u.counts.deleted.Add(sizeOf(old))
	u.replace(old, nil, segmentset.Deleted, offset)
	return u.segments.Retire(old)
}

// replace takes old out of the list of segments, puts with in their place unless it is nil, and moves the
// start up to start. It waits for any sync under way, which may be using the old files. The caller holds mu.
func (u *upkeep) replace(old []*segment.Segment, with *segment.Segment, cause segmentset.Cause, start int64) {
	for _, seg := range old {
		u.producers.rememberOutcomes(seg)
	}
	u.durability.whileIdle(func() { u.segments.Replace(old, with, cause, start) })
}
