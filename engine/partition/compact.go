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

// Compaction is one pass of log compaction over a partition. First Scan the records from Compacted on, to
// learn each key's last offset. Then set Until and Keep, Rewrite the segments in order from the oldest,
// and Finish. It belongs to one goroutine.
type Compaction struct {
	// Until is the offset that Scan has reached. Records from there on are all kept.
	Until int64
	// Keep says whether a record with a key is that key's last.
	Keep func(*record.Record) bool
	// MustStay says whether to keep a tombstone although its delete.retention.ms is over. It may be nil.
	MustStay func(*record.Record) (bool, error)

	p     *Partition
	began moment
	// deleteHorizon is the time after which a tombstone may be dropped, if this pass is the first to see it.
	deleteHorizon int64
	// hasRecords has the producers whose current transaction has a record that this pass has kept.
	hasRecords map[int64]bool
	kept       []bool // whether each record of the current batch is kept
	trimmer    record.Trimmer
}

// NewCompaction starts a pass of compaction. The caller must not run two on one partition at once.
func (p *Partition) NewCompaction() *Compaction {
	now := p.store.clockWatch.now()
	horizon := now.millis + min(p.dir.Settings().DeleteRetentionMs, record.NoEnd-now.millis)
	return &Compaction{p: p, began: now, deleteHorizon: horizon, hasRecords: map[int64]bool{}}
}

