package engine

import (
	"context"
	"encoding/json"
	"errors"
	"strings"
	"time"

	"topicfs/internal/data/datadir"
	"topicfs/internal/sys/fault"
	"topicfs/internal/sys/handover"
)

// An era is the time between two changes that take records out of a partition. Each segment
// knows the eras in which it came and went, so one number says which segments a reader has.
// With Options.Stash, this file keeps those facts and the retired segments for the next
// process, which can then give the readers the same bytes.
//
// A change is announced in the stash before it is made on the disk. So whatever the next
// process finds half done belongs to the era that was announced last.

// eras is the part of a segment set that counts them. The set's mu guards it.
type eras struct {
	current   int64
	announced int64 // current, or the one after it
	first     int64 // earlier ones were those of a removed partition with the same name
}

// savedEras is what the stash has under handover.Eras.
type savedEras struct {
	Announced, First int64
	ExpiredBefore    int64
	StartMoves       [][2]int64 // an offset, and a time in nanoseconds
}

// savedRetired is what the stash has under handover.Retired.
type savedRetired struct {
	Summary            summary
	End                place
	AddedIn, RemovedIn int64
	Compacted          bool
	Since, Modified    time.Time
	Outcomes           map[int64]outcome
}

func (h *home) key(kind handover.Kind, id int64) handover.Key {
	return handover.Key{Kind: kind, Name: h.name, ID: uint64(id)}
}

func (r *resources) putJSON(key handover.Key, value any) {
	if r.stash != nil {
		data, _ := json.Marshal(value) // these types cannot fail
		r.stash.Apply(handover.PutBytes(key, data))
	}
}

func (r *resources) getJSON(key handover.Key, value any) bool {
	data := r.stash.Get(key)
	return data != nil && json.Unmarshal(data, value) == nil
}

// saveEras is called with mu held.
func (set *segmentSet) saveEras() {
	saved := savedEras{Announced: set.eras.announced, First: set.eras.first, ExpiredBefore: set.expiredBefore.Load()}
	for _, move := range set.startMoves {
		saved.StartMoves = append(saved.StartMoves, [2]int64{move.offset, move.at.UnixNano()})
	}
	set.putJSON(set.key(handover.Eras, 0), saved)
}

// announceEra must come before a deletion or a swap is committed on the disk.
func (set *segmentSet) announceEra() {
	set.mu.Lock()
	defer set.mu.Unlock()
	set.eras.announced = set.eras.current + 1
	set.saveEras()
}

// noteRewritten notes that compaction has put seg into the current era. The era of the segment
// that had its base stays beside that, since a crash may leave both on the disk.
func (set *segmentSet) noteRewritten(seg *segment) {
	seg.addedIn = set.eras.current
	if latest, _ := set.rewrittenIn(seg.base); latest != seg.addedIn {
		set.putJSON(set.key(handover.Rewritten, seg.base), [2]int64{seg.addedIn, latest})
	}
}

// rewrittenIn returns the last two eras in which compaction made a segment at base, or zeros.
func (set *segmentSet) rewrittenIn(base int64) (latest, before int64) {
	var saved [2]int64
	set.getJSON(set.key(handover.Rewritten, base), &saved)
	return saved[0], saved[1]
}

// forgetRewritten drops the note of a segment that has left, unless it is about a later one by now.
func (set *segmentSet) forgetRewritten(seg *segment) {
	if latest, _ := set.rewrittenIn(seg.base); latest != 0 && latest == seg.addedIn {
		set.stash.Apply(handover.Delete(set.key(handover.Rewritten, seg.base)))
	}
}

// saveRetired describes a segment whose files are about to be renamed to alias.
func (set *segmentSet) saveRetired(seg *segment, alias int64) {
	if set.stash == nil {
		return
	}
	draft := seg.draftSummary()
	seg.flushIndexes() // the files must hold all that the summary counts
	set.mu.Lock()
	defer set.mu.Unlock()
	seg.mu.Lock()
	defer seg.mu.Unlock()
	r := seg.retirement
	set.putJSON(set.key(handover.Retired, alias), savedRetired{draft.summary, seg.end, seg.addedIn, r.removedIn, r.compacted, r.idleSince, seg.modified, seg.outcomes})
}

