package engine

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"syscall"

	"topicfs/internal/data/record"
	"topicfs/internal/sys/fault"
)

// Compacted returns the offset below which no key occurs twice.
func (p *Partition) Compacted() int64 { return p.durability.compacted.Load() }

// Compaction is one pass over a partition's sealed segments. First Scan the
// records that are new to compaction, then Rewrite the segments in order from
// the oldest, then Finish. It belongs to one goroutine.
type Compaction struct {
	p *Partition
	// Until is the offset up to which Keep knows every key. Later records stay.
	Until int64
	// Keep says whether a record with a key is that key's last.
	Keep func(*record.Record) bool

	// MustStay says whether a tombstone whose time is over must be kept even so. It may be nil.
	MustStay func(*record.Record) (bool, error)

	ages    ages  // when the pass began
	horizon int64 // the time after which tombstones that this pass is the first to keep may go
	// hasData has the producers whose transaction under way has kept a record in this pass.
	hasData map[int64]bool
	kept    []bool // for each record of the batch being trimmed
	trimmer record.Trimmer
}

// NewCompaction starts a pass. A partition takes one at a time.
func (p *Partition) NewCompaction() *Compaction {
	ages := p.calendar.ages()
	horizon := ages.now + min(p.settings().DeleteRetentionMs, record.NoEnd-ages.now)
	return &Compaction{p: p, ages: ages, horizon: horizon, hasData: map[int64]bool{}}
}

// Scan visits the committed records with offsets in [from, to), until visit
// refuses one. It returns the offset that it has reached, also with an error.
func (c *Compaction) Scan(ctx context.Context, from, to int64, visit func(*record.Record) bool) (int64, error) {
	w := walker{committedOnly: true}
	defer w.release()
	segments := c.p.segments.all()
	for _, seg := range segments[covering(segments, from) : covering(segments, max(from, to-1))+1] {
		err := w.startNear(ctx, seg, from)
		for long := seg.newLongRead("reading keys"); err == nil; {
			if err = long.step(ctx, w.At().Position); err == nil {
				err = w.decodeNext(from, to)
			}
			for r := w.Next(); r != nil; r = w.Next() {
				if r.Offset >= from && r.Offset < to && !visit(r) {
					return r.Offset, nil
				}
			}
		}
		if !errors.Is(err, io.EOF) {
			return max(from, seg.base), c.explain(err)
		}
	}
	return to, nil
}

func (c *Compaction) explain(err error) error {
	if d, ok := errors.AsType[*DamageError](err); ok {
		return fmt.Errorf("compaction stops at damage: %w", c.p.noteDamage(d))
	}
	return err
}

// Rewrite replaces the sealed segments whose bases are in [from, to) by one with
// only the records that survive. It fails with ESTALE if retention removes them first.
func (c *Compaction) Rewrite(ctx context.Context, from, to int64) error {
	c.p.rewriting.Lock()
	defer c.p.rewriting.Unlock()
	p, segments := c.p, c.p.segments.all()
	old := segments[covering(segments, from):covering(segments, to)]
	if len(old) == 0 || old[0].base != from {
		return errSegmentGone
	}
	if old[len(old)-1].limit().Offset > p.segments.FirstOpen() {
		return fault.New(syscall.EINVAL, "the segments reach into an open transaction")
	}
	hadData := c.hasData
	changed, err := p.rewrite(ctx, old, func(out *rewriting) (bool, error) {
		c.hasData = maps.Clone(hadData)
		changed := len(old) > 1
		for _, seg := range old {
			trimmed, err := c.copySurvivors(ctx, seg, out)
			if err != nil {
				return false, c.explain(err)
			}
			changed = changed || trimmed
		}
		return changed, nil
	})
	if err != nil || changed {
		return err
	}
	// The segment stays, but a broker's producer state beside it must go: it may list
	// a transaction as open whose marker this pass drops from a later segment.
	return old[0].RemoveProducerState()
}

// Finish records that the pass has rewritten every segment below Until.
func (c *Compaction) Finish() error {
	if c.Until <= c.p.Compacted() {
		return nil
	}
	return c.p.durability.change(func(s *state) { s.Compacted = c.Until })
}

func (c *Compaction) copySurvivors(ctx context.Context, seg *segment, out *rewriting) (changed bool, err error) {
	w := walker{committedOnly: true}
	defer w.release()
	if err := w.StartAtBeginning(ctx, seg); err != nil {
		return false, err
	}
	for long := seg.newLongRead("compacting"); ; {
		if err := long.step(ctx, w.At().Position); err != nil {
			return false, err
		}
		b, err := w.nextBatch(0, record.NoEnd)
		if errors.Is(err, io.EOF) {
			return changed, nil
		} else if err != nil {
			return false, err
		}
		survivor, tally, trimmed, err := c.trim(&w, b)
		if err == nil && survivor != nil {
			err = out.add(survivor, tally)
		}
		if errors.Is(err, io.EOF) {
			return false, fault.Of(errInconsistent, "no marker ends the transaction at offset %d", b.FirstOffset())
		} else if err != nil {
			return false, err
		}
		changed = changed || trimmed
	}
}

// trim returns what survives of a batch, if anything, and whether that is a change.
//
// A tombstone outlives the values that it deletes by delete.retention.ms, so that
// readers can learn of it: the first pass over it sets a horizon, and a pass after
// that time drops it. So it is with a marker whose transaction has no records left.
func (c *Compaction) trim(w *walker, b record.Batch) (_ record.Batch, tally record.Tally, changed bool, err error) {
	spentMarker := false
	if b.Control() {
		ends, _ := b.Marker()
		if spentMarker = ends && !c.hasData[b.Producer().ID]; ends {
			delete(c.hasData, b.Producer().ID)
		}
		w.open(b)
	} else if err := w.decode(b); err != nil {
		return nil, tally, false, err
	}

	belowUntil, horizon := b.LastOffset() < c.Until, b.DeleteHorizon()
	expired := belowUntil && c.p.isPast(horizon, c.ages)
	needsHorizon := false
	c.kept = c.kept[:0]
	err = w.Preview(func(r *record.Record) (err error) {
		keep := b.Control() || r.Offset >= c.Until || r.Offset >= c.p.Start() && (r.Key == nil || c.Keep(r))
		isTombstone := r.Key != nil && r.Value == nil
		if keep && expired && (spentMarker || isTombstone) {
			keep = false
			if isTombstone && c.MustStay != nil {
				keep, err = c.MustStay(r)
			}
		}
		c.kept = append(c.kept, keep)
		if keep {
			tally.Add(r)
			needsHorizon = needsHorizon || spentMarker || isTombstone
		}
		return err
	})
	if err != nil || tally.Records == 0 {
		return nil, tally, b.Magic() < 2 || b.Count() > 0 || horizon >= 0, err
	}
	if b.Transactional() && !b.Control() {
		c.hasData[b.Producer().ID] = true
	}
	if !needsHorizon {
		horizon = record.NoTimestamp
	} else if belowUntil && horizon < 0 {
		horizon = c.horizon
	}
	if horizon == b.DeleteHorizon() && !slices.Contains(c.kept, false) {
		return b, tally, false, nil
	}

	c.trimmer.Begin(b, horizon)
	for _, keep := range c.kept {
		if r := w.Next(); keep {
			c.trimmer.Add(r)
		}
	}
	trimmed, fits := c.trimmer.Finish()
	if !fits {
		return nil, tally, false, fault.New(syscall.EMSGSIZE, "the batch at offset %d would grow past %d MiB", b.FirstOffset(), record.MaxSize>>20)
	}
	return trimmed, tally, true, nil
}
