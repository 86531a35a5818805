package cleaner

import (
	"context"
	"errors"
	"syscall"

	"topicfs/engine"
	"topicfs/internal/settings"
)

// compact brings a partition's compaction up to date if that is due or asked for.
func (c *Cleaner) compact(p *engine.Partition, set settings.Settings, asked bool) error {
	if !set.Compact {
		return nil
	}
	work, err := c.plan(p, set)
	if err != nil || !work.due && !asked {
		return err
	}
	select {
	case c.keyMapTurn <- struct{}{}:
		defer func() { <-c.keyMapTurn }()
	case <-c.ctx.Done():
		return c.ctx.Err()
	}
	c.update(p, func(s *status) { s.compacting = true })
	defer c.update(p, func(s *status) { s.compacting = false })

	// A goal that is fixed now keeps a fast writer from prolonging the work for ever.
	for goal, wanted := p.End(), asked; ; wanted = true {
		start := p.Start()
		// Whoever had the turn before may have done the work.
		if work, err = c.plan(p, set); err != nil || len(work.cleanable) == 0 || !work.due && !wanted {
			return err
		}
		reached, err := c.pass(c.ctx, p, work, set)
		if errors.Is(err, syscall.ESTALE) && p.Start() > start && p.Start() < goal {
			continue // retention has taken segments from under it
		} else if errors.Is(err, syscall.ESTALE) && p.Start() > start {
			return nil
		}
		if err != nil || reached >= min(goal, work.end()) {
			return err
		}
	}
}

func (c *Cleaner) plan(p *engine.Partition, set settings.Settings) (plan, error) {
	now := c.clock.Now().UnixMilli()
	segments, err := p.Segments(c.ctx)
	// With no appends, nothing else would roll the records that have waited too long.
	if err == nil && overdue(segments[len(segments)-1], set, now) {
		if err = p.Roll(); err == nil {
			segments, err = p.Segments(c.ctx)
		}
	}
	if err != nil {
		return plan{}, err
	}
	return planCompaction(segments, max(p.Compacted(), p.Start()), set, now), nil
}

// pass compacts as far as one key map reaches, and returns that offset. If it
// meets damage, it compacts the segments before it and then fails.
func (c *Cleaner) pass(ctx context.Context, p *engine.Partition, work plan, set settings.Settings) (int64, error) {
	from := min(work.dirtyFrom, work.end())
	keys, err := newKeyMap(work.end()-from, c.keyMapBytes)
	if err != nil {
		return 0, err
	}
	defer keys.close()
	run := p.NewCompaction(c.clock.Now())
	until, stopped := run.Scan(ctx, from, work.end(), keys.add)
	if stopped != nil && (until == from || !errors.Is(stopped, syscall.EIO)) {
		return 0, stopped
	}
	keys.settle()
	run.Until, run.Keep = until, keys.isLast
	for _, bounds := range group(work.cleanable, until, set) {
		if err := run.Rewrite(ctx, bounds[0], bounds[1]); err != nil {
			return 0, err
		}
	}
	return until, errors.Join(run.Finish(), stopped)
}
