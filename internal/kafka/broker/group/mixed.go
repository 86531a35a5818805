package group

import (
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// This file lets a group change its protocol one member at a time. While it has members of both kinds, the
// coordinator assigns the partitions. A classic member's JoinGroup then counts as a heartbeat of the consumer
// protocol, its SyncGroup fetches the outcome, and its Heartbeat tells it when there is reason to join again.

func subscriptionOf(metadata []byte) (subscription kmsg.ConsumerMemberMetadata, ok bool) {
	err := subscription.ReadFrom(metadata)
	return subscription, err == nil
}

// assignmentOf decodes what a leader gave a member, which is nothing before the member's first generation.
func assignmentOf(m *member) (assignment kmsg.ConsumerMemberAssignment, ok bool) {
	if len(m.Assignment) == 0 {
		return assignment, true
	}
	err := assignment.ReadFrom(m.Assignment)
	return assignment, err == nil
}

// partitionsOf returns a topic's partitions by its id, or none if there is no such topic.
func (known *catalog) partitionsOf(topic string, numbers []int32) (partitions []Partition) {
	if t, exists := known.topics[topic]; exists {
		for _, number := range numbers {
			partitions = append(partitions, Partition{t.ID, number})
		}
	}
	return partitions
}

// ownedIn returns what a classic member was still reading when it joined. It never returns nil.
func (known *catalog) ownedIn(subscription kmsg.ConsumerMemberMetadata) []Partition {
	owned := []Partition{}
	for _, t := range subscription.OwnedPartitions {
		owned = append(owned, known.partitionsOf(t.Topic, t.Partitions)...)
	}
	return owned
}

// checkConvertible fails if the group has classic members whose partitions the coordinator cannot assign.
func (g *group) checkConvertible() error {
	if g.AssignsItself {
		return nil
	}
	for _, m := range g.members {
		_, isSubscription := subscriptionOf(m.Protocols[0].Metadata)
		assignment, isAssignment := assignmentOf(m)
		if g.ProtocolType != consumerType || !isSubscription || !isAssignment || len(assignment.UserData) > 0 {
			return refuse(kerr.GroupIDNotFound, "group %.200q has classic members with an assignor of their own; stop them first, or set group.protocol=classic", g.ID)
		}
	}
	return nil
}

// becomeSelfAssigning puts the group on the consumer protocol, which checkConvertible has allowed. Its classic
// members keep what they have.
func (g *group) becomeSelfAssigning() {
	if g.AssignsItself {
		return
	}
	members := g.inOrder()
	if len(members) == 0 {
		g.Generation = 0
	}
	g.AssignsItself = true
	g.ProtocolType = consumerType
	g.Generation = max(g.Generation, 1) // An epoch of 0 would mean that a member has yet to join.
	g.TargetEpoch = g.Generation
	g.TopicsDigest = nil
	g.planning = planning{}
	g.State = Empty
	g.leader = nil
	g.coordinator.catalog.listed = time.Time{} // The members may have been given a topic that is only a moment old.
	known := g.coordinator.topics()
	for _, m := range members {
		g.dismiss(m, kerr.RebalanceInProgress)
		assignment, _ := assignmentOf(m)
		for _, t := range assignment.Topics {
			for _, p := range known.partitionsOf(t.Topic, t.Partitions) {
				g.take(m, &m.Assigned, p)
			}
		}
		m.Target = m.Assigned.inOrder()
		m.Assignment = nil
		m.due = time.Time{}
		g.unsaved[m] = true
	}
	for _, m := range members {
		subscription, _ := subscriptionOf(m.Protocols[0].Metadata)
		m.subscribe(subscription.Topics)
		// A cooperative member may still be reading what its leader has just taken from it.
		for _, p := range known.ownedIn(subscription) {
			g.take(m, &m.Revoking, p)
		}
	}
}

// becomeClassic hands the assigning back to the members, once only classic ones are left.
func (g *group) becomeClassic() {
	for _, m := range g.members {
		m.Assignment = g.encodeAssigned(m)
		m.Topics = nil
		m.Target = nil
		m.Assigned = nil
		m.Revoking = nil
		g.unsaved[m] = true
	}
	clear(g.owners)
	g.AssignsItself = false
	g.Generation = g.TargetEpoch // No member has heard of a later one.
	g.Protocol = g.elect()
	g.rebalance()
}

// joinMixed answers a classic member's JoinGroup at once. It names no leader, so the member assigns nothing.
func (g *group) joinMixed(m *member, isNew bool) {
	subscription, _ := subscriptionOf(m.Protocols[0].Metadata)
	if m.subscribe(subscription.Topics) || isNew || m.Pattern != "" {
		g.Generation++
	}
	m.Pattern = "" // It may have taken the place of a static member of the other kind.
	m.Assignor = ""
	m.Epoch = max(m.Epoch, joinEpoch)
	if len(m.Revoking) == 0 {
		m.due = time.Time{}
	}
	g.plan()
	g.reconcile(m, g.coordinator.topics().ownedIn(subscription))
	g.answerJoin(m, Joined{MemberID: m.ID, Protocol: g.protocolOf(m), Generation: m.Epoch})
}

// heartbeatMixed has a classic member join again if that would take it nearer to its target.
func (g *group) heartbeatMixed(m *member) error {
	g.plan()
	g.settleIfChanged()
	isFree := func(p Partition) bool { return g.owners[p] == nil }
	if g.isOnTarget(m) || m.Epoch == g.TargetEpoch && len(m.Revoking) == 0 && !slices.ContainsFunc(m.Target, isFree) {
		return nil
	}
	if m.due.IsZero() {
		g.expect(m, m.RebalanceTimeout)
	}
	return kerr.RebalanceInProgress
}

// encodeAssigned returns a member's partitions as a classic leader would have sent them.
func (g *group) encodeAssigned(m *member) []byte {
	var assignment kmsg.ConsumerMemberAssignment
	for _, t := range g.coordinator.topics().named(m.Assigned.inOrder()) {
		assignment.Topics = append(assignment.Topics, kmsg.ConsumerMemberAssignmentTopic{Topic: t.Topic, Partitions: t.Partitions})
	}
	return assignment.AppendTo(nil)
}
