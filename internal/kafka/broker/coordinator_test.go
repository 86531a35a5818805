package broker

import (
	"errors"
	"reflect"
	"strconv"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"topicfs/internal/backend"
	"topicfs/internal/sys/clock"
	"topicfs/internal/sys/handover/handovertest"
)

const (
	session          = 10 * time.Second
	rebalanceTimeout = 25 * time.Second
)

// meeting is group "g" under a clock that only the test moves. Every answer is then there at once, or not due.
type meeting struct {
	*testing.T
	*coordinator
	clock *clock.Fake
}

func newMeeting(t *testing.T) meeting {
	fake := clock.NewFake(time.Unix(1e9, 0))
	return meeting{t, newCoordinator(new(backend.Commons), Options{Clock: fake, Handover: handovertest.Open(nil)}), fake}
}

func (m meeting) ask(id, instance string, protocols ...string) <-chan joined {
	joiner := &member{ID: id, Instance: instance, SessionTimeout: session, RebalanceTimeout: rebalanceTimeout}
	for _, name := range protocols {
		joiner.Protocols = append(joiner.Protocols, protocol{Name: name})
	}
	return m.join("g", "consumer", joiner, false)
}

func answerOf[T any](m meeting, answer <-chan T) T {
	m.Helper()
	if len(answer) == 0 {
		m.Fatal("there is no answer yet")
	}
	return <-answer
}

func (m meeting) want(err, want error) {
	m.Helper()
	if !errors.Is(err, want) {
		m.Fatalf("got %v, want %v", err, want)
	}
}

func claimOf(j joined, instance string) claim { return claim{"g", j.memberID, instance, j.generation} }

// pair makes a stable group of a leader and a follower, which may be static members.
func (m meeting) pair(first, second string) (leader, follower claim) {
	id := answerOf(m, m.ask("", first, "range")).memberID
	waiting := m.ask("", second, "range")
	leader = claimOf(answerOf(m, m.ask(id, first, "range")), first)
	follower = claimOf(answerOf(m, waiting), second)
	share := m.sync(follower, nil)
	m.want(answerOf(m, m.sync(leader, map[string][]byte{leader.member: []byte("0"), follower.member: []byte("1")})).err, nil)
	if got := answerOf(m, share); string(got.assignment) != "1" {
		m.Fatalf("the follower got %+v", got)
	}
	return leader, follower
}

func TestSilentMemberIsDroppedAndCannotCommit(t *testing.T) {
	m := newMeeting(t)
	leader, follower := m.pair("", "")
	m.clock.Advance(session - 1)
	m.want(m.hear(follower, preparing), nil)
	m.clock.Advance(1)
	m.want(m.mayCommit(leader), kerr.UnknownMemberID)
	m.want(m.hear(follower, preparing), kerr.RebalanceInProgress)
	m.want(m.mayCommit(follower), nil) // what it has read, before it joins again
	if got := answerOf(m, m.ask(follower.member, "", "range")); got.leader != follower.member || len(got.members) != 1 {
		t.Errorf("the survivor got %+v", got)
	}
	m.want(m.mayCommit(follower), kerr.IllegalGeneration)
	m.clock.Advance(session)
	if live, _ := m.commons.UsersOf("g"); live || len(m.ids()) > 0 {
		t.Error("a group with no members keeps its name")
	}
}

func TestRebalanceWaitsForABusyMemberButNotForEver(t *testing.T) {
	m := newMeeting(t)
	leader, follower := m.pair("", "")
	newcomer, rejoined := m.ask("", "", "range"), m.ask(leader.member, "", "range")
	for range 5 {
		m.want(m.hear(follower, preparing), kerr.RebalanceInProgress)
		if len(newcomer) > 0 {
			t.Fatal("the rebalance did not wait")
		}
		m.clock.Advance(rebalanceTimeout / 5)
	}
	m.want(answerOf(m, newcomer).err, nil)
	if got := answerOf(m, rejoined); len(got.members) != 2 {
		t.Errorf("the leader got %+v", got)
	}
	m.want(m.hear(follower, preparing), kerr.UnknownMemberID)
}

func TestLeaderThatHandsOutNothingHoldsNobodyUp(t *testing.T) {
	m := newMeeting(t)
	leader := answerOf(m, m.ask("", "", "range"))
	waiting := m.ask("", "", "range")
	m.ask(leader.memberID, "", "range")
	share := m.sync(claimOf(answerOf(m, waiting), ""), nil)
	m.clock.Advance(session)
	m.want(answerOf(m, share).err, kerr.RebalanceInProgress)
}

func TestStaticMemberComesBackWithNoRebalance(t *testing.T) {
	m := newMeeting(t)
	leader, follower := m.pair("a", "b")
	back := answerOf(m, m.ask("", "a", "range"))
	if got := answerOf(m, m.sync(claimOf(back, "a"), nil)); string(got.assignment) != "0" || back.leader == back.memberID {
		t.Errorf("it joined as %+v, and got %+v", back, got)
	}
	m.want(m.hear(follower, preparing), nil)
	m.want(m.mayCommit(leader), kerr.FencedInstanceID)
}

func TestMembersAgreeOnAProtocol(t *testing.T) {
	m := newMeeting(t)
	first := answerOf(m, m.ask("", "", "sticky", "range"))
	m.want(answerOf(m, m.ask("", "", "roundrobin")).err, kerr.InconsistentGroupProtocol)
	m.ask("", "", "roundrobin", "range")
	if got := answerOf(m, m.ask(first.memberID, "", "sticky", "range")); got.protocol != "range" {
		t.Errorf("they use %q", got.protocol)
	}
}

func TestMembersAreLimited(t *testing.T) {
	m := newMeeting(t)
	for i := range maxMembers {
		m.want(answerOf(m, m.join(strconv.Itoa(i), "consumer", &member{SessionTimeout: session, RebalanceTimeout: rebalanceTimeout, Protocols: []protocol{{Name: "range"}}}, false)).err, nil)
	}
	m.want(answerOf(m, m.ask("", "", "range")).err, kerr.GroupMaxSizeReached)
}

func TestNextWorkerTakesTheGroupOverWithNoRebalance(t *testing.T) {
	m := newMeeting(t)
	leader, follower := m.pair("a", "")
	before, _ := m.describe("g")
	m.close()
	m.clock.Advance(session - 1)
	m.coordinator = newCoordinator(new(backend.Commons), Options{Clock: m.clock, Handover: m.saved})
	if after, _ := m.describe("g"); !reflect.DeepEqual(after, before) {
		t.Errorf("the group was %+v, and is %+v", before, after)
	}
	m.clock.Advance(session - 1)
	m.want(m.hear(follower, preparing), nil)
	m.clock.Advance(1)
	m.want(m.hear(leader, preparing), kerr.UnknownMemberID)
}

func TestNextWorkerHasTheOffsetsThatWereKeptInMemory(t *testing.T) {
	s, log := newServer(t)
	at := topicPartition{"t", log}
	saved := handovertest.Open(nil)
	first := newOffsets(s.Store, saved)
	first.inMemory = true
	check(t, first.save(at, "kept", 0, "a note that is not UTF-8: \xff"))
	check(t, first.save(at, "removed", 1, ""))
	check(t, first.remove(at, "removed"))
	if next := newOffsets(s.Store, saved); !reflect.DeepEqual(next.kept, first.kept) || next.count != 2 {
		t.Errorf("kept %v, and the next worker has %d: %v", first.kept, next.count, next.kept)
	}
}
