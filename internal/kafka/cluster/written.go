package cluster

import (
	"context"
	"maps"
	"slices"
	"strings"

	"topicfs/internal/backend"
)

// A write returns once the cluster has it. Files that are open already must not end before it, so their
// reads wait for the replica.

// unknownEnd stands for the end of whatever an earlier worker may have written. Only the cluster can tell
// where that is.
const unknownEnd = -1

func (p *remotePartition) noteWritten(end int64) {
	p.c.mu.Lock()
	defer p.c.mu.Unlock()
	if r := p.replica; r != nil && end > 0 && end > p.c.unfetched[r] {
		p.c.unfetched[r] = end
	}
}

// noteWrittenToEnd is noteWritten for what the cluster has appended on this mount's behalf, without telling where.
func (p *remotePartition) noteWrittenToEnd() {
	p.c.mu.Lock()
	r := p.replica
	p.c.mu.Unlock()
	if r == nil {
		return
	}
	_ = p.c.attempt(p.c.ctx, func(ctx context.Context) error { // If this fails, open files get it a moment later.
		end, err := p.listOffset(ctx, latest)
		if err == nil {
			p.noteWritten(end)
		}
		return err
	})
}

// unfetchedAt returns the replicas under a path that lack some of this mount's writes, with the end that
// each must reach. The path is as for backend.Backend's AwaitWritten.
func (c *Cluster) unfetchedAt(path string) map[*replica]int64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	maps.DeleteFunc(c.unfetched, func(r *replica, end int64) bool {
		return r != r.p.replica || end != unknownEnd && r.log.LogEnd() >= end
	})
	found := maps.Clone(c.unfetched)
	maps.DeleteFunc(found, func(r *replica, _ int64) bool { return !r.p.isUnder(path) })
	return found
}

func (p *remotePartition) isUnder(path string) bool {
	return path == backend.AllTopics || path == p.path() || slices.Contains(strings.Split(path, ","), p.topic.name)
}

func (c *Cluster) LacksWritten(path string) (lacks, throttled bool) {
	for r := range c.unfetchedAt(path) {
		lacks = true
		throttled = throttled || r.p.isFetchThrottled()
	}
	return lacks, throttled
}

func (c *Cluster) AwaitWritten(ctx context.Context, path string) error {
	for r, end := range c.unfetchedAt(path) {
		if err := r.awaitWritten(ctx, end); isOutage(err) {
			r.p.warn(errStale, err)
		} else if err != nil {
			return interruptedOr(ctx, cannot("read what this mount has written", err))
		}
	}
	return nil
}

func (r *replica) awaitWritten(ctx context.Context, end int64) error {
	if end != unknownEnd {
		return r.await(ctx, end, -1)
	}
	err := r.catchUp(ctx)
	r.p.c.mu.Lock()
	defer r.p.c.mu.Unlock()
	if err == nil && r.p.c.unfetched[r] == unknownEnd {
		delete(r.p.c.unfetched, r)
	}
	return err
}
