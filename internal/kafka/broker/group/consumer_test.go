package group

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func partitionsOfT(numbers ...int32) []Partition {
	partitions := []Partition{}
	for _, number := range numbers {
		partitions = append(partitions, Partition{[16]byte{'t'}, number})
	}
	return partitions
}

// beatOf returns a full heartbeat of a member of "g" that subscribes to "t".
func beatOf(id, instance string, epoch int32, owned ...int32) Beat {
	return Beat{Claim: Claim{"g", id, instance, epoch}, RebalanceTimeout: rebalanceTimeout, Topics: []string{"t"}, Owned: partitionsOfT(owned...)}
}

// wantTold checks the answer to a heartbeat, which is written as the epoch and then each topic's partitions.
func (m *meeting) wantTold(b Beat, want string) {
	m.Helper()
	told, err := m.Beat(b)
	m.want(err, nil)
	got := fmt.Sprint(told.Epoch)
	for _, t := range told.Assigned {
		got += fmt.Sprintf(" %c%v", t.Topic[0], t.Numbers)
	}
	if got != want {
		m.Fatalf("%s was told %q, want %q", b.Member, got, want)
	}
}

func (m *meeting) wantRefused(b Beat, want error) {
	m.Helper()
	_, err := m.Beat(b)
	m.want(err, want)
}

// startRevoking leaves "a" in epoch 2 with partitions 2 and 3 to give up, for which "b" waits in epoch 3.
func (m *meeting) startRevoking() {
	m.wantTold(beatOf("a", "", 0), "2 t[0 1 2 3]")
	m.wantTold(beatOf("b", "", 0), "3")
	m.wantTold(beatOf("a", "", 2, 0, 1, 2, 3), "2 t[0 1]")
}

func TestPartitionIsRevokedBeforeItIsAssigned(t *testing.T) {
	m := newMeeting(t)
	m.startRevoking()
	m.restart()
	m.wantTold(beatOf("a", "", 2, 0, 1, 2), "2 t[0 1]")
	m.wantTold(beatOf("b", "", 3), "3")
	m.want(m.mayCommit(Claim{"g", "a", "", 2}, partitionsOfT(3)...), nil)
	m.wantTold(beatOf("a", "", 2, 0, 1), "3 t[0 1]")
	m.wantTold(beatOf("b", "", 3), "3 t[2 3]")
	m.want(m.mayCommit(Claim{"g", "a", "", 2}, partitionsOfT(0)...), nil)
	m.want(m.mayCommit(Claim{"g", "a", "", 2}, partitionsOfT(0, 3)...), kerr.StaleMemberEpoch)
	m.want(m.MayFetchOffsets(Claim{"g", "a", "", 2}), kerr.StaleMemberEpoch)
	m.wantRefused(beatOf("a", "", 2, 0, 1, 2), kerr.FencedMemberEpoch)
	m.wantTold(beatOf("a", "", 2, 0, 1), "3 t[0 1]") // as after a lost answer
}

func TestMemberThatIsSilentOrWillNotLetGoIsDropped(t *testing.T) {
	m := newMeeting(t)
	m.startRevoking()
	m.restart()
	m.clock.Advance(rebalanceTimeout - 1)
	m.wantTold(beatOf("a", "", 2, 0, 1, 2, 3), "2 t[0 1]")
	m.clock.Advance(1)
	m.wantRefused(beatOf("a", "", 2, 0, 1), kerr.UnknownMemberID)
	m.wantTold(beatOf("b", "", 3), "4 t[0 1 2 3]")
	m.clock.Advance(consumerSession - 1)
	m.want(m.mayCommit(Claim{"g", "", "", -1}), kerr.UnknownMemberID)
	m.clock.Advance(1)
	m.want(m.mayCommit(Claim{"g", "", "", -1}), nil)
}

func TestStaticMemberKeepsItsPartitionsWhileItIsAway(t *testing.T) {
	m := newMeeting(t)
	m.wantTold(beatOf("a", "one", 0), "2 t[0 1 2 3]")
	m.wantRefused(beatOf("b", "one", 0), kerr.UnreleasedInstanceID)
	m.wantTold(beatOf("a", "one", awayEpoch), "-2")
	m.restart()
	m.wantTold(beatOf("b", "one", 0), "2 t[0 1 2 3]")
	m.wantRefused(beatOf("a", "one", 2), kerr.FencedInstanceID)
}

func TestPatternFollowsTopicsThatComeGrowAndGo(t *testing.T) {
	m := newMeeting(t)
	beat := beatOf("a", "", 0)
	beat.Topics = nil
	beat.Pattern = new("u|uv")
	m.wantTold(beat, "2")
	beat.Generation = 2
	for _, step := range []struct {
		name  string
		topic Topic
		want  string
	}{
		{"uv", Topic{[16]byte{'u'}, 1}, "3 u[0]"},
		{"uv", Topic{[16]byte{'u'}, 2}, "4 u[0 1]"},
		{"uv", Topic{[16]byte{'w'}, 2}, "5 w[0 1]"},
		{"uvw", Topic{[16]byte{'x'}, 2}, "6"},
	} {
		m.store = map[string]Topic{step.name: step.topic}
		m.clock.Advance(catalogAge)
		m.wantTold(beat, step.want)
		beat.Generation++
	}
	for _, pattern := range []string{"(", "a)(b", strings.Repeat("a", maxPattern+1), strings.Repeat(".{1000}", 11)} {
		beat.Pattern = &pattern
		m.wantRefused(beat, kerr.InvalidRegularExpression)
	}
}

