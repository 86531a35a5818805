package engine

import (
	"context"
	"errors"
	"slices"
	"time"

	"topicfs/internal/data/record"
	"topicfs/internal/sys/fault"
)

// A view or a stream can be saved as a plain value, and restored by the next process that
// opens the store with the same Options.Stash.

// SavedView is all that it takes to show a view's bytes at the same positions again.
type SavedView struct {
	Format     string `cbor:"format,omitempty"`
	From       int64  `cbor:"from,omitempty"`
	To         int64  `cbor:"to,omitempty"`
	Since      int64  `cbor:"since,omitempty"`
	Until      int64  `cbor:"until,omitempty"`
	Era        int64  `cbor:"era,omitempty"`
	OneSegment bool   `cbor:"one_segment,omitempty"`
	// The records below offset SizedTo take Size bytes.
	SizedTo  int64 `cbor:"sized_to,omitempty"`
	Size     int64 `cbor:"size,omitempty"`
	Modified int64 `cbor:"modified,omitempty"` // in nanoseconds since 1970
}

// SavedStream is all that it takes to go on with a stream at the same byte.
type SavedStream struct {
	Format string `cbor:"format,omitempty"`
	// Given bytes of the record or batch at Offset have been read.
	Offset int64 `cbor:"offset,omitempty"`
	Given  int64 `cbor:"given,omitempty"`
	To     int64 `cbor:"to,omitempty"`
	Since  int64 `cbor:"since,omitempty"`
	Until  int64 `cbor:"until,omitempty"`
	Era    int64 `cbor:"era,omitempty"`
}

// restore opens the hold on the segments that a reader from an earlier era has. Where those
// have been freed, it gets stand-ins that are freed too.
func (h *hold) restore(set *segmentSet, from, to, era int64) error {
	set.mu.Lock()
	defer set.mu.Unlock()
	if era < set.eras.first {
		return fault.Of(ErrRemoved, "partition %s was removed", set.name)
	}
	h.set, h.to = set, to
	if h.startAt(from); era != set.eras.current || from < h.segments[0].base {
		h.era.Store(era)
		if h.segments = set.segmentsOfEra(era, from, to); h.oneSegment {
			h.segments = h.segments[:1:1]
		}
		h.noteRetired(slices.DeleteFunc(slices.Clone(h.segments), func(s *segment) bool { return !s.retired.Load() || s.freed.Load() }))
	}
	set.holds[h]++
	return nil
}

// segmentsOfEra returns the segments that cover [from, to) for a reader of that era. The caller holds mu.
func (set *segmentSet) segmentsOfEra(era, from, to int64) (run []*segment) {
	members := slices.DeleteFunc(slices.Clone(set.all()), func(s *segment) bool { return s.addedIn > era })
	for seg := range set.retired {
		if seg.addedIn <= era && era < seg.retirement.removedIn {
			members = append(members, seg)
		}
	}
	slices.SortFunc(members, byBase)
	for _, seg := range members {
		end := seg.limit().Offset
		if end <= from && seg != set.active() {
			continue
		}
		if seg.base > from {
			run = append(run, set.standIn(from, seg.base))
		}
		if run, from = append(run, seg), end; from >= to {
			break
		}
	}
	return run
}

func (set *segmentSet) standIn(base, end int64) *segment {
	seg := newSegment(set.home, base)
	seg.end = place{1, end} // it must not pass for empty
	seg.markRetired(0, false, time.Time{})
	seg.freed.Store(true)
	return seg
}

// Saved returns what RestoreView needs. It changes when the view grows or is opened.
func (v *View) Saved() SavedView {
	v.mu.Lock()
	defer v.mu.Unlock()
	return SavedView{
		Format: v.format.Name, From: v.from, To: v.to, Since: v.period.Since, Until: v.period.Until, Era: v.era.Load(), OneSegment: v.oneSegment,
		SizedTo: v.sizedTo, Size: v.size, Modified: v.modified.UnixNano(),
	}
}

// RestoreView returns a view whose bytes are where they were in the saved one. It reads nothing
// yet. Until the stash has resumed, it can be opened even if the cleaner has overtaken it.
func (p *Partition) RestoreView(saved SavedView) (*View, error) {
	f, err := findFormat(saved.Format)
	if err != nil {
		return nil, err
	}
	v := &View{
		format: f, from: saved.From, period: record.Period{Since: saved.Since, Until: saved.Until}, revision: p.revision.Load(), sizing: newMutex(),
		size: saved.Size, sizedTo: saved.SizedTo, modified: time.Unix(0, saved.Modified),
	}
	v.unmapped.Store(true)
	v.oneSegment = saved.OneSegment
	if err := v.restore(p.segments, saved.From, saved.To, saved.Era); err != nil {
		return nil, err
	}
	v.outdated.Store(v.from < p.Start() || slices.ContainsFunc(v.current(), func(s *segment) bool { return s.retired.Load() }))
	if !p.stash.WhenResumed(v.close) {
		v.close()
	}
	return v, nil
}

