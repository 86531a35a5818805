package broker

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"

	"topicfs/internal/kafka/broker/group"
)

// This file has what the requests about consumer groups share.

func (s *Server) newCoordinator() *group.Coordinator {
	return group.New(group.Options{Commons: s.Shared, Handover: s.Handover, Clock: s.Clock, Topics: s.topicsForGroups})
}

// topicsForGroups returns the topics whose partitions can be assigned.
func (s *Server) topicsForGroups() map[string]group.Topic {
	topics := map[string]group.Topic{}
	for _, t := range s.Store.Topics() {
		shown := partitionsShown(t)
		hasTooManyGaps := shown > max(maxPartitions, t.PartitionCount())
		if shown > 0 && !hasTooManyGaps {
			topics[t.Name()] = group.Topic{ID: t.ID(), Partitions: int32(shown)}
		}
	}
	return topics
}

func (c *connection) client() group.Client { return group.Client{ID: c.clientID, Host: c.clientHost} }

func claimOf(id, member string, instance *string, generation int32) group.Claim {
	return group.Claim{Group: id, Member: member, Instance: textOf(instance), Generation: generation}
}

// explainToMember is explain for an error of the coordinator's. A bare code is part of the protocol, and is not reported.
func (c *connection) explainToMember(err error) (int16, *string) {
	if code, isBare := err.(*kerr.Error); isBare { //nolint:errorlint // A code that is wrapped has a cause to report.
		return code.Code, &code.Description
	}
	return c.explain("", err)
}

func (c *connection) memberCode(err error) int16 {
	code, _ := c.explainToMember(err)
	return code
}

// groupOperations is what a client may do to a group, as bits by Kafka's numbers: read, delete and describe it,
// and describe and alter its settings. There are no ACLs, so that is everything.
const groupOperations = 1<<3 | 1<<6 | 1<<8 | 1<<10 | 1<<11

func await[T any](ctx context.Context, result <-chan T, ifStopped T) T {
	select {
	case r := <-result:
		return r
	case <-ctx.Done():
		return ifStopped
	}
}
