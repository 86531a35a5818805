package segmentset

import (
	"context"
	"errors"
	"io"
	"slices"
	"sync/atomic"
	"time"

	"topicfs/engine/segment"
	"topicfs/internal/data/record"
)

// Hold is a reader's claim on the segments that cover a range of offsets. While it is open, those that the
// cleaner removes stay readable for file.delete.delay.ms.
//
// Take, TakeAll or Restore opens it first. Readers of the same file can share it: each further one calls
// Reopen, and each calls Close.
type Hold struct {
	// Pinned keeps the segments for as long as the hold is open, even past the delay. It is set before the hold is taken.
	Pinned bool
	// OneSegment limits the hold to the segment in which it starts. It is set before the hold is taken.
	OneSegment bool
	// Verbatim means that the reader gives out the stored batches, so it keeps a segment that packing replaces.
	// Any other hold moves on to the packed one. It is set before the hold is taken.
	Verbatim bool

	set  *Set
	from int64
	// Only a hold with a single reader changes these two. That reader sets them under set.mu, and reads them without it.
	to          int64
	midRecordIn *segment.Segment

	// era says which version of the list the segments come from. It is set under set.mu, and read without it.
	era atomic.Int64

	// set.mu guards the fields below.
	segments []*segment.Segment
	// packings is what the set's count of packings was when segments was last brought up to date with them.
	packings int64
	// retired has those of the segments that have left the list, in order. Each counts this hold among its holders.
	retired []*segment.Segment
	// readBase is the base of the segment that was read last, and readAt is when. They are kept up to date
	// only while the set has retired segments.
	readBase int64
	readAt   time.Time
}

// Take opens the hold on the offsets [from, to), and returns the directory's revision at that moment.
func (h *Hold) Take(set *Set, from, to int64) (revision int64, err error) {
	set.mu.Lock()
	defer set.mu.Unlock()
	if err := set.CheckRange(from, to); err != nil {
		return 0, err
	}
	h.open(set, from, to)
	return set.Dir.Revision(), nil
}

// TakeAll is like Take, for the whole partition and all that is appended later. Unlike a Take at Start, it
// cannot fail because retention has just moved the start.
func (h *Hold) TakeAll(set *Set) (revision int64, err error) {
	set.mu.Lock()
	defer set.mu.Unlock()
	if err := set.Dir.Readable(); err != nil {
		return 0, err
	}
	h.open(set, set.Start(), record.NoEnd)
	return set.Dir.Revision(), nil
}

func (h *Hold) open(set *Set, from, to int64) {
	h.set, h.from, h.to = set, from, to
	h.startAt(from)
	set.holds[h]++
}

// startAt gives the hold the segments that are in the list now, from the one that covers offset on. The caller holds set.mu.
func (h *Hold) startAt(offset int64) {
	all := h.set.All()
	first, last := segment.Covering(all, offset), segment.Covering(all, max(offset, h.to-1))
	if h.OneSegment {
		last = first
	}
	h.segments = slices.Clip(all[first : last+1])
	h.packings = h.set.Packings()
	h.era.Store(h.set.eras.current)
}

// Reopen opens the hold once more. It fails with segment.ErrGone if the cleaner has removed or replaced any
// of its records while it was closed.
func (h *Hold) Reopen() error {
	set := h.set
	set.mu.Lock()
	defer set.mu.Unlock()
	if set.holds[h] == 0 && h.Era() != set.eras.current {
		h.followPackings()
		if h.from < set.Start() || slices.ContainsFunc(h.segments, (*segment.Segment).IsRetired) {
			return segment.ErrGone
		}
		h.era.Store(set.eras.current) // Its segments are all in the current list, and any later ones will come from there.
	}
	set.holds[h]++
	return nil
}

// Close undoes one opening of the hold. The last one frees any retired segments that no other hold has.
func (h *Hold) Close() {
	set := h.set
	var unheld []*segment.Segment
	set.mu.Lock()
	set.holds[h]--
	if set.holds[h] <= 0 {
		delete(set.holds, h)
		unheld = h.letGoBefore(record.NoEnd)
	}
	mayHaveKeptExpired := h.Pinned || h.midRecordIn != nil
	set.mu.Unlock()
	set.freeUnheld(unheld)
	if mayHaveKeptExpired && set.anyRetired.Load() {
		set.Reap()
	}
}

// Set returns the set that the hold was taken on.
func (h *Hold) Set() *Set { return h.set }

// From returns the offset at which the hold's range starts.
func (h *Hold) From() int64 { return h.from }