// whileRemoving runs remove, after which no saved view or stream fits a partition of this name.
func (set *segmentSet) whileRemoving(remove func() error) error {
	change := func(to func(eras) eras) (before eras) {
		set.mu.Lock()
		defer set.mu.Unlock()
		before, set.eras = set.eras, to(set.eras)
		set.saveEras()
		return before
	}
	before := change(func(e eras) eras { return eras{e.current, e.current + 1, e.current + 1} })
	if err := remove(); err != nil {
		change(func(eras) eras { return before })
		return err
	}
	set.stash.Apply(handover.Delete(set.key(handover.Failure, 0)))
	for _, seg := range set.all() {
		set.forgetRewritten(seg)
	}
	return nil
}

// The rest runs while the partition loads.

// loadEras takes over what an earlier process left, before any file is removed.
func (set *segmentSet) loadEras() {
	var saved savedEras
	if !set.getJSON(set.key(handover.Eras, 0), &saved) {
		return
	}
	set.eras, set.startMoves = eras{saved.Announced, saved.Announced, saved.First}, nil
	if saved.Announced == saved.First { // the rest is about the removed partition
		return
	}
	set.expiredBefore.Store(saved.ExpiredBefore)
	for _, move := range saved.StartMoves {
		set.startMoves = append(set.startMoves, startMove{move[0], time.Unix(0, move[1])})
	}
	clear(set.retired)
	for _, key := range set.retiredKeys[set.name] {
		if seg := set.loadRetired(key); seg != nil {
			set.retired[seg] = true
		} else {
			set.stash.Apply(handover.Delete(key))
		}
	}
}

func (set *segmentSet) loadRetired(key handover.Key) *segment {
	var saved savedRetired
	if !set.getJSON(key, &saved) {
		return nil
	}
	alias := int64(key.ID)
	set.lastAlias.Store(max(set.lastAlias.Load(), alias))
	seg := newSegment(set.home, saved.Summary.Base)
	seg.name.Store(&segmentNames{datadir.FileName(seg.base, alias, datadir.LogSuffix), alias})
	if seg.stat() != nil { // it was never renamed, or has been freed
		return nil
	}
	seg.sum, seg.end, seg.modified, seg.outcomes, seg.addedIn = saved.Summary, saved.End, saved.Modified, saved.Outcomes, saved.AddedIn
	if saved.Compacted { // its delay runs from its last read, which is not saved
		saved.Since = set.clock.Now()
	}
	seg.markRetired(saved.RemovedIn, saved.Compacted, saved.Since)
	return seg
}

// dismiss takes away a segment that a deletion or a swap has left behind, and that ends at offset
// end. If the process that began that change had readers, they may still need it.
func (set *segmentSet) dismiss(seg *segment, end int64, compacted bool) error {
	seg.end.Offset = end
	if !set.stash.Resuming() || !set.needsNoLaterMarker(seg) {
		return errors.Join(seg.removeFiles(datadir.ProducerStateSuffix, datadir.TxnIndexSuffix), seg.free())
	}
	latest, before := set.rewrittenIn(seg.base)
	if seg.addedIn = latest; latest == set.eras.current {
		seg.addedIn = before
	}
	seg.markRetired(set.eras.current, compacted, set.clock.Now())
	return set.retire([]*segment{seg})
}

// needsNoLaterMarker reports whether seg ends all its transactions itself. Any other marker
// may be gone by now, and without it aborted records could show.
func (set *segmentSet) needsNoLaterMarker(seg *segment) bool {
	if !set.sparse.Load() {
		return true
	}
	_, err := seg.describe(context.Background())
	return err == nil && len(seg.leftOpen()) == 0
}

// isRetiredFile reports whether name is one of the files that are kept for readers.
func (set *segmentSet) isRetiredFile(name string) bool {
	set.mu.Lock()
	defer set.mu.Unlock()
	for seg := range set.retired {
		if strings.HasPrefix(name, strings.TrimSuffix(seg.name.Load().log, datadir.LogSuffix+datadir.DeletedSuffix)+".") {
			return true
		}
	}
	return false
}

// finishLoading completes loadEras, once the segments and the start are known.
func (set *segmentSet) finishLoading() {
	if cause := set.stash.Get(set.key(handover.Failure, 0)); cause != nil {
		set.failed.Store(new(fault.Of(ErrFailed, "%s", cause)))
	}
	if set.eras.current == set.eras.first {
		return
	}
	for _, seg := range set.all() {
		seg.addedIn, _ = set.rewrittenIn(seg.base)
	}
	set.mu.Lock()
	// The start may have moved on the disk alone. If not, this repeats a move, and has no effect.
	set.startMoves = append(set.startMoves, startMove{set.bounds.start.Load(), set.clock.Now()})
	set.mu.Unlock()
	set.reap()
}
