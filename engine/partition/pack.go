package partition

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"topicfs/engine/segment"
	"topicfs/engine/segmentset"
	"topicfs/internal/data/record"
	"topicfs/internal/sys/fault"
)

// Urgency says how soon the last segment is rolled, so that it can be packed.
type Urgency int

const (
	// Routinely is for the cleaner's checks.
	Routinely Urgency = iota
	// ForRoom is for a store that must otherwise delete records.
	ForRoom
	// OnRequest is for a user who has asked for it.
	OnRequest
)

const (
	// leastGain is the fraction of a segment that packing must save to be worth a rewrite.
	leastGain = 20
	// diskBlock is the size of a segment that no rewrite could make take less space.
	diskBlock = 4096
)

func pays(size, packed int64) bool { return packed < size-size/leastGain }

// rollSize returns how large the last segment must be to be rolled for packing. It grows with the size of the
// others, which keeps what is not packed a small share of the partition. It also grows with their number, so
// that records which pack very well do not make a flood of tiny segments.
func rollSize(sealed []*segment.Segment, urgency Urgency) int64 {
	const least, share, soonerBy = 1 << 20, 8, 16
	byNumber := max(least, int64(len(sealed))*least/share)
	bySize := sizeOf(sealed) / share
	switch urgency {
	case ForRoom:
		return max(byNumber/soonerBy, bySize)
	case OnRequest:
		return max(byNumber, bySize) / soonerBy
	}
	return max(byNumber, bySize)
}

// Packable is a segment that packing would shrink.
type Packable struct {
	Base int64
	// PackedSize is about how large its packed copy will be.
	PackedSize int64
}

// NextToPack returns the oldest segment from an offset on that packing would shrink, and has
// room for. It may read a little of each segment that it has not seen before.
func (p *Partition) NextToPack(ctx context.Context, from int64, urgency Urgency) (_ Packable, found bool, _ error) {
	// A replica's batches are its cluster's business.
	if p.store.isReplica || p.Writable() != nil {
		return Packable{}, false, nil
	}
	set := p.dir.Settings()
	segments := p.segments.All()
	sealed := segments[:len(segments)-1]
	candidates := segments
	// Rolling a compacted topic would have its newest records compacted sooner than its settings say.
	if set.Compact || segments[len(sealed)].Limit().Position < rollSize(sealed, urgency) {
		candidates = sealed
	}
	for _, seg := range candidates[segment.Covering(candidates, from):] {
		end := seg.Limit()
		if seg.Base < from || end.Position <= diskBlock || end.Offset > p.segments.FirstOpen() {
			continue
		}
		packed, err := seg.PackedSize(ctx, batchLimits(set))
		if err != nil && !errors.Is(err, segment.ErrGone) && !p.reportUnpackable(err) {
			return Packable{}, false, err
		}
		// The copy must leave as much of the disk to writers as it takes.
		if pays(end.Position, packed) && packed <= p.freeOnDisk()/2 {
			return Packable{seg.Base, packed}, true, nil
		}
	}
	return Packable{}, false, nil
}

// Pack replaces the segment at base by one with the same records in fewer, larger batches, compressed as the
// settings say. If that is the last segment, it rolls first. It returns how many bytes it has saved.
//
// It leaves the segment as it is, and returns no error, if that is damaged or gone, would hardly shrink, or
// has offsets that an open transaction hides, and also if the disk is full.
func (p *Partition) Pack(ctx context.Context, base int64) (saved int64, err error) {
	p.rewriting.Lock()
	defer p.rewriting.Unlock()
	segments := p.segments.All()
	old := segments[segment.Covering(segments, base)]
	if old.Base != base || old.Limit().Position == 0 {
		return 0, nil
	}
	saved, err = p.pack(ctx, old)
	if p.reportUnpackable(err) || fault.IsFull(err) && p.Writable() == nil || errors.Is(err, segment.ErrGone) {
		return 0, nil
	}
	return saved, err
}

// reportUnpackable tells the user if err is damage that keeps a segment from being packed, and reports whether it is.
func (p *Partition) reportUnpackable(err error) bool {
	damage, isDamage := errors.AsType[*segment.DamageError](err)
	if isDamage {
		p.dir.Report(fmt.Errorf("a damaged segment is not packed: %w", p.dir.NoteDamage(damage)))
	}
	return isDamage
}

// pack writes a packed copy of old, compares the two, and swaps the copy in. Unlike Rewrite, it allows for no
// gap in the offsets, and never takes the space that is reserved for a full disk.
func (p *Partition) pack(ctx context.Context, old *segment.Segment) (saved int64, err error) {
	if err := p.appender.rollIf(func(active *segment.Segment) bool { return active == old }); err != nil {
		return 0, err
	}
	if old.Limit().Offset > p.segments.FirstOpen() {
		return 0, nil
	}
	out, err := segment.NewRewriting(p.dir, old.Base, p.store.Quota.BeforeRewrite)
	if err != nil {
		return 0, err
	}
	defer out.Abandon() // This does nothing once the swap is committed.
	limits := batchLimits(p.dir.Settings())
	size := old.Limit().Position
	packed, err := out.Pack(ctx, old, limits, p.Start())
	if segment.IsDamage(err) || err == nil && !pays(size, packed) {
		old.GiveUpPacking(limits.Codec)
		return 0, err
	}
	if err != nil {
		return 0, err
	}
	if err := out.Finish(ctx, []*segment.Segment{old}); err != nil {
		return 0, err
	}
	if err := out.CheckPacked(ctx); err != nil {
		return 0, err
	}
	defer p.store.Quota.AfterRewrite()
	if err := p.upkeep.swapIn(out, []*segment.Segment{old}); err != nil {
		return 0, err
	}
	return size - packed, nil
}

// followPacking puts a packed copy that the directory's owner has made in the place of old, so that the
// readers of a read-only partition go on. It reports false if old was replaced in any other way.
func (p *Partition) followPacking(old *segment.Segment) bool {
	// A partition that is loading is simply loaded again, as it is if the owner swaps once more during this call.
	if !p.IsLoaded() || !old.IsRetired() && !slices.Contains(p.segments.All(), old) {
		return false
	}
	p.rewriting.Lock()
	defer p.rewriting.Unlock()
	if old.IsFreed() {
		return true
	}
	packed := old.LoadPackedCopy()
	if packed == nil {
		return false
	}
	if old.IsSealed() {
		packed.EndBefore(old.Limit().Offset)
	} else if torn, err := packed.Recover(context.Background(), segment.Recovery{}, record.NoEnd); torn != nil || err != nil {
		packed.Release()
		return false
	}
	p.segments.Replace([]*segment.Segment{old}, packed, segmentset.Packed, p.Start())
	old.MarkFreed()
	old.Release()
	return true
}
