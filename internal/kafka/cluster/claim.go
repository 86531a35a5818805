package cluster

import (
	"context"
	"errors"
	"syscall"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"topicfs/internal/backend"
	"topicfs/internal/sys/fault"
)

// claim is the right to move a group's cursor in a partition. A member has it for its own partitions, and anyone
// has it while the group has no members.
type claim interface {
	// confirm asks the group's coordinator whether the claim holds.
	confirm(ctx context.Context) error
	// move has a holder's transaction move the cursor, if the claim holds.
	move(ctx context.Context, h *holder, offset int64) error
}

func (p *remotePartition) Begin(ctx context.Context, cursor string) (backend.Transaction, error) {
	group, err := groupOf(cursor)
	if err != nil {
		return nil, err
	}
	return p.begin(ctx, group, outsiderClaim{p.topic, group})
}

func (m *member) Begin(ctx context.Context, number int) (backend.Transaction, error) {
	p, err := m.t.remotePartition(number)
	if err != nil {
		return nil, err
	}
	return p.begin(ctx, m.group, memberClaim{m, number})
}

type memberClaim struct {
	*member
	number int
}

func (c memberClaim) confirm(ctx context.Context) error {
	return c.t.ask(ctx, "begin the transaction", func(ctx context.Context) error {
		return c.asOwner(c.number, func(as membership) error {
			request := kmsg.NewPtrHeartbeatRequest()
			request.Group = c.group
			request.MemberID = as.id
			request.Generation = as.generation
			request.InstanceID = as.instance
			response, err := request.RequestWith(ctx, c.t.c.client)
			if err != nil || response.ErrorCode == kerr.RebalanceInProgress.Code {
				return err // A member keeps its partitions until the rebalance ends.
			}
			return kerr.ErrorForCode(response.ErrorCode)
		})
	})
}

func (c memberClaim) move(ctx context.Context, h *holder, offset int64) error {
	return c.t.ask(ctx, "move the cursor", func(ctx context.Context) error {
		return c.asOwner(c.number, func(as membership) error { return h.addOffset(ctx, offset, as) })
	})
}

type outsiderClaim struct {
	t     *topic
	group string
}

func (c outsiderClaim) confirm(ctx context.Context) error {
	var members int
	err := c.t.ask(ctx, "look for the consumer group's members", func(ctx context.Context) (err error) {
		members, err = c.t.c.countMembers(ctx, c.group)
		return err
	})
	if err == nil && members > 0 {
		return fault.New(syscall.EBUSY, "consumer group %q has live members; stop them, or use another name", c.group)
	}
	return err
}

// move looks for members itself. Kafka refuses an outsider's plain commit while there are any, but not one in a transaction.
func (c outsiderClaim) move(ctx context.Context, h *holder, offset int64) error {
	if err := c.confirm(ctx); err != nil {
		return err
	}
	return c.t.ask(ctx, "move the cursor", func(ctx context.Context) error {
		return h.addOffset(ctx, offset, membership{generation: -1})
	})
}

// countMembers counts a group's members, on either of Kafka's two protocols.
func (c *Cluster) countMembers(ctx context.Context, group string) (int, error) {
	classic, err := c.admin.DescribeGroups(ctx, group)
	if err == nil {
		err = classic[group].Err
	}
	isUnknown := errors.Is(err, kerr.GroupIDNotFound) || err == nil && classic[group].State == "Dead"
	if !isUnknown {
		return len(classic[group].Members), err
	}
	newer, _ := c.admin.DescribeConsumerGroups(ctx, group) // This fails if the brokers lack the protocol, or the group.
	return len(newer[group].Members), nil
}