func TestGroupWithAnAssignorOfItsOwnIsNotConverted(t *testing.T) {
	m := newMeeting(t)
	leader, _ := m.pair("", "")
	m.wantRefused(beatOf("a", "", 0), kerr.GroupIDNotFound)
	m.want(m.Heartbeat(leader), nil)

	m = newMeeting(t)
	m.wantTold(beatOf("a", "", 0), "2 t[0 1 2 3]")
	m.want(answerOf(m, m.ask("", "", "range")).Err, kerr.InconsistentGroupProtocol)
}

func TestLockedCursorPutsAMemberOff(t *testing.T) {
	m := newMeeting(t)
	m.commons.ClaimForLock("g")
	m.wantRefused(beatOf("a", "", 0), kerr.CoordinatorLoadInProgress)
	m.commons.ReleaseLock("g")
	m.wantTold(beatOf("a", "", 0), "2 t[0 1 2 3]")
	if m.commons.ClaimForLock("g") == nil {
		t.Error("the cursor of a group with a member could be locked")
	}
}

func TestAssignedPartitionsAreLimited(t *testing.T) {
	m := newMeeting(t)
	m.wantTold(beatOf("a", "", 0), "2 t[0 1 2 3]")
	for number := range int32(maxAssigned - 4) { // Assigning so many would be slow.
		m.groups["g"].owners[Partition{Number: number}] = nil
	}
	m.wantTold(beatOf("b", "", 0), "3")
	other := beatOf("a", "", 0)
	other.Group = "other"
	m.wantRefused(other, kerr.GroupMaxSizeReached)
}

func TestConversionWaitsForWhatACooperativeMemberIsGivingUp(t *testing.T) {
	m := newMeeting(t)
	join := func(id string, owned ...int32) Claim {
		subscription := kmsg.ConsumerMemberMetadata{Version: 1, Topics: []string{"t"}, OwnedPartitions: []kmsg.ConsumerMemberMetadataOwnedPartition{{Topic: "t", Partitions: owned}}}
		joiner := joinerOf(Claim{Group: "g", Member: id, Instance: "a"}, "cooperative-sticky")
		joiner.Protocols[0].Metadata = subscription.AppendTo(nil)
		return claimOf(answerOf(m, m.Join(joiner)), "a")
	}
	classic := join("", 0, 1, 2, 3)
	kept := kmsg.ConsumerMemberAssignment{Topics: []kmsg.ConsumerMemberAssignmentTopic{{Topic: "t", Partitions: []int32{0, 1}}}}
	m.sync(classic, map[string][]byte{classic.Member: kept.AppendTo(nil)})
	m.wantTold(beatOf("b", "", 0), "2")
	join(classic.Member, 0, 1)
	m.wantTold(beatOf("b", "", 2), "2 t[2 3]")
}

func TestEpochThatChangesNoTargetIsSaved(t *testing.T) {
	m := newMeeting(t)
	m.startRevoking()
	m.wantTold(beatOf("c", "", 0), "4")
	m.wantTold(beatOf("d", "", 0), "5")
	m.wantTold(beatOf("idle", "", 0), "6")
	m.wantTold(beatOf("idle", "", leaveEpoch), "-1")
	m.wantTold(beatOf("a", "", 2, 0, 1, 2, 3), "2 t[0 1]")
	m.restart()
	if described, _ := m.DescribeConsumer("g"); described.AssignmentEpoch != 7 {
		t.Errorf("the next worker has %+v", described)
	}
}

func TestStaticMemberThatChangesProtocolOwesNoJoin(t *testing.T) {
	m := newMeeting(t)
	m.wantTold(beatOf("a", "", 0), "2 t[0 1 2 3]")
	joiner := joinerOf(Claim{Group: "g", Instance: "one"}, "range")
	joiner.Protocols[0].Metadata = (&kmsg.ConsumerMemberMetadata{Topics: []string{"t"}}).AppendTo(nil)
	classic := claimOf(answerOf(m, m.Join(joiner)), "one")
	m.wantTold(beatOf("a", "", 2), "3 t[0 1]")
	m.want(m.Heartbeat(classic), kerr.RebalanceInProgress)

	m.wantTold(beatOf("b", "one", 0), "3 t[2 3]")
	m.clock.Advance(rebalanceTimeout)
	m.wantTold(beatOf("b", "one", 3, 2, 3), "3 t[2 3]")
}

func TestRepeatsInASubscriptionAreNotKept(t *testing.T) {
	m := newMeeting(t)
	beat := beatOf("a", "", 0)
	beat.Topics = slices.Repeat(beat.Topics, 10_000)
	m.wantTold(beat, "2 t[0 1 2 3]")
	if kept := cap(m.groups["g"].members["a"].Topics); kept != 1 {
		t.Errorf("the member holds memory for %d topics", kept)
	}
}
