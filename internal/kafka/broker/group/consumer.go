package group

import (
	"crypto/rand"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
)

// A heartbeat has one of these in place of its member's epoch, to join or to leave.
const (
	joinEpoch  = 0
	leaveEpoch = -1
	awayEpoch  = -2 // A static member stops, and its partitions wait for it until its session ends.
)

// consumerType is the protocol type of consumers, as opposed to Connect's workers and the like.
const consumerType = "consumer"

// Beat is a heartbeat of the consumer protocol. A field that is nil, or a time-out that is negative, is as it
// was in the member's last one. An empty Member asks for a new id.
type Beat struct {
	Claim
	Client                  Client
	RebalanceTimeout        time.Duration
	Rack, Pattern, Assignor *string
	Topics                  []string
	Owned                   []Partition
}

// Told is the answer to a Beat.
type Told struct {
	MemberID string
	Epoch    int32
	Interval time.Duration // until the next heartbeat
	// Assigned is what the member may read, or nil if that has not changed.
	Assigned []TopicPartitions
}

func (b Beat) check() error {
	isJoining := b.Generation == joinEpoch
	switch {
	case strings.TrimSpace(b.Group) == "":
		return refuse(kerr.InvalidRequest, "a group needs an id; set group.id")
	case b.Generation < awayEpoch:
		return refuse(kerr.InvalidRequest, "%d is no member epoch", b.Generation)
	case b.Generation == awayEpoch && b.Instance == "":
		return refuse(kerr.InvalidRequest, "only a static member can leave for a while")
	case !isJoining && b.Member == "":
		return refuse(kerr.InvalidRequest, "a heartbeat needs a member id")
	case isJoining && (b.RebalanceTimeout < 0 || b.Topics == nil && b.Pattern == nil):
		return refuse(kerr.InvalidRequest, "a member must join with a rebalance time-out and a subscription")
	case isJoining && (b.Owned == nil || len(b.Owned) > 0):
		return refuse(kerr.InvalidRequest, "a member must join with an empty list of partitions")
	case b.Assignor != nil && assignors[*b.Assignor] == nil:
		return refuse(kerr.UnsupportedAssignor, "there is no assignor %.50q; set group.remote.assignor to uniform or range", *b.Assignor)
	}
	size := len(b.Group) + len(b.Member) + len(b.Instance)
	for _, topic := range b.Topics {
		size += len(topic)
	}
	if b.Rack != nil {
		size += len(*b.Rack)
	}
	if b.Pattern != nil {
		if err := checkPattern(*b.Pattern); err != nil {
			return err
		}
	}
	return checkSize(size)
}

// isFull reports whether the member has sent all its fields. Clients do so after an error or a lost answer.
func (b Beat) isFull() bool {
	return b.RebalanceTimeout >= 0 && (b.Topics != nil || b.Pattern != nil) && b.Owned != nil
}

