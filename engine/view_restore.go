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

// Saved returns what RestoreView needs. It changes when the view grows or is opened.
func (v *View) Saved() SavedView {
	v.mu.Lock()
	defer v.mu.Unlock()
	return SavedView{
		Format: v.Format.Name, From: v.From(), To: v.To(), Since: v.Period.Since, Until: v.Period.Until, Era: v.Era(), OneSegment: v.oneSegment,
		SizedTo: v.sizedTo, Size: v.size, Modified: v.modified.UnixNano(),
	}
}

// RestoreView returns a view whose bytes are where they were in the saved one. It reads nothing
// yet. Until the stash has resumed, it can be opened even if the cleaner has overtaken it.
func RestoreView(p *Partition, saved SavedView) (*View, error) {
	f, err := findFormat(saved.Format)
	if err != nil {
		return nil, err
	}
	v := &View{
		Rendering: Rendering{f, record.Period{Since: saved.Since, Until: saved.Until}}, revision: p.Dir().Revision(), sizing: newMutex(),
		size: saved.Size, sizedTo: saved.SizedTo, modified: time.Unix(0, saved.Modified),
	}
	v.unmapped.Store(true)
	v.oneSegment = saved.OneSegment
	if err := v.restore(p.Set(), saved.From, saved.To, saved.Era); err != nil {
		return nil, err
	}
	v.outdated.Store(v.From() < p.Start() || v.HasRetired())
	if !p.Set().stash.WhenResumed(v.close) {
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
	if !fit || v.sizedTo > v.Set().LogEnd() || v.Set().readOnly && slices.Contains(sizes, unknownSize) {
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
		found, err := v.addParts(ctx, nil, seg, v.From(), v.sizedTo)
		if errors.Is(err, errSegmentGone) {
			whole := run{from: max(v.From(), seg.base), to: min(v.sizedTo, seg.limit().Offset)}
			found = []part{{segmentPart: segmentPart{seg: seg, run: whole}, size: unknownSize, guessed: true}}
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
