package broker

import (
	"bytes"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"topicfs/internal/sys/clock"
)

// state is a group's state, under the name that Kafka has for it.
type state string

const (
	empty state = "Empty" // The group has offsets, and no members.
	dead  state = "Dead"  // The group has neither.
	// A rebalance waits for every member to join, and then for the leader to hand out the partitions.
	preparing  state = "PreparingRebalance"
	completing state = "CompletingRebalance"
	stable     state = "Stable"
)

// group is a consumer group that has members, under Kafka's classic protocol. coordinator.mu guards it and
// its members. The tagged fields are saved for the next worker.
type group struct {
	ID           string    `cbor:"id,omitempty"`
	ProtocolType string    `cbor:"protocol_type,omitempty"`
	Protocol     string    `cbor:"protocol,omitempty"`
	Generation   int32     `cbor:"generation,omitempty"`
	State        state     `cbor:"state,omitempty"`
	Members      []*member `cbor:"members,omitempty"` // The first is the leader.

	since   time.Time // when it came into its state
	timer   clock.Timer
	release func() // lets the mount's files use the group's cursors again
}

type member struct {
	ID string `cbor:"id,omitempty"`
	// Instance is the group.instance.id of a static member, and otherwise empty.
	Instance string `cbor:"instance,omitempty"`
	ClientID string `cbor:"client_id,omitempty"`
	Host     string `cbor:"host,omitempty"`
	// SessionTimeout is how long it may be silent, and RebalanceTimeout how long a rebalance waits for it.
	SessionTimeout   time.Duration `cbor:"session_timeout,omitempty"`
	RebalanceTimeout time.Duration `cbor:"rebalance_timeout,omitempty"`
	Protocols        []protocol    `cbor:"protocols,omitempty"` // in order of preference
	Assignment       []byte        `cbor:"assignment,omitempty"`

	heard   time.Time
	joining chan joined // set while its JoinGroup waits for an answer
	syncing chan synced // set while its SyncGroup waits for an answer
}

type protocol struct {
	Name     string `cbor:"name,omitempty"`
	Metadata []byte `cbor:"metadata,omitempty"`
}

type joined struct {
	err                        error
	memberID, leader, protocol string
	generation                 int32
	members                    []kmsg.JoinGroupResponseMember // only for the leader
}

type synced struct {
	err                    error
	protocolType, protocol string
	assignment             []byte
}

// claim is the member that a request says it comes from. It has yet to be checked.
type claim struct {
	group, member, instance string
	generation              int32
}

func (m *member) metadata(name string) ([]byte, bool) {
	i := slices.IndexFunc(m.Protocols, func(p protocol) bool { return p.Name == name })
	if i < 0 {
		return nil, false
	}
	return m.Protocols[i].Metadata, true
}

func (m *member) instance() *string {
	if m.Instance == "" {
		return nil
	}
	return new(m.Instance)
}

func (m *member) hasSameProtocols(other *member) bool {
	return slices.EqualFunc(m.Protocols, other.Protocols, func(a, b protocol) bool { return a.Name == b.Name && bytes.Equal(a.Metadata, b.Metadata) })
}

// dismiss fails the member's JoinGroup or SyncGroup, if one is waiting.
func (m *member) dismiss(cause error) {
	if m.joining != nil {
		m.joining <- joined{err: cause, memberID: m.ID}
	}
	if m.syncing != nil {
		m.syncing <- synced{err: cause}
	}
	m.joining, m.syncing = nil, nil
}

// find looks a static member up by its instance id, and any other by its member id.
func (g *group) find(who claim) (*member, error) {
	for _, m := range g.Members {
		if who.instance == "" && m.ID == who.member {
			return m, nil
		}
		if who.instance != "" && m.Instance == who.instance {
			if who.member != "" && m.ID != who.member {
				return nil, kerr.FencedInstanceID
			}
			return m, nil
		}
	}
	return nil, kerr.UnknownMemberID
}

// common returns the first of joiner's protocols that all the members support, or "". The member except is
// not asked.
func (g *group) common(joiner, except *member) string {
	for _, p := range joiner.Protocols {
		lacksIt := func(m *member) bool {
			_, has := m.metadata(p.Name)
			return !has && m != except
		}
		if !slices.ContainsFunc(g.Members, lacksIt) {
			return p.Name
		}
	}
	return ""
}

// elect returns the protocol that most members prefer, of those that all have.
func (g *group) elect() (winner string) {
	votes := map[string]int{}
	for _, m := range g.Members {
		choice := g.common(m, nil)
		votes[choice]++
		if votes[choice] > votes[winner] {
			winner = choice
		}
	}
	return winner
}

func (g *group) enter(next state, now time.Time) { g.State, g.since = next, now }

func (g *group) rebalance(now time.Time) {
	if g.State == preparing {
		return
	}
	g.enter(preparing, now)
	for _, m := range g.Members {
		if m.syncing != nil {
			m.syncing <- synced{err: kerr.RebalanceInProgress}
			m.syncing, m.heard = nil, now
		}
	}
}

func (g *group) remove(m *member, now time.Time) {
	m.dismiss(kerr.UnknownMemberID)
	g.Members = slices.DeleteFunc(g.Members, func(other *member) bool { return other == m })
	g.rebalance(now)
}

// deadline returns when a member is dropped if nothing more is heard from it. It reports false while the
// member is waiting for an answer, since its silence is then not its fault.
func (g *group) deadline(m *member) (time.Time, bool) {
	at := m.heard.Add(m.SessionTimeout)
	if g.State != stable {
		longest := slices.MaxFunc(g.Members, func(a, b *member) int { return int(a.RebalanceTimeout - b.RebalanceTimeout) }).RebalanceTimeout
		if over := g.since.Add(longest); over.Before(at) {
			at = over
		}
	}
	return at, m.joining == nil && m.syncing == nil
}

func (g *group) allHaveJoined() bool {
	return g.State == preparing && len(g.Members) > 0 && !slices.ContainsFunc(g.Members, func(m *member) bool { return m.joining == nil })
}

func (g *group) startGeneration(now time.Time) {
	g.Generation++
	g.Protocol = g.elect()
	g.enter(completing, now)
}

// answerWaiting answers each waiting JoinGroup and SyncGroup, if the rebalance has come far enough for it.
func (g *group) answerWaiting(now time.Time) {
	for _, m := range g.Members {
		if m.joining != nil && g.State != preparing {
			m.joining <- g.welcome(m)
			m.joining, m.heard = nil, now
		}
		if m.syncing != nil && g.State == stable {
			m.syncing <- synced{protocolType: g.ProtocolType, protocol: g.Protocol, assignment: m.Assignment}
			m.syncing, m.heard = nil, now
		}
	}
}

func (g *group) welcome(m *member) joined {
	answer := joined{memberID: m.ID, leader: g.Members[0].ID, protocol: g.Protocol, generation: g.Generation}
	if m != g.Members[0] {
		return answer
	}
	if g.State == stable {
		// A static leader has restarted. Naming another leader keeps it from assigning the partitions anew.
		answer.leader = "former-" + m.ID
		return answer
	}
	for _, m := range g.Members {
		metadata, _ := m.metadata(g.Protocol)
		answer.members = append(answer.members, kmsg.JoinGroupResponseMember{MemberID: m.ID, InstanceID: m.instance(), ProtocolMetadata: metadata})
	}
	return answer
}
