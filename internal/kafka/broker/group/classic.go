package group

import (
	"bytes"
	"errors"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// Protocol is one way of assigning partitions that a classic member has, with its subscription.
type Protocol struct {
	Name     string `cbor:"name,omitempty"`
	Metadata []byte `cbor:"metadata,omitempty"`
}

// Joiner is a classic member's request to join. The coordinator keeps its slices.
type Joiner struct {
	Claim
	Client                           Client
	SessionTimeout, RebalanceTimeout time.Duration
	ProtocolType                     string
	Protocols                        []Protocol // in order of preference
	// ConfirmsID says that a new member is first given only its id, and must join again with it.
	ConfirmsID bool
	// CanSkipAssignment says that the client understands Joined.SkipAssignment.
	CanSkipAssignment bool
}

// Joined is the answer to a Joiner.
type Joined struct {
	Err                        error
	MemberID, Leader, Protocol string
	Generation                 int32
	Members                    []kmsg.JoinGroupResponseMember // only for the leader
	// SkipAssignment tells a leader to watch the members' topics, but to leave their partitions as they are.
	SkipAssignment bool
}

// Syncer is a classic member's request for its assignment. The coordinator keeps its bytes.
type Syncer struct {
	Claim
	ProtocolType, Protocol *string           // what the member believes, if it says so
	Assignments            map[string][]byte // from the leader, by member
}

// Synced is the answer to a Syncer.
type Synced struct {
	Err                    error
	ProtocolType, Protocol string
	Assignment             []byte
}

func (j Joiner) check() error {
	if j.Group == "" {
		return refuse(kerr.InvalidGroupID, "a group needs an id; set group.id")
	}
	if j.SessionTimeout < minSession || j.SessionTimeout > maxSession {
		return refuse(kerr.InvalidSessionTimeout, "session.timeout.ms must be from %d to %d", minSession.Milliseconds(), maxSession.Milliseconds())
	}
	size := len(j.Group) + len(j.Instance) + len(j.ProtocolType)
	for _, p := range j.Protocols {
		size += itemOverhead + len(p.Name) + len(p.Metadata)
	}
	return checkSize(size)
}

// Join returns the channel on which the answer will come, once every member has joined.
func (c *Coordinator) Join(j Joiner) <-chan Joined {
	c.mu.Lock()
	defer c.mu.Unlock()
	answer := make(chan Joined, 1)
	if err := c.join(&j, answer); err != nil {
		answer <- Joined{Err: err, MemberID: j.Member}
	}
	return answer
}

// join changes no group if it fails. It puts a new member's id into j.
func (c *Coordinator) join(j *Joiner, answer chan<- Joined) error {
	if err := j.check(); err != nil {
		return err
	}
	j.Protocols = withoutRepeats(j.Protocols)
	g := c.groupOrBlank(j.Group)
	m, err := g.find(j.Claim)
	isNew := errors.Is(err, kerr.UnknownMemberID) && (j.Member == "" || c.offered.open[j.Member])
	if err != nil && !isNew {
		return err
	}
	if err := g.checkProtocols(*j, m); err != nil {
		return err
	}
	hasRestarted := !isNew && j.Member == ""
	if j.Member == "" {
		j.Member = newMemberID(j.Instance, j.Client)
		if j.ConfirmsID && j.Instance == "" {
			c.offered.add(j.Member)
			return kerr.MemberIDRequired
		}
	}
	if isNew {
		if m, err = g.admit(*j); err != nil {
			return err
		}
	}
	if hasRestarted {
		g.dismiss(m, kerr.FencedInstanceID)
	} else {
		g.dismiss(m, kerr.RebalanceInProgress)
	}
	hasSameProtocols := slices.EqualFunc(m.Protocols, j.Protocols, Protocol.equal)
	g.update(m, *j)
	m.joining = answer
	g.joiners++

	// A member that joins again starts a rebalance only if that could change the assignments.
	switch {
	case g.AssignsItself:
		g.joinMixed(m, isNew)
	case hasRestarted && g.State == stable && g.keepsProtocolWith(m, hasSameProtocols):
		g.welcomeBack(m, j.CanSkipAssignment)
	case isNew || hasRestarted || !hasSameProtocols || g.State == preparing || g.State == stable && m == g.leader:
		g.rebalance()
	default:
		g.answerJoin(m, g.welcome(m))
	}
	g.settle()
	return nil
}

// admit adds a classic member, which has yet to be updated from its request.
func (g *group) admit(j Joiner) (*member, error) {
	if err := g.coordinator.makeRoom(g); err != nil {
		return nil, err
	}
	g.coordinator.offered.withdraw(j.Member)
	if len(g.members) == 0 {
		if g.AssignsItself {
			g.Generation = 0
		}
		g.AssignsItself = false
		g.ProtocolType = j.ProtocolType
	}
	m := &member{ID: j.Member, Instance: j.Instance, SessionTimeout: j.SessionTimeout, Epoch: g.Generation}
	g.add(m)
	return m, nil
}

func (g *group) update(m *member, j Joiner) {
	g.unindex(m)
	m.ID = j.Member
	m.ClientID = j.Client.ID
	m.Host = j.Client.Host
	m.SessionTimeout = j.SessionTimeout
	m.RebalanceTimeout = j.RebalanceTimeout
	m.Protocols = j.Protocols
	g.index(m)
}

func (p Protocol) equal(other Protocol) bool {
	return p.Name == other.Name && bytes.Equal(p.Metadata, other.Metadata)
}

func withoutRepeats(protocols []Protocol) (kept []Protocol) {
	seen := map[string]bool{}
	for _, p := range protocols {
		if !seen[p.Name] {
			seen[p.Name] = true
			kept = append(kept, p)
		}
	}
	return kept
}

// metadata returns a member's subscription under a protocol, or nil.
func (m *member) metadata(protocol string) []byte {
	for _, p := range m.Protocols {
		if p.Name == protocol {
			return p.Metadata
		}
	}
	return nil
}

// checkProtocols fails unless a joiner has a protocol that all the other members have. If it is a member
// already, that is old, and otherwise old is nil.
func (g *group) checkProtocols(j Joiner, old *member) error {
	if j.ProtocolType == "" || len(g.members) > 0 && j.ProtocolType != g.ProtocolType {
		return refuse(kerr.InconsistentGroupProtocol, "group %.200q is of the type %.50q, and a member of the type %.50q cannot join it", g.ID, g.ProtocolType, j.ProtocolType)
	}
	if old != nil {
		g.countProtocols(old, -1)
		defer g.countProtocols(old, 1)
	}
	if !slices.ContainsFunc(j.Protocols, g.allSupport) {
		return refuse(kerr.InconsistentGroupProtocol, "a member has no assignment strategy in common with the rest of group %.200q", g.ID)
	}
	if g.AssignsItself && len(g.members) > 0 {
		if _, ok := subscriptionOf(j.Protocols[0].Metadata); !ok {
			return refuse(kerr.InconsistentGroupProtocol, "group %.200q has members with group.protocol=consumer, and a classic member's subscription cannot be read", g.ID)
		}
	}
	return nil
}

func (g *group) allSupport(p Protocol) bool { return g.supporters[p.Name] == g.classicCount }

// elect returns the protocol that most members prefer, of those that all have.
func (g *group) elect() (winner string) {
	votes := map[string]int{}
	for _, m := range g.inOrder() {
		choice := m.Protocols[slices.IndexFunc(m.Protocols, g.allSupport)].Name
		votes[choice]++
		if votes[choice] > votes[winner] {
			winner = choice
		}
	}
	return winner
}

// keepsProtocolWith reports whether the group's protocol is still the right one, now that m has restarted.
func (g *group) keepsProtocolWith(m *member, hasSameProtocols bool) bool {
	isStillFirstChoice := m.Protocols[0].Name == g.Protocol
	return hasSameProtocols || isStillFirstChoice || g.elect() == g.Protocol
}

// Sync returns the channel on which a member's assignment will come, once the leader has sent it.
func (c *Coordinator) Sync(s Syncer) <-chan Synced {
	c.mu.Lock()
	defer c.mu.Unlock()
	answer := make(chan Synced, 1)
	g, m, err := c.findClassic(s.Claim)
	switch {
	case err != nil:
		answer <- Synced{Err: err}
	case s.ProtocolType != nil && *s.ProtocolType != g.ProtocolType || s.Protocol != nil && *s.Protocol != g.protocolOf(m):
		answer <- Synced{Err: kerr.InconsistentGroupProtocol}
	case g.AssignsItself:
		answer <- g.synced(m, g.encodeAssigned(m))
	case g.State == preparing:
		answer <- Synced{Err: kerr.RebalanceInProgress}
	case g.State == stable:
		answer <- g.synced(m, m.Assignment)
	default:
		g.dismiss(m, kerr.RebalanceInProgress)
		m.syncing = answer
		if m == g.leader {
			g.handOut(s.Assignments)
		}
		g.settle()
	}
	return answer
}

// Heartbeat notes that a classic member is alive. It returns RebalanceInProgress if the member must join again.
func (c *Coordinator) Heartbeat(who Claim) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	g, m, err := c.findClassic(who)
	switch {
	case err != nil:
		return err
	case g.AssignsItself:
		return g.heartbeatMixed(m)
	case g.State == preparing:
		return kerr.RebalanceInProgress
	}
	return nil
}

// findClassic finds the classic member that a request is from, and notes that it is alive.
func (c *Coordinator) findClassic(who Claim) (*group, *member, error) {
	if who.Group == "" {
		return nil, nil, kerr.InvalidGroupID
	}
	g := c.groups[who.Group]
	if g == nil || who.Member == "" {
		return nil, nil, kerr.UnknownMemberID
	}
	m, err := g.find(who)
	switch {
	case err != nil:
		return nil, nil, err
	case !m.isClassic():
		return nil, nil, kerr.UnknownMemberID
	case who.Generation != m.Epoch:
		return nil, nil, kerr.IllegalGeneration
	}
	g.hear(m)
	return g, m, nil
}
