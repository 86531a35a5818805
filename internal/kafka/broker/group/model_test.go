package group

import (
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"topicfs/internal/testenv"
)

// model plays clients of both protocols against a coordinator that restarts, over topics that change.
type model struct {
	*meeting
	*rand.Rand
	clients  []*client
	started  int
	isStormy bool // whether answers get lost
}

// client is what one process believes. It reads a partition from when it hears of it until it has let go.
type client struct {
	Claim
	topics  []string
	reading []Partition
	told    []Partition

	isClassic, isCooperative bool
	needsJoin                bool
	joining                  <-chan Joined
	syncing                  <-chan Synced

	assignor *string
	lastSent []Partition // nil if the next heartbeat must be a full one
}

func (m *model) oneIn(n int) bool { return m.IntN(n) == 0 }

func (m *model) startClient() {
	m.started++
	c := &client{Claim: Claim{Group: "g"}, isClassic: m.oneIn(2), isCooperative: m.oneIn(2), needsJoin: true}
	instance := fmt.Sprint("instance", m.IntN(3))
	if m.oneIn(2) && !slices.ContainsFunc(m.clients, func(other *client) bool { return other.Instance == instance }) {
		c.Instance = instance
	}
	c.topics = []string{"t", "u"} // A classic static member that restarts with other topics starts no rebalance, as in Kafka.
	if !c.isClassic {
		c.Member = fmt.Sprint("member", m.started)
		c.assignor = []*string{nil, new("uniform"), new("range")}[m.IntN(3)]
		m.resubscribe(c)
	}
	m.clients = append(m.clients, c)
}

// resubscribe picks topics for a member of the consumer protocol. Only those read the topic that is made
// again, since a classic member cannot tell it from the old one.
func (m *model) resubscribe(c *client) {
	c.topics = slices.DeleteFunc([]string{"t", "u", "remade"}, func(string) bool { return m.oneIn(3) })
	if c.Instance != "" {
		c.topics = []string{"t", "u"}
	}
	c.lastSent = nil
}

// stopClient ends a process, which may or may not say so.
func (m *model) stopClient(i int) {
	c := m.clients[i]
	m.clients = slices.Delete(m.clients, i, i+1)
	switch {
	case m.oneIn(4):
	case c.isClassic:
		_ = m.Leave(c.Claim)
	case c.Instance != "":
		_, _ = m.Beat(Beat{Claim: Claim{"g", c.Member, c.Instance, awayEpoch}})
	default:
		_, _ = m.Beat(Beat{Claim: Claim{"g", c.Member, "", leaveEpoch}})
	}
}

func (m *model) stepConsumer(c *client) {
	if m.oneIn(2) { // It may take several heartbeats to let go.
		c.reading = c.told
	}
	beat := Beat{Claim: c.Claim, RebalanceTimeout: -1}
	owned := append([]Partition{}, c.reading...)
	if c.lastSent == nil {
		beat.RebalanceTimeout = time.Hour
		beat.Topics = c.topics
		beat.Assignor = c.assignor
	}
	if c.lastSent == nil || !slices.Equal(owned, c.lastSent) {
		beat.Owned = owned
	}
	told, err := m.Beat(beat)
	c.lastSent = nil
	switch {
	case m.isStormy && m.oneIn(8), errors.Is(err, kerr.UnreleasedInstanceID):
	case errors.Is(err, kerr.FencedMemberEpoch):
		c.Generation, c.reading, c.told = joinEpoch, nil, nil
	default:
		m.want(err, nil)
		c.Generation = told.Epoch
		c.lastSent = owned
		if told.Assigned != nil {
			c.told = nil
		}
		for _, t := range told.Assigned {
			for _, number := range t.Numbers {
				c.told = append(c.told, Partition{t.Topic, number})
			}
		}
		// It starts on new partitions at once, which is the worst case.
		c.reading = slices.Compact(slices.SortedFunc(slices.Values(slices.Concat(c.reading, c.told)), Partition.compare))
	}
}

func (m *model) stepClassic(c *client) {
	switch {
	case len(c.joining) > 0:
		m.takeJoined(c, <-c.joining)
	case len(c.syncing) > 0:
		m.takeSynced(c, <-c.syncing)
	case c.joining != nil || c.syncing != nil:
	case c.needsJoin:
		c.reading = c.told
		if !c.isCooperative {
			c.reading, c.told = nil, nil
		}
		subscription := kmsg.ConsumerMemberMetadata{Version: 1, Topics: c.topics}
		for _, p := range c.reading {
			subscription.OwnedPartitions = append(subscription.OwnedPartitions, kmsg.ConsumerMemberMetadataOwnedPartition{Topic: string(p.Topic[:1]), Partitions: []int32{p.Number}})
		}
		c.joining = m.Join(Joiner{
			Claim: c.Claim, SessionTimeout: consumerSession, RebalanceTimeout: time.Hour, ProtocolType: consumerType, ConfirmsID: true,
			Protocols: []Protocol{{"any", subscription.AppendTo(nil)}},
		})
	default:
		err := m.Heartbeat(c.Claim)
		c.needsJoin = err != nil
		if err != nil {
			m.want(err, kerr.RebalanceInProgress)
		}
	}
}

