package broker

import (
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"topicfs/engine/partition"
	"topicfs/internal/sys/handover/handovertest"
)

func TestNextWorkerHasTheOffsetsThatWereKeptInMemory(t *testing.T) {
	s, log := newServer(t)
	at := topicPartition{"t", 0, log}
	saved := handovertest.Open(nil)
	first := newOffsets(s.Store, saved)
	first.inMemory = true
	check(t, first.save(at, "kept", partition.Cursor{Note: "a note that is not UTF-8: \xff"}))
	check(t, first.save(at, "removed", partition.Cursor{Offset: 1}))
	check(t, first.remove(at, "removed"))
	if next := newOffsets(s.Store, saved); !reflect.DeepEqual(next.kept, first.kept) || next.count != 2 {
		t.Errorf("kept %v, and the next worker has %d: %v", first.kept, next.count, next.kept)
	}
}

func commitTo(c *connection, topic string, parts ...kmsg.OffsetCommitRequestTopicPartition) int16 {
	request := &kmsg.OffsetCommitRequest{Version: 8, Group: "g", Generation: -1, Topics: []kmsg.OffsetCommitRequestTopic{{Topic: topic, Partitions: parts}}}
	return c.offsetCommit(request).(*kmsg.OffsetCommitResponse).Topics[0].Partitions[0].ErrorCode
}

func TestAnyOffsetComesBackAsItWasCommitted(t *testing.T) {
	for _, inMemory := range []bool{false, true} {
		s, _ := newServer(t)
		s.offsets.inMemory = inMemory
		c := &connection{Server: s}
		for i, offset := range []int64{-1, -2, 0, 1, 1 << 40} {
			part := kmsg.OffsetCommitRequestTopicPartition{Offset: offset, LeaderEpoch: int32(i - 1), Metadata: new("note")}
			code := commitTo(c, "t", kmsg.OffsetCommitRequestTopicPartition{Offset: 77}, part)
			got := c.offsetFetch(&kmsg.OffsetFetchRequest{Version: 7, Group: "g"}).(*kmsg.OffsetFetchResponse).Topics[0].Partitions[0]
			if code != 0 || got.Offset != offset || got.LeaderEpoch != part.LeaderEpoch || *got.Metadata != "note" {
				t.Errorf("in memory %t: committing %d gave code %d, and then %+v", inMemory, offset, code, got)
			}
		}
	}
}

func TestRepeatsDoNotMultiplyTheFetchedOffsets(t *testing.T) {
	s, _ := newServer(t)
	c := &connection{Server: s}
	commitTo(c, "t", kmsg.OffsetCommitRequestTopicPartition{Metadata: new(strings.Repeat("x", maxNote))})
	zeros := make([]int32, 20)
	topics := slices.Repeat([]kmsg.OffsetFetchRequestGroupTopic{{Topic: "t", Partitions: zeros}}, 20)
	for _, request := range []*kmsg.OffsetFetchRequest{
		{Version: 7, Group: "g", Topics: slices.Repeat([]kmsg.OffsetFetchRequestTopic{{Topic: "t", Partitions: zeros}}, 20)},
		{Version: 8, Groups: slices.Repeat([]kmsg.OffsetFetchRequestGroup{{Group: "g", Topics: topics}, {Group: "g"}}, 20)},
	} {
		if size := len(c.offsetFetch(request).AppendTo(nil)); size/maxNote != 1 {
			t.Errorf("version %d: the answer takes %d bytes", request.Version, size)
		}
	}
}

// BenchmarkDescribeOneGroup reports what that costs beside 500 other groups, as a multiple of its cost beside 5.
func BenchmarkDescribeOneGroup(b *testing.B) {
	costBeside := func(others int) func() time.Duration {
		s, log := newServer(b)
		for i := range others + 1 {
			check(b, log.Commit(fmt.Sprint(i), partition.Cursor{}))
		}
		c := &connection{Server: s}
		return func() time.Duration {
			start := time.Now()
			c.describeGroups(&kmsg.DescribeGroupsRequest{Groups: []string{"0"}})
			return time.Since(start)
		}
	}
	besideFew := costBeside(5)
	besideMany := costBeside(500)
	var few, many time.Duration
	for b.Loop() {
		few += besideFew()
		many += besideMany()
	}
	b.ReportMetric(float64(many)/float64(few), "times")
}

func TestLockedCursorIsNotChangedAndTheCauseIsReported(t *testing.T) {
	s, _ := newServer(t)
	var reported []string
	s.Report = func(_ string, err error) { reported = append(reported, err.Error()) }
	c := &connection{Server: s}
	commitTo(c, "t", kmsg.OffsetCommitRequestTopicPartition{})
	s.Shared.ClaimForLock("g")
	got := []int16{
		commitTo(c, "t", kmsg.OffsetCommitRequestTopicPartition{}),
		c.offsetDelete(&kmsg.OffsetDeleteRequest{Group: "g"}).(*kmsg.OffsetDeleteResponse).ErrorCode,
		c.deleteGroups(&kmsg.DeleteGroupsRequest{Groups: []string{"g"}}).(*kmsg.DeleteGroupsResponse).Groups[0].ErrorCode,
	}
	if want := []int16{kerr.UnknownMemberID.Code, kerr.NonEmptyGroup.Code, kerr.NonEmptyGroup.Code}; !slices.Equal(got, want) {
		t.Errorf("the codes are %v, want %v", got, want)
	}
	if strings.Count(fmt.Sprint(reported), "has locked a cursor") != len(got) {
		t.Errorf("the reports are %q", reported)
	}
}