// To returns the offset at which the hold's range ends. It must not be called at the same time as EndAt.
func (h *Hold) To() int64 { return h.to }

// Era returns the number that Restore needs in order to find the same segments in a later process.
func (h *Hold) Era() int64 { return h.era.Load() }

// EndAt moves the end of the hold's range to an offset. The hold keeps the segments that it has already.
func (h *Hold) EndAt(offset int64) {
	h.set.mu.Lock()
	defer h.set.mu.Unlock()
	h.to = offset
	h.catchUp()
}

// Current returns the hold's segments, including any that have been started in its range since it was taken.
func (h *Hold) Current() []*segment.Segment {
	h.set.mu.Lock()
	defer h.set.mu.Unlock()
	h.catchUp()
	return h.segments
}

// HasRetired reports whether the cleaner has removed or replaced any of the hold's segments.
func (h *Hold) HasRetired() bool {
	return slices.ContainsFunc(h.Current(), (*segment.Segment).IsRetired)
}

func (h *Hold) has(s *segment.Segment) bool {
	return h.segments[segment.Covering(h.segments, s.Base)] == s
}

// catchUp adds the segments that have been started in the hold's range since the last call. The caller holds set.mu.
func (h *Hold) catchUp() {
	h.followPackings()
	all := h.set.All()
	last := h.segments[len(h.segments)-1]
	if last == all[len(all)-1] || h.OneSegment {
		return
	}
	for _, seg := range all[segment.Covering(all, last.Base):] {
		if seg.Base >= h.to {
			break
		}
		if seg.Base > last.Base {
			h.segments = append(h.segments, seg)
		}
	}
}

// AdvanceTo lets go of the segments before offset, and returns the one that covers it. If compaction has
// replaced that one and it has been freed, the hold moves on to the segments that are in the list now.
func (h *Hold) AdvanceTo(offset int64) *segment.Segment {
	h.set.mu.Lock()
	h.catchUp()
	h.segments = h.segments[segment.Covering(h.segments, offset):]
	unheld := h.letGoBefore(h.segments[0].Base)
	if h.segments[0].IsFreed() && offset >= h.set.Start() {
		unheld = append(unheld, h.letGoBefore(record.NoEnd)...)
		h.startAt(offset)
	}
	first := h.segments[0]
	h.set.mu.Unlock()
	h.set.freeUnheld(unheld)
	return first
}

// ForgetFreedBefore lets go of the freed segments that end by an offset, or a file that stays open would keep
// every segment there has ever been. The first of each run stays, and fails any read in the whole run.
func (h *Hold) ForgetFreedBefore(offset int64) {
	h.set.mu.Lock()
	defer h.set.mu.Unlock()
	h.followPackings()
	var kept []*segment.Segment // Readers may be using the old slice.
	followsFreed := false
	for i, seg := range h.segments {
		isFreed := seg.IsFreed() && i+1 < len(h.segments) && h.segments[i+1].Base <= offset
		if !isFreed || !followsFreed {
			kept = append(kept, seg)
		}
		followsFreed = isFreed
	}
	h.segments = kept
	h.retired = slices.DeleteFunc(h.retired, (*segment.Segment).IsFreed)
}

// noteRetired is told of segments that are leaving the list, and keeps those that the hold has from being
// freed. The caller holds set.mu.
func (h *Hold) noteRetired(segments []*segment.Segment) {
	for _, seg := range segments {
		if h.has(seg) {
			h.set.lifetimeOf(seg).holders++
			i, _ := slices.BinarySearchFunc(h.retired, seg, segment.ByBase)
			h.retired = slices.Insert(h.retired, i, seg)
		}
	}
}

// letGoBefore gives up the hold's retired segments that start below offset, and returns those that no other
// hold has. The caller holds set.mu, and frees them after it has let go of that.
func (h *Hold) letGoBefore(offset int64) (unheld []*segment.Segment) {
	for len(h.retired) > 0 && h.retired[0].Base < offset {
		life := h.set.lifetimeOf(h.retired[0])
		life.holders--
		if life.holders == 0 {
			unheld = append(unheld, h.retired[0])
		}
		h.retired = h.retired[1:]
	}
	return unheld
}

