package apache

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"
)

const parityGroup = "parity group"

// claim returns the member id and the generation to send. Each is wrong one time in four.
func (s *script) claim() (member string, generation int32) {
	return pick(s, s.member, s.member, s.member, "nobody"), pick(s, s.joins, s.joins, s.joins, s.joins+7)
}

func (s *script) commit() {
	topic, partition, offset := s.place()
	part := kmsg.NewOffsetCommitRequestTopicPartition()
	part.Partition = partition
	part.Offset = pick(s, offset, offset, -1, -2)
	part.LeaderEpoch = pick[int32](s, -1, 0, 3)
	part.Metadata = new(pick(s, "", "note", "other"))
	if s.IntN(4) == 0 && s.member != "" { // Before a join, this refused commit would make an empty group in Kafka but not in topicfs.
		part.Metadata = new(strings.Repeat("x", 5000))
	}
	member, generation := "", int32(-1)
	if s.IntN(4) > 0 && s.member != "" {
		member, generation = s.claim()
	}
	s.commitAs(parityGroup, member, generation, 0, topic, part)
}

func (s *script) commitAs(group, member string, generation int32, least int16, topic string, part kmsg.OffsetCommitRequestTopicPartition) {
	request := kmsg.NewPtrOffsetCommitRequest()
	request.Group = group
	request.MemberID = member
	request.Generation = generation
	request.Topics = []kmsg.OffsetCommitRequestTopic{{Topic: topic, TopicID: s.topicID(topic), Partitions: []kmsg.OffsetCommitRequestTopicPartition{part}}}
	play[*kmsg.OffsetCommitResponse](s, request, least, nil)
}

func (s *script) fetchOffsets() {
	topic, partition, _ := s.place()
	group := pick(s, parityGroup, parityGroup, "parity none")
	request := &kmsg.OffsetFetchRequest{
		Group:  group,
		Topics: []kmsg.OffsetFetchRequestTopic{{Topic: topic, Partitions: []int32{partition}}},
		Groups: []kmsg.OffsetFetchRequestGroup{
			{Group: group, MemberEpoch: -1, Topics: []kmsg.OffsetFetchRequestGroupTopic{{Topic: topic, TopicID: s.topicID(topic), Partitions: []int32{partition}}}},
			{Group: "parity other", MemberEpoch: -1},
		},
	}
	var epochs []int32
	play(s, request, 0, func(r *kmsg.OffsetFetchResponse) {
		for _, t := range r.Topics {
			epochs = append(epochs, t.Partitions[0].LeaderEpoch)
		}
		for _, g := range r.Groups {
			for _, t := range g.Topics {
				epochs = append(epochs, t.Partitions[0].LeaderEpoch)
			}
		}
	})
	s.answers[len(s.answers)-1] += fmt.Sprint(epochs)
}

func (s *script) findCoordinator() {
	play[*kmsg.FindCoordinatorResponse](s, &kmsg.FindCoordinatorRequest{CoordinatorKey: parityGroup, CoordinatorKeys: []string{parityGroup, "parity none"}}, 0, nil)
}

func (s *script) join() {
	subscription := kmsg.ConsumerMemberMetadata{Topics: []string{"parity"}}
	request := &kmsg.JoinGroupRequest{
		Group: parityGroup, SessionTimeoutMillis: 600_000, RebalanceTimeoutMillis: 600_000, ProtocolType: "consumer", MemberID: s.member,
		Protocols: []kmsg.JoinGroupRequestProtocol{{Name: "range", Metadata: subscription.AppendTo(nil)}},
	}
	isSound := s.IntN(4) > 0
	if !isSound {
		pick(s, func() { request.SessionTimeoutMillis = 5 }, func() { request.MemberID = "nobody" }, func() { request.Group = "" })()
	}
	note := func(r *kmsg.JoinGroupResponse) {
		if isSound {
			s.member, request.MemberID, s.joins = r.MemberID, r.MemberID, r.Generation
		}
		if r.ErrorCode != 0 {
			r.Protocol = nil
		}
	}
	if isSound && s.member == "" {
		play(s, request, 4, note)
	}
	play(s, request, 0, note)
	if !isSound {
		return
	}
	for range s.IntN(3) { // while the partitions are yet to be handed out
		pick(s, s.commit, s.heartbeat, s.describeGroup)()
	}
	play[*kmsg.SyncGroupResponse](s, &kmsg.SyncGroupRequest{
		Group: parityGroup, MemberID: s.member, Generation: s.joins, ProtocolType: new("consumer"), Protocol: new("range"),
		GroupAssignment: []kmsg.SyncGroupRequestGroupAssignment{{MemberID: s.member, MemberAssignment: []byte{0, 0, 0, 0, 0, 0, 0, 0, 0, 0}}},
	}, 0, nil)
}

func (s *script) heartbeat() {
	request := &kmsg.HeartbeatRequest{Group: parityGroup}
	request.MemberID, request.Generation = s.claim()
	play[*kmsg.HeartbeatResponse](s, request, 0, nil)
}

func (s *script) describeGroup() {
	play[*kmsg.DescribeGroupsResponse](s, &kmsg.DescribeGroupsRequest{
		Groups: []string{pick(s, parityGroup, parityGroup, "parity none")}, IncludeAuthorizedOperations: s.IntN(2) == 0,
	}, 0, nil)
}

