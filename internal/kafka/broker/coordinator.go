package broker

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"topicfs/internal/backend"
	"topicfs/internal/syntax/name"
	"topicfs/internal/sys/clock"
	"topicfs/internal/sys/handover"
)

// coordinator has the groups that have members. Each change is saved for the next worker before any
// member hears of it, so a restart costs no rebalance.
type coordinator struct {
	commons *backend.Commons
	saved   handover.Store
	clock   clock.Clock

	mu      sync.Mutex // guards the fields below
	groups  map[string]*group
	offered []string // the latest member ids that were given out, and that nobody has joined with yet
	closed  bool
}

func newCoordinator(commons *backend.Commons, opts Options) *coordinator {
	c := &coordinator{commons: commons, saved: opts.Handover, clock: opts.Clock, groups: map[string]*group{}}
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, key := range c.saved.Keys(handover.Group) {
		g, found := handover.Load[*group](c.saved, key)
		if !found {
			continue
		}
		if err := c.add(g); err != nil {
			continue // Its members will be told that they are unknown, and will join again.
		}
		g.since = c.clock.Now()
		for _, m := range g.Members {
			m.heard = g.since
		}
		c.settle(g)
	}
	return c
}

func (c *coordinator) close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.closed = true
	for _, g := range c.groups {
		g.timer.Stop()
	}
}

// add takes the group's cursors for its members. If a program has locked one, it fails with a code that
// makes consumers try again, so they take over once the lock is gone.
func (c *coordinator) add(g *group) error {
	release, ok := c.commons.ClaimForGroup(name.CursorOf(g.ID))
	if !ok {
		return refuse(kerr.CoordinatorLoadInProgress, "group %.200q must wait, since `topicfs consume` or another program has locked a cursor of that name", g.ID)
	}
	g.release, c.groups[g.ID] = release, g
	return nil
}

// settle must be called after each change to a group. It drops the members that are overdue, starts the next
// generation if all have joined, saves the group, and only then answers the requests that wait.
func (c *coordinator) settle(g *group) {
	now := c.clock.Now()
	key := handover.Key{Kind: handover.Group, Name: name.CursorOf(g.ID)}
	for _, m := range slices.Clone(g.Members) {
		if at, applies := g.deadline(m); applies && !now.Before(at) {
			g.remove(m, now)
		}
	}
	if g.timer != nil {
		g.timer.Stop()
	}
	if len(g.Members) == 0 {
		c.saved.Apply(handover.Delete(key))
		delete(c.groups, g.ID)
		g.release()
		return
	}
	if g.allHaveJoined() {
		g.startGeneration(now)
	}
	c.saved.Apply(handover.Put(key, g))
	g.answerWaiting(now)

	wait := maxSession
	for _, m := range g.Members {
		if at, applies := g.deadline(m); applies {
			wait = min(wait, at.Sub(now))
		}
	}
	g.timer = c.clock.AfterFunc(wait, func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		if c.groups[g.ID] == g && !c.closed {
			c.settle(g)
		}
	})
}

// join returns the channel on which the answer will come. If confirms is set, a new member is first given
// only its id, and must join again with it.
func (c *coordinator) join(id, protocolType string, joiner *member, confirms bool) <-chan joined {
	c.mu.Lock()
	defer c.mu.Unlock()
	answer := make(chan joined, 1)
	g := cmp.Or(c.groups[id], &group{ID: id, ProtocolType: protocolType, State: empty})
	old, err := g.find(claim{member: joiner.ID, instance: joiner.Instance})
	if joiner.ID == "" || errors.Is(err, kerr.UnknownMemberID) && slices.Contains(c.offered, joiner.ID) {
		err = nil
	}
	switch {
	case protocolType == "" || protocolType != g.ProtocolType || g.common(joiner, old) == "":
		err = kerr.InconsistentGroupProtocol
	case err == nil && old == nil:
		err = c.admit(g, joiner, confirms)
	case err == nil:
		g.readmit(old, joiner, c.clock.Now())
	}
	if err != nil {
		answer <- joined{err: err, memberID: joiner.ID}
		return answer
	}
	joiner.joining = answer
	c.settle(g)
	return answer
}

func newMemberID(m *member) string {
	return fmt.Sprintf("%.100s-%s", cmp.Or(m.Instance, m.ClientID), rand.Text())
}