// KeepThroughCompaction says that the reader is in the middle of a record in s, or of none if s is nil. Such
// a reader cannot move to a compacted segment, so s is kept even past the delay if compaction replaces it.
// It reports false if s has been freed already.
func (h *Hold) KeepThroughCompaction(s *segment.Segment) bool {
	if old := h.midRecordIn; s != old {
		h.set.mu.Lock()
		h.midRecordIn = s
		h.set.mu.Unlock()
		if old != nil && old.IsRetired() {
			h.set.Reap()
		}
	}
	return s == nil || !h.Follow(s).IsFreed()
}

// NoteRead must be called before each read of s, and fails if s is gone. It shows that the reader is not
// idle, which restarts the delay of the segments that compaction has replaced and that it has yet to finish.
func (h *Hold) NoteRead(s *segment.Segment) error {
	set := h.set
	if !set.anyRetired.Load() {
		return s.Usable()
	}
	set.mu.Lock()
	defer set.mu.Unlock()
	if s.Base > h.readBase {
		// Several readers may share the hold, and the previous read may be that of a slower one. Before it is
		// forgotten, it restarts the delay of the segments that lay ahead of it.
		for _, seg := range h.retired[segment.Covering(h.retired, h.readBase):] {
			if seg.Base >= h.readBase {
				h.keepAlive(seg)
			}
		}
	}
	h.readBase, h.readAt = s.Base, set.Dir.Clock.Now()
	if life := set.lifetimeOf(s); life.cause == Compacted {
		life.idleSince = h.readAt
	}
	return s.Usable()
}

// keepAlive makes the delay of s count from the hold's last read, if compaction has replaced s. The caller holds set.mu.
func (h *Hold) keepAlive(s *segment.Segment) {
	if life := h.set.lifetimeOf(s); life.cause == Compacted && h.readAt.After(life.idleSince) {
		life.idleSince = h.readAt
	}
}

// Walk visits the hold's records with offsets in [from, to), until visit returns false. It returns the offset
// to go on from, even with an error. The caller lends it a walker, so that many calls can share one's buffers.
func (h *Hold) Walk(ctx context.Context, w *segment.Walker, from, to int64, visit func(*record.Record) (goOn bool)) (int64, error) {
	err := h.ThroughPacking(func() (err error) {
		from, err = h.walk(ctx, w, from, to, visit)
		return err
	})
	return from, err
}

func (h *Hold) walk(ctx context.Context, w *segment.Walker, from, to int64, visit func(*record.Record) (goOn bool)) (int64, error) {
	segments := h.Current()
	for from < to {
		i := segment.Covering(segments, from)
		err := h.enter(ctx, w, segments[i], from)
		for err == nil {
			if err = w.DecodeNext(from, to); err != nil {
				break
			}
			for r := w.Next(); r != nil; r = w.Next() {
				if r.Offset >= to {
					return to, nil
				}
				if r.Offset < from {
					continue
				}
				goOn := visit(r)
				from = r.Offset + 1 // visit may have moved r on, with Walker.CopyLines.
				if !goOn {
					return from, nil
				}
			}
		}
		if !errors.Is(err, io.EOF) {
			return from, h.set.ReadError(err, from)
		}
		if i+1 == len(segments) {
			break
		}
		from = max(from, segments[i+1].Base)
	}
	return to, nil
}

// enter moves a walker to an offset in one of the hold's segments. It fails if that offset can no longer be read.
func (h *Hold) enter(ctx context.Context, w *segment.Walker, s *segment.Segment, offset int64) error {
	if err := h.set.Dir.Readable(); err != nil {
		return err
	}
	if offset < h.set.ExpiredBefore() {
		return segment.ErrGone
	}
	if err := h.NoteRead(s); err != nil {
		return err
	}
	return w.StartNear(ctx, s, offset)
}

// Walk visits the records with offsets in [from, to), until visit returns false. A record is valid only during its visit.
func (set *Set) Walk(ctx context.Context, from, to int64, visit func(*record.Record) (goOn bool)) error {
	var h Hold
	if _, err := h.Take(set, from, to); err != nil {
		return err
	}
	defer h.Close()
	var w segment.Walker
	defer w.Release()
	_, err := h.Walk(ctx, &w, from, min(to, set.End()), visit)
	return err
}

// Holds is one hold on each of several partitions, for a file that reads from all of them.
type Holds []*Hold

// Reopen opens each hold once more. If one fails, it opens none.
func (holds Holds) Reopen() error {
	for i, h := range holds {
		if err := h.Reopen(); err != nil {
			holds[:i].Close()
			return err
		}
	}
	return nil
}

// Close undoes one opening of each hold.
func (holds Holds) Close() {
	for _, h := range holds {
		h.Close()
	}
}
