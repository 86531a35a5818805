package group

import (
	"github.com/twmb/franz-go/pkg/kerr"

	"topicfs/internal/syntax/name"
)

// MayCommit returns why a client may not commit offsets for some partitions, or nil. One that is not a member
// may do so only while the group has no members and none of its cursors is locked. knowsEpochs says that the
// request's version is one that the consumer protocol can use.
func (c *Coordinator) MayCommit(who Claim, partitions []Partition, knowsEpochs bool) error {
	return c.mayCommit(who, partitions, knowsEpochs, false)
}

// MayCommitInTransaction is MayCommit for a producer. An older one names no member, and may then commit beside the
// group's members. Nor does a rebalance stop it, since the partition's next reader waits for the transaction.
func (c *Coordinator) MayCommitInTransaction(who Claim, partitions []Partition) error {
	return c.mayCommit(who, partitions, true, true)
}

func (c *Coordinator) mayCommit(who Claim, partitions []Partition, knowsEpochs, isInTransaction bool) error {
	hasMembers, isLocked := c.commons.UsersOf(name.CursorOf(who.Group))
	if isLocked {
		return RefuseLocked(kerr.UnknownMemberID, who.Group)
	}
	namesNoMember := who.Member == "" && who.Instance == ""
	if who.Generation < 0 && (!hasMembers || isInTransaction && namesNoMember) {
		return nil
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	g := c.groups[who.Group]
	if g == nil {
		return kerr.UnknownMemberID
	}
	if !g.AssignsItself {
		g, _, err := c.findClassic(who)
		if err == nil && g.State == completing && !isInTransaction {
			return kerr.RebalanceInProgress
		}
		return err
	}
	m := g.members[who.Member]
	switch {
	case m == nil:
		return kerr.UnknownMemberID
	case !m.isClassic() && !knowsEpochs:
		return refuse(kerr.UnsupportedVersion, "a member with group.protocol=consumer must commit with version 9 or later of OffsetCommit")
	case who.Generation == m.Epoch || who.Generation < m.Epoch && m.hasHeldSince(who.Generation, partitions):
		return nil
	}
	return m.errWrongEpoch()
}

// hasHeldSince reports whether a member has had all the partitions from an epoch on. A commit from that epoch
// has then only crossed a heartbeat's answer, and can undo no other member's.
func (m *member) hasHeldSince(epoch int32, partitions []Partition) bool {
	for _, p := range partitions {
		since, isHeld := m.Assigned[p]
		if !isHeld {
			since, isHeld = m.Revoking[p]
		}
		if !isHeld || since > epoch {
			return false
		}
	}
	return true
}

func (m *member) errWrongEpoch() error {
	if m.isClassic() {
		return kerr.IllegalGeneration
	}
	return kerr.StaleMemberEpoch
}

// MayFetchOffsets returns why a client may not read a group's offsets, or nil. Only one that says that it is
// a member under the consumer protocol is checked.
func (c *Coordinator) MayFetchOffsets(who Claim) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	g := c.groups[who.Group]
	if g == nil || !g.AssignsItself || who.Member == "" && who.Generation < 0 {
		return nil
	}
	m := g.members[who.Member]
	if m == nil {
		return kerr.UnknownMemberID
	}
	if who.Generation != m.Epoch {
		return m.errWrongEpoch()
	}
	return nil
}

// Subscriptions returns a function that reports whether any member of a group reads a topic. A member whose
// subscription cannot be decoded counts as reading all. It fails if the members are not consumers.
func (c *Coordinator) Subscriptions(id string) (reads func(topic string) bool, _ error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	g := c.groupOrBlank(id)
	if len(g.members) > 0 && g.ProtocolType != consumerType {
		return nil, kerr.NonEmptyGroup
	}
	topics := map[string]bool{}
	patterns := map[string]bool{}
	readsAll := false
	for _, m := range g.members {
		names := m.Topics
		if !g.AssignsItself {
			subscription, ok := subscriptionOf(m.Protocols[0].Metadata)
			names = subscription.Topics
			readsAll = readsAll || !ok
		}
		for _, topic := range names {
			topics[topic] = true
		}
		patterns[m.Pattern] = true
	}
	for pattern := range patterns {
		for _, topic := range g.match(pattern, c.topics()) {
			topics[topic] = true
		}
	}
	return func(topic string) bool { return readsAll || topics[topic] }, nil
}
