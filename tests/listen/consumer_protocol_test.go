package listen

import (
	"context"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"topicfs/internal/testenv"
	. "topicfs/tests/harness"
)

// awaitShares waits until group "g" is stable on the consumer protocol, with so many partitions for each member.
func awaitShares(t *testing.T, admin *kadm.Client, members, each int) {
	t.Helper()
	Await(t, "the members to have their shares", func() bool {
		described, err := admin.DescribeConsumerGroups(t.Context(), "g")
		g := described["g"]
		for _, m := range g.Members {
			if len(m.Assignment["t"]) != each {
				return false
			}
		}
		return err == nil && g.State == "Stable" && len(g.Members) == members
	})
}

func TestConsumerProtocolHasTheCursorsThroughRestarts(t *testing.T) {
	t.Parallel()
	s, e := Listening(t)
	s.WantOutput(`echo 1 >> $P/log; topicfs consume --cursor g $MNT/t -- cat`, "1\n")
	var losses atomic.Int64
	countLoss := func(context.Context, *kgo.Client, map[string][]int32) { losses.Add(1) }
	member := e.Member(t, "g", kgo.ServerSideBalancer(), kgo.OnPartitionsLost(countLoss))
	for _, restart := range []func(){func() {}, s.Reload, s.KillWorker} {
		restart()
		s.Sh(`echo x >> $P/log`)
		WantText(t, "the member", Poll(t, member, 1), "x\n")
		Check(t, member.CommitUncommittedOffsets(t.Context()))
	}
	described, err := e.Admin(t).DescribeConsumerGroups(t.Context(), "g")
	Check(t, err)
	if g := described["g"]; g.Epoch != 2 || len(g.Members) != 1 || losses.Load() > 0 {
		t.Errorf("the member lost its partitions %d times, in %+v", losses.Load(), g)
	}
	s.WantFailure(`echo 5 >> $P/log; topicfs consume --cursor g $MNT/t -- cat`, 1, "in a group of that name")
	member.Close()
	s.WantOutput(`topicfs consume --cursor g $MNT/t -- cat`, "5\n")
}

func TestGroupChangesItsProtocolOneMemberAtATime(t *testing.T) {
	testenv.Slow(t, "it waits for several heartbeats")
	t.Parallel()
	s, e := Listening(t)
	admin := e.Admin(t)
	s.Sh(`mkdir $MNT/t/1; echo 1 >> $P/log`)
	classic := e.Member(t, "g")
	Poll(t, classic, 1)
	Check(t, classic.CommitUncommittedOffsets(t.Context()))
	modern := e.Member(t, "g", kgo.ServerSideBalancer())
	awaitShares(t, admin, 2, 1)
	s.KillWorker()
	s.Sh(`mkdir $MNT/t/{2,3}`)
	awaitShares(t, admin, 2, 2)
	modern.Close()
	s.Sh(`for p in $MNT/t/[0-3]; do echo x >> $p/log; done`)
	WantText(t, "the classic member", Poll(t, classic, 4), strings.Repeat("x\n", 4))
}

func TestCommitsOutsideTheLogLeaveTheFilesSane(t *testing.T) {
	t.Parallel()
	s, e := Listening(t)
	s.Sh(`mkdir $MNT/t/2; seq 2 | tee -a $P/log >> $MNT/t/2/log`)
	committed := []int64{-2, 7, 9}
	admin := e.Admin(t)
	for number, offset := range committed {
		Check(t, commitOffset(t, admin, "t", int32(number), offset))
	}
	s.Sh(`echo 3 >> $MNT/t/2/log`)
	s.KillWorker()
	fetched, err := admin.FetchOffsets(t.Context(), "g")
	Check(t, err)
	for number, want := range committed {
		if got := fetched["t"][int32(number)].At; got != want {
			t.Errorf("partition %d has the offset %d, want %d", number, got, want)
		}
	}
	s.WantOutput(`cat $MNT/t/?/cursors/g; topicfs consume --cursor g $MNT/t -- cat | sort`, "0\n0\n2\n1\n2\n3\n")
}

func TestShareAndStreamsGroupsAreRefusedWithTheCause(t *testing.T) {
	t.Parallel()
	s, e := Listening(t)
	raw := Dial(t, e)
	share := Ask[*kmsg.ShareGroupHeartbeatResponse](raw, &kmsg.ShareGroupHeartbeatRequest{GroupID: "g", MemberID: "m"}, 1)
	streams := Ask[*kmsg.StreamsGroupHeartbeatResponse](raw, &kmsg.StreamsGroupHeartbeatRequest{Group: "g", MemberID: "m"}, 0)
	found := Ask[*kmsg.FindCoordinatorResponse](raw, &kmsg.FindCoordinatorRequest{CoordinatorType: 2, CoordinatorKeys: []string{"g"}}, 6)
	if want := kerr.UnsupportedVersion.Code; share.ErrorCode != want || streams.ErrorCode != want || found.Coordinators[0].ErrorCode != kerr.InvalidRequest.Code {
		t.Errorf("the answers were %+v, %+v and %+v", share, streams, found)
	}
	s.WantReported("no share groups")
	s.WantReported("no Streams groups")
}
