package group

import (
	"cmp"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
)

// State is a group's state, under the name that Kafka has for it.
type State string

// The states of both protocols.
const (
	Empty  State = "Empty" // The group has no members.
	Dead   State = "Dead"  // There is no such group.
	stable State = "Stable"
)

// A classic rebalance waits for every member to join, and then for the leader to hand out the partitions.
const (
	preparing  State = "PreparingRebalance"
	completing State = "CompletingRebalance"
)

// Under the consumer protocol, a change waits for new targets, and then for the members to reach them.
const (
	assigning   State = "Assigning"
	reconciling State = "Reconciling"
)

// group is one consumer group. The tagged fields are saved for the next worker.
type group struct {
	ID           string `cbor:"id,omitempty"`
	ProtocolType string `cbor:"protocol_type,omitempty"`
	// Generation is the group's epoch under the consumer protocol.
	Generation int32 `cbor:"generation,omitempty"`

	// These are for the classic protocol.
	Protocol string `cbor:"protocol,omitempty"`
	State    State  `cbor:"state,omitempty"`
	leader   *member
	joiners  int // the members whose JoinGroup waits

	// These are for the consumer protocol.
	AssignsItself bool   `cbor:"assigns_itself,omitempty"` // whether the group runs that protocol
	TargetEpoch   int32  `cbor:"target_epoch,omitempty"`   // the epoch that the members' targets are for
	TopicsDigest  []byte `cbor:"topics_digest,omitempty"`  // of the topics that those were made from
	owners        map[Partition]*member
	planning      planning

	coordinator  *Coordinator
	members      map[string]*member
	instances    map[string]*member // the static members
	classicCount int
	supporters   map[string]int // by classic protocol, how many members have it
	release      func()         // lets the mount's files use the group's cursors again

	// These are the members that settle will save, and the answers that it will then send.
	unsaved map[*member]bool
	answers []func()
}

func (g *group) prepare(c *Coordinator) {
	g.coordinator = c
	g.members = map[string]*member{}
	g.instances = map[string]*member{}
	g.supporters = map[string]int{}
	g.owners = map[Partition]*member{}
	g.unsaved = map[*member]bool{}
}

// inOrder returns the members in the order in which they first joined.
func (g *group) inOrder() []*member {
	return slices.SortedFunc(maps.Values(g.members), func(a, b *member) int { return cmp.Compare(a.serial, b.serial) })
}

// find looks a static member up by its instance id, and any other by its member id.
func (g *group) find(who Claim) (*member, error) {
	m := g.members[who.Member]
	if who.Instance != "" {
		m = g.instances[who.Instance]
	}
	if m == nil {
		return nil, kerr.UnknownMemberID
	}
	if who.Member != "" && m.ID != who.Member {
		return nil, kerr.FencedInstanceID
	}
	return m, nil
}

// add puts a member into the group, which Coordinator.makeRoom has allowed.
func (g *group) add(m *member) {
	c := g.coordinator
	c.memberCount++
	if m.serial == 0 {
		c.lastSerial++
		m.serial = c.lastSerial
	}
	g.index(m)
	for _, owned := range []holdings{m.Assigned, m.Revoking} {
		for p := range owned {
			g.owners[p] = m
		}
	}
	g.hear(m)
	g.watch(m)
}

// index makes a member known by its ids and its protocols. Those change only between unindex and index.
func (g *group) index(m *member) {
	g.members[m.ID] = m
	if m.Instance != "" {
		g.instances[m.Instance] = m
	}
	g.countProtocols(m, 1)
	g.unsaved[m] = true
}

func (g *group) unindex(m *member) {
	delete(g.members, m.ID)
	delete(g.instances, m.Instance)
	g.countProtocols(m, -1)
	g.unsaved[m] = true
}

func (g *group) countProtocols(m *member, change int) {
	if m.isClassic() {
		g.classicCount += change
	}
	for _, p := range m.Protocols {
		g.supporters[p.Name] += change
		if g.supporters[p.Name] == 0 {
			delete(g.supporters, p.Name)
		}
	}
}

func (g *group) has(m *member) bool { return g.members[m.ID] == m }

// expel removes a member, and has the others share its partitions.
func (g *group) expel(m *member) {
	g.dismiss(m, kerr.UnknownMemberID)
	m.timer.Stop()
	g.unindex(m)
	g.coordinator.memberCount--
	g.free(m.Assigned)
	g.free(m.Revoking)
	if g.AssignsItself {
		g.Generation++
	} else {
		g.rebalance()
	}
}

// settle must be called after each change to a group. It takes any step that the whole group is ready for,
// saves what has changed, and only then answers the requests that wait.
func (g *group) settle() {
	if g.AssignsItself && g.classicCount > 0 && g.classicCount == len(g.members) {
		g.becomeClassic()
	}
	if !g.AssignsItself && g.State == preparing && g.joiners == len(g.members) {
		g.startGeneration()
	}
	isEmptied := len(g.members) == 0
	if isEmptied {
		g.TargetEpoch = g.Generation
		g.planning = planning{}
	}
	g.save()
	if isEmptied {
		g.prepare(g.coordinator) // Maps keep their memory when they are emptied.
		g.coordinator.retire(g)
	}
	for _, answer := range g.answers {
		answer()
	}
	g.answers = nil
}
