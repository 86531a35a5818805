package group

import (
	"errors"
	"maps"
	"reflect"
	"strconv"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"topicfs/internal/backend"
	"topicfs/internal/sys/clock"
	"topicfs/internal/sys/handover"
	"topicfs/internal/sys/handover/handovertest"
)

const (
	session          = 10 * time.Second
	rebalanceTimeout = 25 * time.Second
)

// meeting is group "g" under a clock that only the test moves. Every answer is then there at once, or not due.
type meeting struct {
	*testing.T
	*Coordinator
	clock *clock.Fake
	store map[string]Topic
}

func newMeeting(t *testing.T) *meeting {
	m := &meeting{T: t, clock: clock.NewFake(time.Unix(1e9, 0)), store: map[string]Topic{"t": {ID: [16]byte{'t'}, Partitions: 4}}}
	m.start(handovertest.Open(nil))
	return m
}

func (m *meeting) start(saved handover.Store) {
	m.Coordinator = New(Options{Commons: new(backend.Commons), Handover: saved, Clock: m.clock, Topics: func() map[string]Topic { return maps.Clone(m.store) }})
}

// restart puts the next worker's coordinator in this one's place.
func (m *meeting) restart() {
	m.Close()
	m.start(m.saved)
}

func joinerOf(who Claim, protocols ...string) Joiner {
	joiner := Joiner{Claim: who, ProtocolType: consumerType, SessionTimeout: session, RebalanceTimeout: rebalanceTimeout}
	for _, name := range protocols {
		joiner.Protocols = append(joiner.Protocols, Protocol{Name: name})
	}
	return joiner
}

func (m *meeting) ask(id, instance string, protocols ...string) <-chan Joined {
	return m.Join(joinerOf(Claim{Group: "g", Member: id, Instance: instance}, protocols...))
}

func (m *meeting) sync(who Claim, assignments map[string][]byte) <-chan Synced {
	return m.Sync(Syncer{Claim: who, Assignments: assignments})
}

func (m *meeting) mayCommit(who Claim, partitions ...Partition) error {
	return m.MayCommit(who, partitions, true)
}

func answerOf[T any](m *meeting, answer <-chan T) T {
	m.Helper()
	if len(answer) == 0 {
		m.Fatal("there is no answer yet")
	}
	return <-answer
}

func (m *meeting) want(err, want error) {
	m.Helper()
	if !errors.Is(err, want) {
		m.Fatalf("got %v, want %v", err, want)
	}
}

func claimOf(j Joined, instance string) Claim { return Claim{"g", j.MemberID, instance, j.Generation} }

// pair makes a stable group of a leader and a follower, which may be static members.
func (m *meeting) pair(first, second string) (leader, follower Claim) {
	id := answerOf(m, m.ask("", first, "range")).MemberID
	waiting := m.ask("", second, "range")
	leader = claimOf(answerOf(m, m.ask(id, first, "range")), first)
	follower = claimOf(answerOf(m, waiting), second)
	share := m.sync(follower, nil)
	m.want(answerOf(m, m.sync(leader, map[string][]byte{leader.Member: []byte("0"), follower.Member: []byte("1")})).Err, nil)
	if got := answerOf(m, share); string(got.Assignment) != "1" {
		m.Fatalf("the follower got %+v", got)
	}
	return leader, follower
}

func TestSilentMemberIsDroppedAndCannotCommit(t *testing.T) {
	m := newMeeting(t)
	leader, follower := m.pair("", "")
	m.clock.Advance(session - 1)
	m.want(m.Heartbeat(follower), nil)
	m.clock.Advance(1)
	m.want(m.mayCommit(leader), kerr.UnknownMemberID)
	m.want(m.Heartbeat(follower), kerr.RebalanceInProgress)
	m.want(m.mayCommit(follower), nil) // what it has read, before it joins again
	if got := answerOf(m, m.ask(follower.Member, "", "range")); got.Leader != follower.Member || len(got.Members) != 1 {
		t.Errorf("the survivor got %+v", got)
	}
	m.want(m.mayCommit(follower), kerr.IllegalGeneration)
	m.clock.Advance(session)
	if live, _ := m.commons.UsersOf("g"); live || m.List()["g"] != (Summary{Classic, consumerType, Empty}) {
		t.Error("a group with no members keeps its cursors, or loses its type")
	}
}