// Scan visits the committed records with offsets in [from, to), until visit returns false.
// It returns the offset that it has reached, also with an error.
func (c *Compaction) Scan(ctx context.Context, from, to int64, visit func(*record.Record) bool) (int64, error) {
	w := segment.Walker{CommittedOnly: true}
	defer w.Release()
	for _, seg := range c.p.segmentsWith(from, to) {
		err := w.StartNear(ctx, seg, from)
		long := seg.NewLongRead("reading keys")
		for err == nil {
			err = long.Step(ctx, w.At().Position)
			if err == nil {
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

// explain notes any damage in err for Stats, and adds that compaction cannot go past it.
func (c *Compaction) explain(err error) error {
	if d, ok := errors.AsType[*segment.DamageError](err); ok {
		return fmt.Errorf("compaction stops at damage: %w", c.p.dir.NoteDamage(d))
	}
	return err
}

// Rewrite replaces the segments whose base offsets are in [from, to) by one with only the records that survive
// compaction. The last segment is never among them. It fails with ESTALE if retention removes them first.
func (c *Compaction) Rewrite(ctx context.Context, from, to int64) error {
	c.p.rewriting.Lock()
	defer c.p.rewriting.Unlock()
	segments := c.p.segments.All()
	old := segments[segment.Covering(segments, from):segment.Covering(segments, to)]
	if len(old) == 0 || old[0].Base != from {
		return segment.ErrGone
	}
	if old[len(old)-1].Limit().Offset > c.p.segments.FirstOpen() {
		return fault.New(syscall.EINVAL, "the segments reach into an open transaction")
	}
	hadRecords := c.hasRecords
	changed, err := c.p.Rewrite(ctx, old, func(out *segment.Rewriting) (bool, error) {
		c.hasRecords = maps.Clone(hadRecords) // On a full disk this function runs twice, and must start afresh.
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
	// The segment stays as it is, but Kafka's .snapshot file of producers beside it must go. That file may
	// list a transaction as open whose marker this pass drops from a later segment.
	return old[0].RemoveProducerState()
}

// Finish durably notes that every segment below Until is compacted, so that the next pass scans from there.
func (c *Compaction) Finish() error {
	if c.Until <= c.p.Compacted() {
		return nil
	}
	return c.p.durability.change(func(s *state) { s.Compacted = c.Until })
}

// copySurvivors adds to out what compaction keeps of seg, and reports whether that differs from seg.
func (c *Compaction) copySurvivors(ctx context.Context, seg *segment.Segment, out *segment.Rewriting) (changed bool, err error) {
	w := segment.Walker{CommittedOnly: true}
	defer w.Release()
	if err := w.StartAtBeginning(ctx, seg); err != nil {
		return false, err
	}
	long := seg.NewLongRead("compacting")
	for {
		if err := long.Step(ctx, w.At().Position); err != nil {
			return false, err
		}
		b, err := w.NextBatch(0, record.NoEnd)
		if errors.Is(err, io.EOF) {
			return changed, nil
		} else if err != nil {
			return false, err
		}
		trimmed, err := c.copyBatch(&w, b, out)
		if errors.Is(err, io.EOF) { // The walker gives EOF for a batch whose transaction is undecided.
			return false, fault.Of(segment.ErrInconsistent, "no marker ends the transaction at offset %d", b.FirstOffset())
		} else if err != nil {
			return false, err
		}
		changed = changed || trimmed
	}
}

// copyBatch adds to out what compaction keeps of a batch, and reports whether that differs from the batch.
//
// A tombstone outlives the values that it deletes by delete.retention.ms, so that readers can learn of it.
// The first pass over it writes a delete horizon into its batch, and a pass after that time drops it. The
// marker that ends a transaction goes the same way, once none of the transaction's records are left.
func (c *Compaction) copyBatch(w *segment.Walker, b record.Batch, out *segment.Rewriting) (changed bool, err error) {
	isSpareMarker := false
	if b.Control() {
		if ends, _ := b.Marker(); ends {
			isSpareMarker = !c.hasRecords[b.Producer().ID]
			delete(c.hasRecords, b.Producer().ID)
		}
		w.Open(b)
	} else if err := w.Decode(b); err != nil {
		return false, err
	}
	tally, needsHorizon, err := c.chooseRecords(w, b, isSpareMarker)
	if err != nil {
		return false, err
	}
	horizon := b.DeleteHorizon()
	if tally.Records == 0 {
		// Dropping a plain empty batch is no reason to rewrite a segment: the last pass may have put it there.
		return b.Magic() < 2 || b.Count() > 0 || horizon >= 0, nil
	}
	if b.Transactional() && !b.Control() {
		c.hasRecords[b.Producer().ID] = true
	}
	if !needsHorizon {
		horizon = record.NoTimestamp
	} else if horizon < 0 && b.LastOffset() < c.Until {
		horizon = c.deleteHorizon
	}
	if horizon == b.DeleteHorizon() && !slices.Contains(c.kept, false) {
		return false, out.Add(b, tally)
	}

	c.trimmer.Begin(b, horizon)
	for _, keep := range c.kept {
		if keep {
			c.trimmer.Add(w.Next())
		} else {
			w.PassOver()
		}
	}
	trimmed, fits := c.trimmer.Finish()
	if !fits {
		return false, fault.New(syscall.EMSGSIZE, "the batch at offset %d would grow past %d MiB", b.FirstOffset(), record.MaxSize>>20)
	}
	return true, out.Add(trimmed, tally)
}

// chooseRecords fills c.kept for the batch that w has open, and returns the totals of the kept records.
// needsHorizon means that they include a tombstone or a marker that a later pass should drop.
func (c *Compaction) chooseRecords(w *segment.Walker, b record.Batch, isSpareMarker bool) (tally record.Tally, needsHorizon bool, err error) {
	isExpired := b.LastOffset() < c.Until && c.p.isPastHorizon(b.DeleteHorizon(), c.began)
	c.kept = c.kept[:0]
	err = w.Preview(func(r *record.Record) (err error) {
		keep := b.Control() || r.Offset >= c.Until || r.Offset >= c.p.Start() && (r.Key == nil || c.Keep(r))
		expires := isSpareMarker || r.Key != nil && r.Value == nil
		if keep && expires && isExpired {
			keep = false
			if !isSpareMarker && c.MustStay != nil {
				keep, err = c.MustStay(r)
			}
		}
		c.kept = append(c.kept, keep)
		if keep {
			tally.Add(r)
			needsHorizon = needsHorizon || expires
		}
		return err
	})
	return tally, needsHorizon, err
}

// isPastHorizon reports whether the tombstones of a batch may be dropped, given its delete horizon, which is -1
// if it has none. They get all of delete.retention.ms again if the partition has been copied or restored.
func (p *Partition) isPastHorizon(horizon int64, now moment) bool {
	wait := p.dir.Settings().DeleteRetentionMs
	if horizon < 0 || p.arrival.At != 0 && now.since(p.arrival.At) < wait {
		return false
	}
	setAt := horizon - wait
	return horizon <= now.millis-now.steps.SkippedSince(setAt)
}
