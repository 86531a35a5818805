package engine

import (
	"cmp"
	"context"
	"time"
)

const (
	passStepBytes    = 1 << 20
	progressInterval = 2 * time.Second
)

// pass is a read through a segment that may be long: it can be interrupted, and
// it logs how far it has come.
type pass struct {
	what      string
	seg       *segment
	nextCheck int64
}

func (p *Partition) newPass(what string, s *segment) pass { return pass{what: what, seg: s} }

func (p *pass) step(ctx context.Context, position int64) error {
	if position < p.nextCheck {
		return nil
	}
	p.seg.p.logProgress(p.what, p.seg, position, p.nextCheck == 0)
	p.nextCheck = position + passStepBytes
	return cmp.Or(ctx.Err(), p.seg.usable())
}

// progress times a partition's passes as one, since a measuring of many small
// segments is as long as one of a large one.
type progress struct{ began, last time.Time }

func (p *Partition) logProgress(what string, s *segment, position int64, isFirstStep bool) {
	now := p.store.clock.Now()
	p.waking.Lock()
	if isFirstStep && now.Sub(p.progress.last) > progressInterval/2 {
		p.progress.began = now
	}
	p.progress.last = now
	due := now.Sub(p.progress.began) >= progressInterval
	if due {
		p.progress.began = now
	}
	p.waking.Unlock()
	if due {
		p.store.logger.Info(what, "partition", p.name, "segment", s.base, "position", position, "segment_bytes", s.limit().Position, "end", p.End())
	}
}
