package cleaner

import "topicfs/engine/partition"

// pack packs the partition's segments of small batches, from the oldest on. To make room it packs only one, since
// writers may be waiting, and the quota asks again if that was not enough.
func (c *Cleaner) pack(p *partition.Partition, why reason) error {
	urgency := map[reason]partition.Urgency{scheduled: partition.Routinely, asked: partition.OnRequest, forRoom: partition.ForRoom}[why]
	// The goal is fixed at the start, so that a fast writer cannot prolong the work for ever.
	for from, goal := int64(0), p.LogEnd(); ; {
		next, found, err := p.NextToPack(c.ctx, from, urgency)
		if err != nil || !found || next.Base >= goal {
			return err
		}
		saved, err := c.packSegment(p, next.Base)
		if err != nil || saved > 0 && why == forRoom {
			return err
		}
		from = next.Base + 1
	}
}

func (c *Cleaner) packSegment(p *partition.Partition, base int64) (saved int64, err error) {
	if err := c.rewriteTurn.Acquire(c.ctx); err != nil {
		return 0, err
	}
	defer c.rewriteTurn.Unlock()
	saved, err = p.Pack(c.ctx, base)
	if saved > 0 {
		c.logger.Info("packed a segment", "partition", p.Name(), "segment", base, "saved_bytes", saved)
	}
	return saved, err
}
