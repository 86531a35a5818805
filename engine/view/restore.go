package view

import (
	"context"
	"errors"
	"slices"
	"time"

	"topicfs/engine/partition"
	"topicfs/engine/segment"
	"topicfs/engine/segmentset"
	"topicfs/internal/data/record"
	"topicfs/internal/sys/fault"
	"topicfs/internal/sys/wait"
)

// Saved is all that it takes to show a view's bytes at the same positions again.
type Saved struct {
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

// Saved returns what Restore needs. It changes when the view grows or is opened.
func (v *View) Saved() Saved {
	v.mu.Lock()
	defer v.mu.Unlock()
	return Saved{
		Format: v.Format.Name, From: v.hold.From(), To: v.hold.To(), Since: v.Period.Since, Until: v.Period.Until, Era: v.hold.Era(), OneSegment: v.hold.OneSegment,
		SizedTo: v.sizedTo, Size: v.size, Modified: v.modified.UnixNano(),
	}
}

// Restore returns a view whose bytes are where they were in the saved one. It reads nothing yet. It keeps the
// view's segments until the process has restored all its open files, so that they can open it.
func Restore(p *partition.Partition, saved Saved) (*View, error) {
	f, err := FindFormat(saved.Format)
	if err != nil {
		return nil, err
	}
	v := &View{
		Rendering: segment.Rendering{Format: f, Period: record.Period{Since: saved.Since, Until: saved.Until}},
		revision:  p.Dir().Revision(), sizing: wait.NewMutex(),
		size: saved.Size, sizedTo: saved.SizedTo, modified: time.Unix(0, saved.Modified),
	}
	v.lacksParts.Store(true)
	v.hold.OneSegment = saved.OneSegment
	v.hold.Verbatim = v.Verbatim()
	v.packings.Store(p.Set().Packings())
	if err := v.hold.Restore(p.Set(), saved.From, saved.To, saved.Era); err != nil {
		return nil, err
	}
	v.outdated.Store(v.hold.From() < p.Start() || v.hold.HasRetired())
	if !p.Set().Shared.Stash.WhenResumed(v.hold.Close) {
		v.hold.Close()
	}
	return v, nil
}

// ensureParts works out, at a restored view's first use, which segment has which of its bytes.
func (v *View) ensureParts(ctx context.Context) error {
	if !v.lacksParts.Load() {
		return nil
	}
	if err := v.sizing.Acquire(ctx); err != nil {
		return err
	}
	defer v.sizing.Unlock()
	if !v.lacksParts.Load() {
		return nil
	}
	parts, err := v.findParts(ctx)
	if err != nil {
		return err
	}
	ends, fit := endsOf(parts, v.size)
	// A read-only store is not told what another process has cleaned, so it trusts no view with a part missing.
	isInDoubt := v.hold.Set().Dir.ReadOnly && slices.ContainsFunc(parts, func(p part) bool { return p.isFreed })
	if !fit || v.sizedTo > v.hold.Set().LogEnd() || isInDoubt {
		v.outdated.Store(true)
		return fault.Of(segmentset.ErrChangedMeanwhile, "the log changed while this file was open; open it again")
	}
	var position int64
	for i, end := range ends {
		parts[i].position, parts[i].size = position, end-position
		position = end
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	v.parts = parts
	v.lacksParts.Store(false)
	return nil
}

// findParts returns the parts of a restored view, without their positions. A segment that has been freed is one
// freed part, which has no size yet.
func (v *View) findParts(ctx context.Context) (parts []part, _ error) {
	segments := v.hold.Current()
	for _, seg := range segments[:segment.Covering(segments, v.sizedTo)+1] {
		found, err := v.addParts(ctx, nil, seg, v.hold.From(), v.sizedTo)
		if errors.Is(err, segment.ErrGone) && v.hold.Follow(seg) == seg {
			whole := segment.Run{From: max(v.hold.From(), seg.Base), To: min(v.sizedTo, seg.Limit().Offset)}
			found = []part{{Part: segment.Part{Segment: seg, Run: whole}, isFreed: true, latest: record.NoEnd}}
		} else if err != nil {
			return nil, err
		}
		parts = append(parts, found...)
	}
	return parts, nil
}

// endsOf returns where each part ends in a view of size total, and whether their sizes fit that. It counts from
// the front up to the first freed part, and from the back up to the last. The bytes in between go to that
// last part. Its segment is freed, so a reader gets ESTALE there.
func endsOf(parts []part, total int64) (ends []int64, fit bool) {
	ends = make([]int64, len(parts))
	back := len(parts) - 1
	for ; back >= 0; back-- {
		ends[back] = total
		if parts[back].isFreed {
			break
		}
		total -= parts[back].size
	}
	var front int64
	for i, counting := 0, true; i < back; i++ {
		counting = counting && !parts[i].isFreed
		if counting {
			front += parts[i].size
		}
		ends[i] = front
	}
	return ends, front == total || back >= 0 && front < total
}
