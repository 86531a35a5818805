package segment

import (
	"context"
	"errors"
	"io"
	"slices"

	"topicfs/internal/data/record"
)

// packingEstimate says that the first Of bytes of a log would take about Size once packed with Codec. The
// summary keeps it, so that a log which packing would not shrink is looked at only once.
type packingEstimate struct {
	Codec record.Codec `json:"codec"`
	Of    int64        `json:"of"`
	Size  int64        `json:"size"`
}

const (
	// An estimate packs this many stretches of the log, of about this size each.
	samples, sampleSize = 16, 32 << 10
	// estimateHolds is the fraction by which a log may grow before its estimate is made again.
	estimateHolds = 8
)

// PackedSize estimates the size of the log after packing, from samples of it. A damaged log is not to be
// packed, so it gives that one's present size. The call that meets the damage also returns it.
func (s *Segment) PackedSize(ctx context.Context, limits record.Limits) (int64, error) {
	s.mu.Lock()
	known := s.sum.Packing
	size := s.end.Position
	s.mu.Unlock()
	if known.Codec == limits.Codec && known.Of > 0 && size-known.Of <= known.Of/estimateHolds {
		return known.Size + size - known.Of, nil
	}
	before, after, err := s.packSamples(ctx, limits)
	if err != nil && !IsDamage(err) {
		return size, err
	}
	packed := size
	if err == nil && after < before {
		packed = int64(float64(size) * float64(after) / float64(before))
	}
	s.notePacking(packingEstimate{limits.Codec, size, packed})
	return packed, err
}

// GiveUpPacking notes that packing with a codec will not make the segment any smaller.
func (s *Segment) GiveUpPacking(codec record.Codec) {
	size := s.Limit().Position
	s.notePacking(packingEstimate{codec, size, size})
}

func (s *Segment) notePacking(estimate packingEstimate) {
	s.mu.Lock()
	s.sum.Packing = estimate
	s.mu.Unlock()
	s.dir.owner.SaveLater(s)
}

// packSamples returns the size of some stretches of the log, before and after packing.
func (s *Segment) packSamples(ctx context.Context, limits record.Limits) (before, after int64, _ error) {
	count := func(b record.Batch, _ record.Tally) error {
		after += int64(len(b))
		return nil
	}
	pass := packingPass{seg: s, packer: record.NewPacker(limits, count), keep: func(b record.Batch) error { return count(b, record.Tally{}) }}
	defer pass.release()
	if err := pass.start(ctx); err != nil {
		return 0, 0, err
	}
	w := &pass.walker
	size := s.Limit().Position
	for i := range int64(samples) {
		if wanted := size * i / samples; wanted > w.at.Position {
			if err := pass.packer.Flush(); err != nil {
				return 0, 0, err
			}
			if err := w.startAtEntry(ctx, s, byPosition, wanted+1); err != nil {
				return 0, 0, err
			}
		}
		from := w.at.Position
		if err := pass.runTo(ctx, from+sampleSize); err != nil {
			return 0, 0, err
		}
		before += w.at.Position - from
	}
	err := pass.packer.Flush()
	return before, after, err
}

// packingPass reads a segment, and hands each batch either to a packer or to keep.
type packingPass struct {
	seg    *Segment
	packer *record.Packer
	keep   func(record.Batch) error
	// cutAt is an offset that no joined batch may reach across.
	cutAt int64

	walker Walker
	long   LongRead
}

func (p *packingPass) start(ctx context.Context) error {
	p.long = p.seg.NewLongRead("packing")
	return p.walker.StartAtBeginning(ctx, p.seg)
}

func (p *packingPass) release() {
	p.walker.Release()
	p.packer.Release()
}

// runTo deals with the batches that start before a position. Any damage stops it, even if that costs no offset.
func (p *packingPass) runTo(ctx context.Context, position int64) error {
	w := &p.walker
	for w.at.Position < position {
		if err := p.long.Step(ctx, w.at.Position); err != nil {
			return err
		}
		w.batchStart = w.at
		b, err := w.scan()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if err := p.take(b); err != nil {
			return err
		}
	}
	return nil
}

func (p *packingPass) take(b record.Batch) error {
	w := &p.walker
	stays := p.seg.remembers(b) || !p.packer.Takes(b)
	reachesCut := w.batchStart.Offset <= p.cutAt && p.cutAt < w.at.Offset
	if stays || reachesCut {
		if err := p.packer.Flush(); err != nil {
			return err
		}
	}
	if stays {
		return p.keep(b)
	}
	if err := p.packer.Add(b); err != nil {
		return err
	}
	if cause := p.packer.Undecodable(); cause != nil {
		return w.damagedBatch(cause)
	}
	// The first batch is joined with no other. Its largest timestamp is the date from which the segment's own age counts.
	if w.batchStart.Position == 0 {
		return p.packer.Flush()
	}
	return nil
}

// remembers reports whether b is one of the batches by which an idempotent producer's retry is known.
func (s *Segment) remembers(b record.Batch) bool {
	if !b.IsIdempotent() {
		return false
	}
	recent, _ := s.RecentBatches(b.Producer().ID)
	return slices.ContainsFunc(recent, func(known ProducedBatch) bool { return known.Offset == b.FirstOffset() })
}

// Pack fills the new segment with the records of old, in fewer and larger batches, and returns its size. No
// batch joins records from before the offset start, which are deleted, with later ones.
func (r *Rewriting) Pack(ctx context.Context, old *Segment, limits record.Limits, start int64) (size int64, _ error) {
	r.packs = old
	pass := packingPass{seg: old, packer: record.NewPacker(limits, r.AddUnseen), cutAt: start}
	pass.keep = func(b record.Batch) error {
		tally, err := pass.walker.tallyOf(b)
		if err != nil {
			return err
		}
		return r.AddUnseen(b, tally)
	}
	defer pass.release()
	if err := pass.start(ctx); err != nil {
		return 0, err
	}
	if err := pass.runTo(ctx, old.Limit().Position); err != nil {
		return 0, err
	}
	if err := pass.packer.Flush(); err != nil {
		return 0, err
	}
	size = r.seg.end.Position
	r.seg.sum.Packing = packingEstimate{limits.Codec, size, size}
	return size, nil
}

// IsPacking reports whether the new segment has exactly the records of the one that it replaces.
func (r *Rewriting) IsPacking() bool { return r.packs != nil }