func (c *coordinator) admit(g *group, joiner *member, confirms bool) error {
	members := 0
	for _, other := range c.groups {
		members += len(other.Members)
	}
	if members >= maxMembers {
		return refuse(kerr.GroupMaxSizeReached, "the groups have %d members already", maxMembers)
	}
	if joiner.ID == "" {
		joiner.ID = newMemberID(joiner)
		if confirms && joiner.Instance == "" {
			c.offered = append(c.offered[max(0, len(c.offered)+1-maxMembers):], joiner.ID)
			return kerr.MemberIDRequired
		}
	}
	if len(g.Members) == 0 {
		if err := c.add(g); err != nil {
			return err
		}
	}
	c.offered = slices.DeleteFunc(c.offered, func(id string) bool { return id == joiner.ID })
	g.Members = append(g.Members, joiner)
	g.rebalance(c.clock.Now())
	return nil
}

// readmit replaces a member that joins again. It starts a rebalance only if that could change the assignments.
func (g *group) readmit(old, joiner *member, now time.Time) {
	i := slices.Index(g.Members, old)
	g.Members[i] = joiner
	joiner.Assignment = old.Assignment
	if joiner.ID == "" { // A static member has restarted, so its old process is fenced off.
		joiner.ID = newMemberID(joiner)
		old.dismiss(kerr.FencedInstanceID)
		if g.State != stable || g.elect() != g.Protocol {
			g.rebalance(now)
		}
		return
	}
	old.dismiss(kerr.RebalanceInProgress)
	isLeader := i == 0
	if !joiner.hasSameProtocols(old) || isLeader && g.State == stable {
		g.rebalance(now)
	}
}

// check finds the member that a request is from, and notes that it is alive. The caller holds mu.
func (c *coordinator) check(who claim) (*group, *member, error) {
	g := c.groups[who.group]
	if g == nil || who.member == "" {
		return nil, nil, kerr.UnknownMemberID
	}
	m, err := g.find(who)
	if err != nil {
		return nil, nil, err
	}
	if who.generation != g.Generation {
		return nil, nil, kerr.IllegalGeneration
	}
	m.heard = c.clock.Now()
	return g, m, nil
}

// hear notes that a member is alive. It returns RebalanceInProgress if the group is in the given state.
func (c *coordinator) hear(who claim, rebalancing state) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	g, _, err := c.check(who)
	if err == nil && g.State == rebalancing {
		return kerr.RebalanceInProgress
	}
	return err
}

// mayCommit returns why a client may not commit offsets, or nil. One that is not a member may do so only
// while the group has no members and none of its cursors is locked.
func (c *coordinator) mayCommit(who claim) error {
	hasMembers, isLocked := c.commons.UsersOf(name.CursorOf(who.group))
	if who.generation < 0 && !hasMembers && !isLocked {
		return nil
	}
	return c.hear(who, completing)
}

func (c *coordinator) sync(who claim, assignments map[string][]byte) <-chan synced {
	c.mu.Lock()
	defer c.mu.Unlock()
	answer := make(chan synced, 1)
	g, m, err := c.check(who)
	if err == nil && g.State == preparing {
		err = kerr.RebalanceInProgress
	}
	if err != nil {
		answer <- synced{err: err}
		return answer
	}
	m.dismiss(kerr.RebalanceInProgress)
	m.syncing = answer
	if g.State == completing && m == g.Members[0] {
		for _, m := range g.Members {
			m.Assignment = assignments[m.ID]
		}
		g.enter(stable, c.clock.Now())
	}
	c.settle(g)
	return answer
}

func (c *coordinator) leave(who claim) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	g := cmp.Or(c.groups[who.group], new(group))
	m, err := g.find(who)
	if err == nil {
		g.remove(m, c.clock.Now())
		c.settle(g)
	}
	return err
}

func (c *coordinator) ids() []string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Sorted(maps.Keys(c.groups))
}

func (c *coordinator) describe(id string) (_ kmsg.DescribeGroupsResponseGroup, hasMembers bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	described := kmsg.NewDescribeGroupsResponseGroup()
	g := cmp.Or(c.groups[id], new(group))
	described.Group = id
	described.State = string(g.State)
	described.ProtocolType = g.ProtocolType
	if g.State == stable {
		described.Protocol = g.Protocol
	}
	for _, m := range g.Members {
		shown := kmsg.DescribeGroupsResponseGroupMember{MemberID: m.ID, InstanceID: m.instance(), ClientID: m.ClientID, ClientHost: m.Host, MemberAssignment: m.Assignment}
		if g.State == stable {
			shown.ProtocolMetadata, _ = m.metadata(g.Protocol)
		}
		described.Members = append(described.Members, shown)
	}
	return described, len(g.Members) > 0
}