func TestRebalanceWaitsForABusyMemberButNotForEver(t *testing.T) {
	m := newMeeting(t)
	leader, follower := m.pair("", "")
	newcomer, rejoined := m.ask("", "", "range"), m.ask(leader.Member, "", "range")
	for range 5 {
		m.want(m.Heartbeat(follower), kerr.RebalanceInProgress)
		if len(newcomer) > 0 {
			t.Fatal("the rebalance did not wait")
		}
		m.clock.Advance(rebalanceTimeout / 5)
	}
	m.want(answerOf(m, newcomer).Err, nil)
	if got := answerOf(m, rejoined); len(got.Members) != 2 {
		t.Errorf("the leader got %+v", got)
	}
	m.want(m.Heartbeat(follower), kerr.UnknownMemberID)
}

func TestLeaderThatHandsOutNothingHoldsNobodyUp(t *testing.T) {
	m := newMeeting(t)
	leader := answerOf(m, m.ask("", "", "range"))
	waiting := m.ask("", "", "range")
	m.ask(leader.MemberID, "", "range")
	share := m.sync(claimOf(answerOf(m, waiting), ""), nil)
	m.clock.Advance(session)
	m.want(answerOf(m, share).Err, kerr.RebalanceInProgress)
}

func TestStaticMemberComesBackWithNoRebalance(t *testing.T) {
	m := newMeeting(t)
	leader, follower := m.pair("a", "b")
	back := answerOf(m, m.ask("", "a", "range"))
	if got := answerOf(m, m.sync(claimOf(back, "a"), nil)); string(got.Assignment) != "0" || back.Leader == back.MemberID {
		t.Errorf("it joined as %+v, and got %+v", back, got)
	}
	m.want(m.Heartbeat(follower), nil)
	m.want(m.mayCommit(leader), kerr.FencedInstanceID)
}

func TestMembersAgreeOnAProtocol(t *testing.T) {
	m := newMeeting(t)
	first := answerOf(m, m.ask("", "", "sticky", "range"))
	m.want(answerOf(m, m.ask("", "", "roundrobin")).Err, kerr.InconsistentGroupProtocol)
	m.ask("", "", "roundrobin", "range")
	if got := answerOf(m, m.ask(first.MemberID, "", "sticky", "range")); got.Protocol != "range" {
		t.Errorf("they use %q", got.Protocol)
	}
}

func TestMembersAreLimited(t *testing.T) {
	m := newMeeting(t)
	for i := range maxMembers {
		m.want(answerOf(m, m.Join(joinerOf(Claim{Group: strconv.Itoa(i)}, "range"))).Err, nil)
	}
	m.want(answerOf(m, m.ask("", "", "range")).Err, kerr.GroupMaxSizeReached)
}

func TestNextWorkerTakesTheGroupOverWithNoRebalance(t *testing.T) {
	m := newMeeting(t)
	leader, follower := m.pair("a", "")
	before := m.DescribeClassic("g")
	m.Close()
	m.clock.Advance(session - 1)
	m.restart()
	if after := m.DescribeClassic("g"); !reflect.DeepEqual(after, before) {
		t.Errorf("the group was %+v, and is %+v", before, after)
	}
	m.clock.Advance(session - 1)
	m.want(m.Heartbeat(follower), nil)
	m.clock.Advance(1)
	m.want(m.Heartbeat(leader), kerr.UnknownMemberID)
}

func TestStaticLeaderThatComesBackIsShownTheMembers(t *testing.T) {
	m := newMeeting(t)
	_, follower := m.pair("a", "b")
	joiner := joinerOf(Claim{Group: "g", Instance: "a"}, "range")
	joiner.CanSkipAssignment = true
	back := answerOf(m, m.Join(joiner))
	if !back.SkipAssignment || back.Leader != back.MemberID || len(back.Members) != 2 {
		t.Errorf("it joined as %+v", back)
	}
	m.want(m.Heartbeat(follower), nil)
	m.ask(back.MemberID, "a", "range") // as when it sees a topic grow
	m.want(m.Heartbeat(follower), kerr.RebalanceInProgress)
}

func TestEmptyGroupsKeepTheirGenerationsUpToALimit(t *testing.T) {
	m := newMeeting(t)
	visit := func(id string) int32 {
		joined := answerOf(m, m.Join(joinerOf(Claim{Group: id}, "range")))
		m.want(m.Leave(Claim{Group: id, Member: joined.MemberID}), nil)
		return joined.Generation
	}
	visit("g")
	m.restart()
	if got := visit("g"); got != 3 {
		t.Errorf("the second visit was in generation %d", got)
	}
	for i := range maxEmptyGroups {
		visit(strconv.Itoa(i))
	}
	if saved := len(m.saved.Keys(handover.Group)); m.Knows("g") || saved != maxEmptyGroups || len(m.saved.Keys(handover.GroupMember)) > 0 {
		t.Errorf("%d groups are saved, or the oldest or some members are kept", saved)
	}
}
