package cleaner

import (
	"context"
	"errors"
	"syscall"

	"topicfs/engine/keys"
	"topicfs/engine/partition"
	"topicfs/internal/data/record"
	"topicfs/internal/syntax/settings"
	"topicfs/internal/sys/clock"
	"topicfs/internal/sys/fault"
)

// compact brings a partition's compaction up to date if that is due or asked for.
func (c *Cleaner) compact(p *partition.Partition, set settings.Settings, why reason) error {
	if !set.Compact {
		return nil
	}
	wanted := why != scheduled
	if why == forRoom || p.IsOutOfSpace() && p.Compacted() < p.End() {
		if err := p.Roll(); err != nil {
			return err
		}
		wanted = true
	}
	work, err := c.plan(p, set)
	if err != nil || !work.due && !wanted {
		return err
	}
	if err := c.rewriteTurn.Acquire(c.ctx); err != nil {
		return err
	}
	defer c.rewriteTurn.Unlock()
	c.update(p, func(s *status) { s.compacting = true })
	defer c.update(p, func(s *status) { s.compacting = false })

	// The goal is fixed at the start, so that a fast writer cannot prolong the work for ever.
	for goal := p.End(); ; wanted = true {
		start := p.Start()
		// Plan again: the last pass, or a compaction that had the turn before, may have done the work.
		if work, err = c.plan(p, set); err != nil || len(work.cleanable) == 0 || !work.due && !wanted {
			return err
		}
		reached, err := c.pass(c.ctx, p, work, set)
		if errors.Is(err, syscall.ESTALE) && p.Start() > start && p.Start() < goal {
			continue // Retention has deleted segments during the pass.
		} else if errors.Is(err, syscall.ESTALE) && p.Start() > start {
			return nil
		}
		if err != nil || reached >= min(goal, work.end()) {
			return err
		}
	}
}

func (c *Cleaner) plan(p *partition.Partition, set settings.Settings) (plan, error) {
	segments, err := p.Segments(c.ctx)
	// Only sealed segments are compacted, and with no appends nothing else would roll this one.
	if err == nil && overdue(segments[len(segments)-1], set) {
		if err = p.Roll(); err == nil {
			segments, err = p.Segments(c.ctx)
		}
	}
	if err != nil {
		return plan{}, err
	}
	// Tombstones that had to stay are still expired, and must not start a pass at every check.
	if c.clock.Now().Sub(c.statusOf(p).keptTombstones).Abs() < clock.Millis(set.DeleteRetentionMs) {
		for i := range segments {
			segments[i].HasExpiredTombstones = false
		}
	}
	return planCompaction(segments, max(p.Compacted(), p.Start()), set), nil
}

// pass compacts as far as one key map reaches, and returns that offset. If it
// meets damage, it compacts the segments before it and then fails.
func (c *Cleaner) pass(ctx context.Context, p *partition.Partition, work plan, set settings.Settings) (int64, error) {
	from := min(work.dirtyFrom, work.end())
	keys, err := newKeyMap(work.end()-from, c.keyMapBytes)
	if err != nil {
		return 0, err
	}
	defer keys.close()
	run := p.NewCompaction()
	until, scanErr := run.Scan(ctx, from, work.end(), keys.add)
	if scanErr != nil && (until == from || !errors.Is(scanErr, syscall.EIO)) {
		return 0, scanErr
	}
	keys.insertWaiting()
	guard := tombstoneGuard{indexes: c.store.Keys(), others: p.Others()}
	run.Until, run.Keep = until, keys.isLast
	run.MustStay = func(tombstone *record.Record) (bool, error) { return guard.mustStay(ctx, tombstone) }
	set.SegmentBytes = min(set.SegmentBytes, p.LargestRewrite())
	for _, bounds := range group(work.cleanable, until, set) {
		if err := run.Rewrite(ctx, bounds[0], bounds[1]); err != nil {
			return 0, err
		}
	}
	if guard.hasKeptAny {
		c.update(p, func(s *status) { s.keptTombstones = c.clock.Now() })
	}
	return until, errors.Join(run.Finish(), scanErr)
}

// tombstoneGuard keeps, during one pass, each expired tombstone that hides a value in another partition.
type tombstoneGuard struct {
	indexes *keys.Indexes
	others  []*partition.Partition
	// cannotTell means that the disk has no room for the key indexes of the others.
	cannotTell bool
	hasKeptAny bool
}

func (g *tombstoneGuard) mustStay(ctx context.Context, tombstone *record.Record) (bool, error) {
	if !g.cannotTell {
		hides, err := g.indexes.HidesValue(ctx, tombstone, g.others)
		g.cannotTell = fault.IsFull(err)
		if !hides && !g.cannotTell {
			return false, err
		}
	}
	g.hasKeptAny = true
	return true, nil
}