func (s *script) removeOffsets() {
	topic, partition, _ := s.place()
	if group := pick(s, parityGroup, "parity none"); s.member == "" || s.IntN(2) == 0 {
		play[*kmsg.DeleteGroupsResponse](s, &kmsg.DeleteGroupsRequest{Groups: []string{group}}, 0, nil)
	} else {
		play[*kmsg.OffsetDeleteResponse](s, &kmsg.OffsetDeleteRequest{Group: group, Topics: []kmsg.OffsetDeleteRequestTopic{
			{Topic: topic, Partitions: []kmsg.OffsetDeleteRequestTopicPartition{{Partition: partition}}},
		}}, 0, nil)
	}
}

// groupStories plays what takes several members, or steps in a set order.
func (s *script) groupStories() {
	s.inspect(parityGroup) // It has just lost its last member.
	s.member = ""
	for s.member == "" {
		s.join()
	}
	s.staticLeaderStory()
	s.emptyIDStory()
	s.badHeartbeats()
	s.consumerStory()
	s.migrationStory()
}

func (s *script) emptyIDStory() {
	play[*kmsg.HeartbeatResponse](s, &kmsg.HeartbeatRequest{MemberID: "nobody"}, 0, nil)
	play[*kmsg.SyncGroupResponse](s, &kmsg.SyncGroupRequest{MemberID: "nobody"}, 0, nil)
	for _, group := range []string{"", "", "", "parity none", "parity none", "parity none"} {
		play[*kmsg.LeaveGroupResponse](s, &kmsg.LeaveGroupRequest{Group: group, MemberID: "nobody", Members: []kmsg.LeaveGroupRequestMember{{MemberID: "nobody"}}}, 0, nil)
	}
	s.inspect("")
	s.commitAs("", "", -1, 0, "parity", kmsg.OffsetCommitRequestTopicPartition{})
	s.inspect("")
	s.removeOffsetsOf("")
}

// inspect asks all that tools ask about a group.
func (s *script) inspect(group string) {
	play(s, &kmsg.ListGroupsRequest{}, 0, func(r *kmsg.ListGroupsResponse) {
		r.Groups = slices.DeleteFunc(r.Groups, func(g kmsg.ListGroupsResponseGroup) bool { return g.Group != group })
	})
	play(s, &kmsg.DescribeGroupsRequest{Groups: []string{group}}, 5, func(r *kmsg.DescribeGroupsResponse) {
		members := r.Groups[0].Members
		slices.SortFunc(members, func(a, b kmsg.DescribeGroupsResponseGroupMember) int { return cmp.Compare(a.MemberID, b.MemberID) })
	})
	play(s, &kmsg.ConsumerGroupDescribeRequest{Groups: []string{group}, IncludeAuthorizedOperations: s.IntN(2) == 0}, 0, func(r *kmsg.ConsumerGroupDescribeResponse) {
		members := r.Groups[0].Members
		slices.SortFunc(members, func(a, b kmsg.ConsumerGroupDescribeResponseGroupMember) int {
			return cmp.Compare(a.MemberID, b.MemberID)
		})
		for _, m := range members {
			for _, t := range slices.Concat(m.Assignment.TopicPartitions, m.TargetAssignment.TopicPartitions) {
				slices.Sort(t.Partitions)
			}
		}
	})
}

// joinStatic joins and syncs as a classic static member. As the leader it takes both partitions of "parity".
func (s *script) joinStatic(group, instance, member string) (joined *kmsg.JoinGroupResponse) {
	subscription := kmsg.ConsumerMemberMetadata{Topics: []string{"parity"}}
	play(s, &kmsg.JoinGroupRequest{
		Group: group, InstanceID: &instance, MemberID: member, SessionTimeoutMillis: 600_000, RebalanceTimeoutMillis: 600_000, ProtocolType: "consumer",
		Protocols: []kmsg.JoinGroupRequestProtocol{{Name: "range", Metadata: subscription.AppendTo(nil)}},
	}, 9, func(r *kmsg.JoinGroupResponse) { joined = r })
	s.answers[len(s.answers)-1] += fmt.Sprint(" leads: ", joined.LeaderID == joined.MemberID)
	assignment := kmsg.ConsumerMemberAssignment{Topics: []kmsg.ConsumerMemberAssignmentTopic{{Topic: "parity", Partitions: []int32{0, 1}}}}
	play[*kmsg.SyncGroupResponse](s, &kmsg.SyncGroupRequest{
		Group: group, InstanceID: &instance, MemberID: joined.MemberID, Generation: joined.Generation, ProtocolType: new("consumer"), Protocol: new("range"),
		GroupAssignment: []kmsg.SyncGroupRequestGroupAssignment{{MemberID: joined.MemberID, MemberAssignment: assignment.AppendTo(nil)}},
	}, 3, nil)
	return joined
}

func (s *script) heartbeatStatic(group, instance string, joined *kmsg.JoinGroupResponse) {
	play[*kmsg.HeartbeatResponse](s, &kmsg.HeartbeatRequest{Group: group, InstanceID: &instance, MemberID: joined.MemberID, Generation: joined.Generation}, 3, nil)
}

func (s *script) staticLeaderStory() {
	const group = "parity static"
	first := s.joinStatic(group, "one", "")
	second := s.joinStatic(group, "one", "")
	s.heartbeatStatic(group, "one", first)
	s.heartbeatStatic(group, "one", second)
	s.commitInTransaction(group, first.MemberID, new("one"), first.Generation, 0)
	s.commitInTransaction(group, second.MemberID, new("one"), second.Generation, 0)
	s.commitInTransaction(group, second.MemberID, nil, second.Generation+1, 0)
	s.commitInTransaction(group, "nobody", nil, second.Generation, 0)
	s.commitInTransaction(group, "", nil, -1, 0)
	s.inspect(group)
}
