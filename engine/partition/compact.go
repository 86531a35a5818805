package partition

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"syscall"

	"topicfs/engine/segment"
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
	ages := p.store.calendar.ages()
	horizon := ages.now + min(p.dir.Settings().DeleteRetentionMs, record.NoEnd-ages.now)
	return &Compaction{p: p, ages: ages, horizon: horizon, hasData: map[int64]bool{}}
}

// Scan visits the committed records with offsets in [from, to), until visit
// refuses one. It returns the offset that it has reached, also with an error.
func (c *Compaction) Scan(ctx context.Context, from, to int64, visit func(*record.Record) bool) (int64, error) {
	w := segment.Walker{CommittedOnly: true}
	defer w.Release()
	segments := c.p.segments.All()
	for _, seg := range segments[segment.Covering(segments, from) : segment.Covering(segments, max(from, to-1))+1] {
		err := w.StartNear(ctx, seg, from)
		for long := seg.NewLongRead("reading keys"); err == nil; {
			if err = long.Step(ctx, w.At().Position); err == nil {
				err = w.DecodeNext(from, to)
			}
			for r := w.Next(); r != nil; r = w.Next() {
				if r.Offset >= from && r.Offset < to && !visit(r) {
					return r.Offset, nil
				}
			}
		}
		if !errors.Is(err, io.EOF) {
			return max(from, seg.Base), c.explain(err)
		}
	}
	return to, nil
}

func (c *Compaction) explain(err error) error {
	if d, ok := errors.AsType[*segment.DamageError](err); ok {
		return fmt.Errorf("compaction stops at damage: %w", c.p.dir.NoteDamage(d))
	}
	return err
}

// Rewrite replaces the sealed segments whose bases are in [from, to) by one with
// only the records that survive. It fails with ESTALE if retention removes them first.
func (c *Compaction) Rewrite(ctx context.Context, from, to int64) error {
	c.p.rewriting.Lock()
	defer c.p.rewriting.Unlock()
	p, segments := c.p, c.p.segments.All()
	old := segments[segment.Covering(segments, from):segment.Covering(segments, to)]
	if len(old) == 0 || old[0].Base != from {
		return segment.ErrGone
	}
	if old[len(old)-1].Limit().Offset > p.segments.FirstOpen() {
		return fault.New(syscall.EINVAL, "the segments reach into an open transaction")
	}
	hadData := c.hasData
	changed, err := p.Rewrite(ctx, old, func(out *segment.Rewriting) (bool, error) {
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

func (c *Compaction) copySurvivors(ctx context.Context, seg *segment.Segment, out *segment.Rewriting) (changed bool, err error) {
	w := segment.Walker{CommittedOnly: true}
	defer w.Release()
	if err := w.StartAtBeginning(ctx, seg); err != nil {
		return false, err
	}
	for long := seg.NewLongRead("compacting"); ; {
		if err := long.Step(ctx, w.At().Position); err != nil {
			return false, err
		}
		b, err := w.NextBatch(0, record.NoEnd)
		if errors.Is(err, io.EOF) {
			return changed, nil
		} else if err != nil {
			return false, err
		}
		survivor, tally, trimmed, err := c.trim(&w, b)
		if err == nil && survivor != nil {
			err = out.Add(survivor, tally)
		}
		if errors.Is(err, io.EOF) {
			return false, fault.Of(segment.ErrInconsistent, "no marker ends the transaction at offset %d", b.FirstOffset())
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
func (c *Compaction) trim(w *segment.Walker, b record.Batch) (_ record.Batch, tally record.Tally, changed bool, err error) {
	spentMarker := false
	if b.Control() {
		ends, _ := b.Marker()
		if spentMarker = ends && !c.hasData[b.Producer().ID]; ends {
			delete(c.hasData, b.Producer().ID)
		}
		w.Open(b)
	} else if err := w.Decode(b); err != nil {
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
			if !spentMarker && c.MustStay != nil {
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