// ensureMapped works out, at a restored view's first use, which segment has which of its bytes.
func (v *View) ensureMapped(ctx context.Context) error {
	if !v.unmapped.Load() {
		return nil
	}
	if err := v.sizing.acquire(ctx); err != nil {
		return err
	}
	defer v.sizing.unlock()
	if !v.unmapped.Load() {
		return nil
	}
	parts, sizes, err := v.findParts(ctx)
	if err != nil {
		return err
	}
	ends, fit := endsOf(sizes, v.size)
	// A read-only store knows no eras, so only a view with no part missing is sure to be the same.
	if !fit || v.sizedTo > v.set.bounds.logEnd.Load() || v.set.readOnly && slices.Contains(sizes, unknownSize) {
		v.outdated.Store(true)
		return fault.Of(errChangedMeanwhile, "the log changed while this file was open; open it again")
	}
	var position int64
	for i, end := range ends {
		parts[i].position, parts[i].size = position, end-position
		position = end
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	v.parts = parts
	v.unmapped.Store(false)
	return nil
}

const unknownSize = -1

// findParts returns the parts of what the view has sized, and their sizes. A segment that has been
// freed is one part, of unknown size.
func (v *View) findParts(ctx context.Context) (parts []part, sizes []int64, _ error) {
	segments := v.current()
	for _, seg := range segments[:covering(segments, v.sizedTo)+1] {
		found, err := v.addParts(ctx, nil, seg, v.from, v.sizedTo)
		if errors.Is(err, errSegmentGone) {
			whole := run{from: max(v.from, seg.base), to: min(v.sizedTo, seg.limit().Offset)}
			found = []part{{seg: seg, run: whole, size: unknownSize, guessed: true}}
		} else if err != nil {
			return nil, nil, err
		}
		for _, p := range found {
			parts, sizes = append(parts, p), append(sizes, p.size)
		}
	}
	return parts, sizes, nil
}

// endsOf returns where each part ends in a view of size total. It counts from the front
// up to the first unknown size, and from the back up to the last. All that lies between goes
// to that last one, whose segment is freed, so a reader gets ESTALE there.
func endsOf(sizes []int64, total int64) (ends []int64, fit bool) {
	ends = make([]int64, len(sizes))
	back := len(sizes) - 1
	for ; back >= 0; back-- {
		if ends[back] = total; sizes[back] == unknownSize {
			break
		}
		total -= sizes[back]
	}
	var front int64
	for i, counting := 0, true; i < back; i++ {
		if counting = counting && sizes[i] != unknownSize; counting {
			front += sizes[i]
		}
		ends[i] = front
	}
	return ends, front == total || back >= 0 && front < total
}

// Saved returns what RestoreStream needs.
func (s *Stream) Saved() SavedStream {
	saved := s.saved
	saved.To = s.reader.to
	return saved
}

// notePlace brings saved up to date after a read.
func (s *Stream) notePlace() {
	r := s.reader
	s.saved.Offset, s.saved.Given, s.saved.Era = r.next, 0, r.era.Load()
	switch midway := s.isMidRecord() || s.interrupted; {
	case midway && s.format.Render == nil: // the reader passes a batch only when it fetches the next
		s.saved.Given = s.given
	case midway:
		s.saved.Offset, s.saved.Given = s.pendingAt, s.given
	case s.given > 0:
		s.saved.Offset = max(r.next, min(s.pendingAt+1, r.to))
	}
}

// RestoreStream returns a stream that goes on at the byte where the saved one was.
func (p *Partition) RestoreStream(saved SavedStream) (*Stream, error) {
	f, err := findFormat(saved.Format)
	if err != nil {
		return nil, err
	}
	if saved.Offset > p.LogEnd() {
		return nil, fault.Of(errChangedMeanwhile, "the log now ends at offset %d, before this stream's %d", p.LogEnd(), saved.Offset)
	}
	r := &Reader{next: saved.Offset, period: record.Period{Since: saved.Since, Until: saved.Until}}
	if err := r.restore(p.segments, saved.Offset, saved.To, saved.Era); err != nil {
		return nil, err
	}
	s := newStream(r, f)
	s.saved, s.mustPass = saved, saved.Given > 0
	return s, nil
}

// passGiven drops the part of a record or batch that was read before the stream was restored.
func (s *Stream) passGiven(ctx context.Context) error {
	r, saved := s.reader, s.saved
	_, err := s.putNext(ctx, nil)
	// Compaction leaves a record as it is, if it keeps it at all. It may change a batch.
	same := s.pendingAt == saved.Offset
	if s.format.Render == nil {
		same = r.era.Load() == saved.Era
	}
	if isEnd(err) || err == nil && !same {
		err = r.set.readError(errSegmentGone, saved.Offset)
	}
	if err != nil { // the next call must meet the same error
		s.renderer, r.next, r.placed = renderer{format: s.format}, saved.Offset, false
		r.walker.release()
		return err
	}
	for scratch := make([]byte, min(saved.Given, 64<<10)); s.given < saved.Given && s.isMidRecord(); {
		s.given += int64(s.drain(scratch[:min(int64(len(scratch)), saved.Given-s.given)], &r.walker.record))
	}
	s.mustPass = false
	return nil
}
