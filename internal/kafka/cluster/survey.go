package cluster

import (
	"cmp"
	"context"
	"slices"

	"github.com/twmb/franz-go/pkg/kadm"

	"topicfs/internal/backend"
	"topicfs/internal/syntax/name"
)

// Survey describes the partitions that are being fetched. In an outage it leaves their cursors out.
func (c *Cluster) Survey(context.Context) (all []backend.Surveyed) {
	var replicas []*replica
	c.mu.Lock()
	for _, t := range c.topics {
		for _, p := range t.partitions {
			if p.replica != nil {
				replicas = append(replicas, p.replica)
			}
		}
	}
	c.mu.Unlock()
	var groups kadm.FetchOffsetsResponses
	_ = c.attempt(c.ctx, func(ctx context.Context) (err error) { // There is one attempt only, since monitoring must not wait.
		groups, err = c.groupOffsets(ctx)
		return err
	})
	down := c.unreachable() != nil
	for _, r := range replicas {
		s := backend.Surveyed{
			Topic: r.p.topic.name, Number: r.p.number, Log: r.log, Cleaner: c.cleaner.Status(r.log), Cursors: map[string]int64{},
			Stale: down || r.state().lastErr != nil,
		}
		if last := r.p.plainProducer.fault.Load(); last != nil {
			s.Refusing = *last != nil
		}
		for group, response := range groups {
			if offset, ok := r.p.committed(response.Fetched); ok {
				s.Cursors[name.CursorOf(group)] = offset
			}
		}
		all = append(all, s)
	}
	slices.SortFunc(all, func(a, b backend.Surveyed) int { return cmp.Or(cmp.Compare(a.Topic, b.Topic), a.Number-b.Number) })
	return all
}