// Beat takes a heartbeat of the consumer protocol, with which a member joins, stays or leaves.
func (c *Coordinator) Beat(b Beat) (Told, error) {
	if err := b.check(); err != nil {
		return Told{}, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	g := c.groupOrBlank(b.Group)
	m, err := g.memberFor(b)
	if err != nil {
		return Told{}, err
	}
	g.hear(m)
	told := Told{MemberID: m.ID, Epoch: b.Generation}
	switch b.Generation {
	case leaveEpoch:
		g.expel(m)
	case awayEpoch:
		g.keepPlace(m)
	default:
		told = g.guide(m, b)
	}
	g.settleIfChanged()
	return told, nil
}

// settleIfChanged spares the usual heartbeat a save. Under the consumer protocol, every change to the group
// puts some member into g.unsaved.
func (g *group) settleIfChanged() {
	if len(g.unsaved) > 0 {
		g.settle()
	}
}

// memberFor returns the member that a heartbeat is from. It changes nothing if it fails.
//
// For a group that it does not know, Kafka gives a code at which clients stop. Here an unmount forgets the
// members, so they get the code at which they join again.
func (g *group) memberFor(b Beat) (*member, error) {
	if b.Generation == joinEpoch {
		return g.enrol(b)
	}
	m, err := g.find(b.Claim)
	if err != nil {
		return nil, err
	}
	if m.isClassic() {
		return nil, kerr.UnknownMemberID
	}
	// The answer that raised the member's epoch may have been lost. That is harmless if it reads nothing that it should not.
	isUnassigned := func(p Partition) bool { return !m.Assigned.has(p) }
	missedAnswer := b.Generation == m.PreviousEpoch && b.Generation < m.Epoch && b.Owned != nil && !slices.ContainsFunc(b.Owned, isUnassigned)
	if b.Generation > 0 && b.Generation != m.Epoch && !missedAnswer {
		return nil, kerr.FencedMemberEpoch
	}
	return m, nil
}

// enrol returns the member for a heartbeat that joins. That is a new one, one that was fenced and joins
// again, or a static one whose place is taken over.
func (g *group) enrol(b Beat) (*member, error) {
	if b.Member == "" {
		b.Member = rand.Text()
	}
	m := g.members[b.Member]
	if m != nil && (m.Instance != b.Instance && b.Instance != "" || m.isClassic()) {
		return nil, refuse(kerr.InvalidRequest, "another member of group %.200q has the id %.100q", g.ID, b.Member)
	}
	if holder := g.instances[b.Instance]; holder != nil && holder != m {
		if holder.Epoch != awayEpoch && !holder.isClassic() {
			return nil, refuse(kerr.UnreleasedInstanceID, "a live member of group %.200q has the group.instance.id %.100q", g.ID, b.Instance)
		}
		m = holder
	}
	if err := g.checkConvertible(); err != nil {
		return nil, err
	}
	if err := g.checkRoomToAssign(); err != nil {
		return nil, err
	}
	if m == nil {
		if err := g.coordinator.makeRoom(g); err != nil {
			return nil, err
		}
	}
	g.becomeSelfAssigning()
	if m == nil {
		m = &member{ID: b.Member, Instance: b.Instance, SessionTimeout: consumerSession}
		g.add(m)
		return m, nil
	}
	g.unindex(m)
	m.ID = b.Member
	m.Protocols = nil
	m.SessionTimeout = consumerSession
	m.due = time.Time{} // Joining is all that a rebalance could still be waiting for.
	g.index(m)
	g.hear(m)
	g.watch(m)
	return m, nil
}

// checkRoomToAssign bounds the memory of the assignments, by refusing a further group once they are many.
func (g *group) checkRoomToAssign() error {
	if g.AssignsItself && len(g.members) > 0 {
		return nil
	}
	assigned := 0
	for _, other := range g.coordinator.groups {
		assigned += len(other.owners)
	}
	if assigned >= maxAssigned {
		return refuse(kerr.GroupMaxSizeReached, "the groups with group.protocol=consumer have %d partitions already, and the limit is %d", assigned, maxAssigned)
	}
	return nil
}

// keepPlace keeps the partitions of a static member that stops, but for those that it was giving up.
func (g *group) keepPlace(m *member) {
	m.Epoch = awayEpoch
	g.finishRevoking(m)
	for p := range m.Assigned {
		m.Assigned[p] = joinEpoch
	}
}

// guide notes what a member says of itself, and takes it a step towards its target.
func (g *group) guide(m *member, b Beat) Told {
	g.note(m, b)
	g.plan()
	hasChanged := g.reconcile(m, b.Owned)
	told := Told{MemberID: m.ID, Epoch: m.Epoch, Interval: heartbeatInterval}
	if hasChanged || b.isFull() {
		told.Assigned = byTopic(m.Assigned.inOrder())
	}
	if !g.isOnTarget(m) || g.TargetEpoch != g.Generation {
		told.Interval = max(hurriedInterval, g.pause())
	}
	return told
}

// note takes the fields that a heartbeat has. A change that bears on the targets starts a new epoch.
func (g *group) note(m *member, b Beat) {
	before := *m
	m.ClientID = b.Client.ID
	m.Host = b.Client.Host
	if b.Generation == joinEpoch { // A process that takes a static member's place keeps none of its subscription.
		m.Pattern = ""
		m.Assignor = ""
	}
	if b.RebalanceTimeout >= 0 {
		m.RebalanceTimeout = b.RebalanceTimeout
	}
	if b.Rack != nil {
		m.Rack = *b.Rack
	}
	if b.Pattern != nil {
		m.Pattern = *b.Pattern
	}
	if b.Assignor != nil {
		m.Assignor = *b.Assignor
	}
	hasNewTopics := (b.Topics != nil || b.Generation == joinEpoch) && m.subscribe(b.Topics)
	if hasNewTopics || m.Pattern != before.Pattern || m.Assignor != before.Assignor {
		g.Generation++
		g.unsaved[m] = true
	}
	if m.RebalanceTimeout != before.RebalanceTimeout || m.Rack != before.Rack {
		g.unsaved[m] = true
	}
}

// subscribe sets a member's topics, and reports whether that is a change.
func (m *member) subscribe(topics []string) bool {
	before := m.Topics
	distinct := slices.Compact(slices.Sorted(slices.Values(topics)))
	m.Topics = slices.Clone(distinct) // The copy lets go of the memory that the repeats took.
	return !slices.Equal(m.Topics, before)
}

func (g *group) isOnTarget(m *member) bool {
	return m.Epoch == g.TargetEpoch && len(m.Revoking) == 0 && len(m.Assigned) == len(m.Target)
}

// reconcile takes a member a step towards its target, and reports whether its assignment has changed. The
// member first gives up what is not in its target. Only then does it get the target's epoch, and those of the
// target's partitions that nobody else has. owned is what it says that it reads, or nil if it does not say.
func (g *group) reconcile(m *member, owned []Partition) (hasChanged bool) {
	mayRead := func(h holdings) bool {
		return len(h) > 0 && (owned == nil || slices.ContainsFunc(owned, h.has))
	}
	if g.isOnTarget(m) || mayRead(m.Revoking) {
		return false
	}
	if len(m.Revoking) > 0 {
		g.finishRevoking(m)
	}
	surplus := maps.Clone(m.Assigned)
	for _, p := range m.Target {
		delete(surplus, p)
	}
	if len(surplus) > 0 {
		hasChanged = true
		maps.DeleteFunc(m.Assigned, func(p Partition, _ int32) bool { return surplus.has(p) })
		m.Revoking = surplus
		g.unsaved[m] = true
		if mayRead(surplus) {
			g.expect(m, m.RebalanceTimeout)
			return true
		}
		g.finishRevoking(m)
	}
	if m.Epoch != g.TargetEpoch {
		m.PreviousEpoch = m.Epoch
		m.Epoch = g.TargetEpoch
		g.unsaved[m] = true
	}
	for _, p := range m.Target {
		if g.take(m, &m.Assigned, p) {
			hasChanged = true
		}
	}
	return hasChanged
}

// take puts a partition into one of a member's holdings, unless it has an owner. It reports whether it did.
func (g *group) take(m *member, into *holdings, p Partition) bool {
	if g.owners[p] != nil {
		return false
	}
	if *into == nil {
		*into = holdings{}
	}
	(*into)[p] = m.Epoch
	g.owners[p] = m
	g.unsaved[m] = true
	return true
}

func (g *group) finishRevoking(m *member) {
	g.free(m.Revoking)
	m.Revoking = nil
	m.due = time.Time{}
	g.unsaved[m] = true
}

func (g *group) free(partitions holdings) {
	for p := range partitions {
		delete(g.owners, p)
	}
}
