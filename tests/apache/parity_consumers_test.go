package apache

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// This file has the parity script's steps for the consumer protocol. The members ask for the range assignor,
// since it leaves a broker no choice.

// beatOf returns a full heartbeat of a member that subscribes to "parity".
func (s *script) beatOf(group, member string, epoch int32, owned ...int32) *kmsg.ConsumerGroupHeartbeatRequest {
	request := &kmsg.ConsumerGroupHeartbeatRequest{
		Group: group, MemberID: member, MemberEpoch: epoch, RebalanceTimeoutMillis: 600_000, ServerAssignor: new("range"),
		SubscribedTopicNames: []string{"parity"}, Topics: []kmsg.ConsumerGroupHeartbeatRequestTopic{},
	}
	if len(owned) > 0 {
		request.Topics = append(request.Topics, kmsg.ConsumerGroupHeartbeatRequestTopic{TopicID: s.topicID("parity"), Partitions: owned})
	}
	return request
}

// beat plays a heartbeat, and returns the member's epoch.
func (s *script) beat(request *kmsg.ConsumerGroupHeartbeatRequest) (epoch int32) {
	least := int16(0)
	if request.SubscribedTopicRegex != nil || request.MemberID == "" {
		least = 1
	}
	play(s, request, least, func(r *kmsg.ConsumerGroupHeartbeatResponse) {
		epoch = r.MemberEpoch
		r.HeartbeatIntervalMillis = 0 // Ours is shorter.
		if r.Assignment != nil {
			for _, t := range r.Assignment.Topics {
				slices.Sort(t.Partitions)
			}
		}
	})
	return epoch
}

func (s *script) badHeartbeats() {
	type request = kmsg.ConsumerGroupHeartbeatRequest
	for _, spoil := range []func(*request){
		func(r *request) { r.Group = "" },
		func(r *request) { r.MemberID = "" },
		func(r *request) { r.InstanceID = new("") },
		func(r *request) { r.RackID = new("") },
		func(r *request) { r.MemberEpoch = -2 },
		func(r *request) { r.MemberEpoch = -3 },
		func(r *request) { r.RebalanceTimeoutMillis = -1 },
		func(r *request) { r.SubscribedTopicNames = nil },
		func(r *request) { r.Topics = nil },
		func(r *request) { r.ServerAssignor = new("fair") },
		func(r *request) { r.SubscribedTopicRegex = new("(") },
	} {
		beat := s.beatOf("parity bad", "a", 0)
		spoil(beat)
		s.beat(beat)
	}
	s.inspect("parity bad")
}

// useOffsets commits and fetches a partition's offset as a member, in the epochs around its own.
func (s *script) useOffsets(group, member string, epoch, partition int32) {
	for _, claimed := range []int32{epoch - 2, epoch - 1, epoch + 1, epoch} {
		s.commitAs(group, member, claimed, 9, "parity", kmsg.OffsetCommitRequestTopicPartition{Partition: partition, Offset: int64(claimed)})
		s.commitInTransaction(group, member, nil, claimed, partition)
		topics := []kmsg.OffsetFetchRequestGroupTopic{{Topic: "parity", TopicID: s.topicID("parity"), Partitions: []int32{partition}}}
		play[*kmsg.OffsetFetchResponse](s, &kmsg.OffsetFetchRequest{Groups: []kmsg.OffsetFetchRequestGroup{
			{Group: group, MemberID: &member, MemberEpoch: claimed, Topics: topics},
		}}, 9, nil)
	}
}

func (s *script) removeOffsetsOf(group string) {
	for _, topic := range []string{"parity", "parity-keyed"} {
		play[*kmsg.OffsetDeleteResponse](s, &kmsg.OffsetDeleteRequest{Group: group, Topics: []kmsg.OffsetDeleteRequestTopic{
			{Topic: topic, Partitions: []kmsg.OffsetDeleteRequestTopicPartition{{}}},
		}}, 0, nil)
	}
	play[*kmsg.DeleteGroupsResponse](s, &kmsg.DeleteGroupsRequest{Groups: []string{group}}, 0, nil)
}

func (s *script) consumerStory() {
	const group = "parity consumers"
	static := func(member string, epoch int32, owned ...int32) *kmsg.ConsumerGroupHeartbeatRequest {
		request := s.beatOf(group, member, epoch, owned...)
		request.InstanceID = new("a")
		return request
	}
	a := s.beat(static("a1", 0))
	s.beat(&kmsg.ConsumerGroupHeartbeatRequest{Group: group, MemberID: "a1", MemberEpoch: a, RebalanceTimeoutMillis: -1})
	s.inspect(group)

	b := s.beat(s.beatOf(group, "b", 0))
	s.beat(static("a1", a, 0, 1)) // It is told to give up partition 1.
	s.beat(s.beatOf(group, "b", b))
	s.inspect(group)
	s.useOffsets(group, "a1", a, 1)
	s.beat(static("a1", a, 0))
	s.beat(static("a1", a, 0, 1)) // An old epoch with a partition too many is fenced.
	a = s.beat(static("a1", a, 0))
	s.beat(s.beatOf(group, "b", b))
	s.beat(s.beatOf(group, "b", b+1))
	s.beat(s.beatOf(group, "nobody", b))
	s.useOffsets(group, "a1", a, 0)
	s.useOffsets(group, "a1", a, 1)
	s.useOffsets(group, "nobody", a, 0)
	s.commitAs(group, "", -1, 0, "parity", kmsg.OffsetCommitRequestTopicPartition{})
	s.commitInTransaction(group, "", nil, -1, 0)
	for range 4 {
		s.commitAs(group, "a1", a, 7, "parity", kmsg.OffsetCommitRequestTopicPartition{})
	}
	s.removeOffsetsOf(group)

	s.beat(static("a2", 0))
	s.beat(static("a1", -2))
	s.inspect(group)
	s.beat(static("a2", 0))
	s.beat(static("a1", a, 0))
	s.beat(s.beatOf(group, "b", -1))
	s.inspect(group)
	s.beat(static("a2", a, 0))
	play[*kmsg.LeaveGroupResponse](s, &kmsg.LeaveGroupRequest{Group: group, Members: []kmsg.LeaveGroupRequestMember{{InstanceID: new("a")}}}, 3, nil)
	s.inspect(group)
	s.removeOffsetsOf(group)
	s.inspect(group)
}

// migrationStory takes a classic group to the consumer protocol and back, with a member in it all the while.
func (s *script) migrationStory() {
	const group = "parity migrants"
	classic := s.joinStatic(group, "a", "")
	epoch := s.beat(s.beatOf(group, "b", 0))
	s.inspect(group)
	s.heartbeatStatic(group, "a", classic)
	classic = s.joinStatic(group, "a", classic.MemberID)
	s.heartbeatStatic(group, "a", classic)
	s.beat(s.beatOf(group, "b", epoch))
	s.useOffsets(group, classic.MemberID, classic.Generation, 0)
	s.inspect(group)
	s.beat(s.beatOf(group, "b", -1))
	s.heartbeatStatic(group, "a", classic)
	s.joinStatic(group, "a", classic.MemberID)
	s.inspect(group)
}