func (m *model) takeJoined(c *client, joined Joined) {
	c.joining = nil
	c.Member = joined.MemberID
	if errors.Is(joined.Err, kerr.UnknownMemberID) && len(c.reading) == 0 { // A restart forgets the ids on offer.
		c.Member = ""
		return
	}
	if errors.Is(joined.Err, kerr.MemberIDRequired) || errors.Is(joined.Err, kerr.RebalanceInProgress) {
		return
	}
	m.want(joined.Err, nil)
	c.Generation = joined.Generation
	c.syncing = m.Sync(Syncer{Claim: c.Claim, Assignments: m.lead(joined.Members)})
}

// lead deals the partitions out. Like a cooperative leader, it holds back those that another member still has.
func (m *model) lead(members []kmsg.JoinGroupResponseMember) map[string][]byte {
	holders := map[string]int{}
	for i, member := range members {
		subscription, _ := subscriptionOf(member.ProtocolMetadata)
		for _, owned := range subscription.OwnedPartitions {
			holders[fmt.Sprint(owned.Topic, owned.Partitions[0])] = i
		}
	}
	assignments := map[string][]byte{}
	for i, member := range members {
		var assignment kmsg.ConsumerMemberAssignment
		for _, topic := range []string{"t", "u"} {
			for number := int32(i); number < m.store[topic].Partitions; number += int32(len(members)) {
				if holder, isHeld := holders[fmt.Sprint(topic, number)]; !isHeld || holder == i {
					assignment.Topics = append(assignment.Topics, kmsg.ConsumerMemberAssignmentTopic{Topic: topic, Partitions: []int32{number}})
				}
			}
		}
		assignments[member.MemberID] = assignment.AppendTo(nil)
	}
	return assignments
}

func (m *model) takeSynced(c *client, synced Synced) {
	c.syncing = nil
	if errors.Is(synced.Err, kerr.RebalanceInProgress) {
		return
	}
	m.want(synced.Err, nil)
	assignment, _ := assignmentOf(&member{Assignment: synced.Assignment})
	c.told = nil
	for _, t := range assignment.Topics {
		for _, number := range t.Partitions {
			c.told = append(c.told, Partition{m.store[t.Topic].ID, number})
		}
	}
	c.reading = slices.Compact(slices.SortedFunc(slices.Values(slices.Concat(c.reading, c.told)), Partition.compare))
	c.needsJoin = len(c.reading) > len(c.told)
}

func (m *model) step(c *client) {
	if c.isClassic {
		m.stepClassic(c)
	} else {
		m.stepConsumer(c)
	}
	m.readers()
}

// readers returns who reads each partition, and fails if two do.
func (m *model) readers() map[Partition]*client {
	readers := map[Partition]*client{}
	for _, c := range m.clients {
		for _, p := range c.reading {
			if other := readers[p]; other != nil {
				m.Fatalf("%c/%d is read by %s and by %s", p.Topic[0], p.Number, other.Member, c.Member)
			}
			readers[p] = c
		}
	}
	return readers
}

func (m *model) disturb() {
	switch choice := m.IntN(8); {
	case choice < 2 && len(m.clients) < 6:
		m.startClient()
	case choice < 4 && len(m.clients) > 0:
		m.stopClient(m.IntN(len(m.clients)))
	case choice == 4:
		m.restart()
		for _, c := range m.clients {
			c.lastSent = nil
			if c.joining != nil || c.syncing != nil {
				c.joining, c.syncing, c.needsJoin = nil, nil, true
			}
		}
	case choice == 5:
		m.store["remade"] = Topic{[16]byte{'r', byte(m.IntN(256))}, 1 + m.Int32N(5)}
	case choice == 6 && len(m.clients) > 0:
		if c := m.clients[m.IntN(len(m.clients))]; !c.isClassic {
			m.resubscribe(c)
		}
	case choice == 7 && m.oneIn(2):
		delete(m.store, "remade")
	case choice == 7:
		m.store["u"] = Topic{[16]byte{'u'}, m.store["u"].Partitions + 1}
		for _, c := range m.clients {
			c.needsJoin = true // A classic client sees that for itself.
		}
	}
}

// wantConvergence lets the dead time out and the others catch up. Each partition must then have its reader.
func (m *model) wantConvergence() {
	m.isStormy = false
	for range 150 {
		m.clock.Advance(time.Second)
		for _, c := range m.clients {
			m.step(c)
		}
	}
	want := map[Partition]bool{}
	for _, c := range m.clients {
		for _, name := range c.topics {
			for number := range m.store[name].Partitions {
				want[Partition{m.store[name].ID, number}] = true
			}
		}
	}
	got := slices.SortedFunc(maps.Keys(m.readers()), Partition.compare)
	if !slices.Equal(got, slices.SortedFunc(maps.Keys(want), Partition.compare)) {
		m.Fatalf("%d partitions are read, want %d, in %+v", len(got), len(want), m.List())
	}
	if state := m.List()["g"].State; m.memberCount != len(m.clients) || len(m.clients) > 0 && state != stable {
		m.Fatalf("the group is %s with %d members, of %d clients", state, m.memberCount, len(m.clients))
	}
}

func TestModelNoPartitionIsReadTwiceAndTheGroupConverges(t *testing.T) {
	for seed := range uint64(testenv.Scaled(40, 2000)) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			m := &model{meeting: newMeeting(t), Rand: rand.New(rand.NewPCG(seed, 0))}
			m.store["u"] = Topic{[16]byte{'u'}, 1}
			for range 3 {
				m.isStormy = true
				for range 400 {
					m.clock.Advance(50 * time.Millisecond)
					if len(m.clients) == 0 || m.oneIn(10) {
						m.disturb()
					} else {
						m.step(m.clients[m.IntN(len(m.clients))])
					}
				}
				m.wantConvergence()
			}
		})
	}
}
