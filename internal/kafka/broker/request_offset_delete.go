package broker

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// OffsetDelete, version 0, removes a group's cursors from some partitions. It is refused for a topic that
// the group's members subscribe to.
func init() { register(kmsg.OffsetDelete, 0, 0, (*connection).offsetDelete) }

func (c *connection) offsetDelete(request *kmsg.OffsetDeleteRequest) kmsg.Response {
	response := request.ResponseKind().(*kmsg.OffsetDeleteResponse)
	live, isLive := c.groups.describe(request.Group)
	if !isLive {
		_, err := c.partitionsOfIdleGroup(request.Group)
		response.ErrorCode = c.groupCode(err)
		if err != nil {
			return response
		}
	}
	for _, topic := range request.Topics {
		answer := kmsg.OffsetDeleteResponseTopic{Topic: topic.Topic}
		subscribed := isSubscribed(live, topic.Topic)
		for _, part := range topic.Partitions {
			log, err := c.partition(topic.Topic, part.Partition)
			if err == nil && subscribed {
				err = refuse(kerr.GroupSubscribedToTopic, "the group's members read the topic")
			} else if err == nil {
				err = c.offsets.remove(topicPartition{topic.Topic, log}, request.Group)
			}
			answer.Partitions = append(answer.Partitions, kmsg.OffsetDeleteResponseTopicPartition{Partition: part.Partition, ErrorCode: c.code(pathOf(topic.Topic, part.Partition), err)})
		}
		response.Topics = append(response.Topics, answer)
	}
	return response
}

// isSubscribed reports whether any member reads the topic. One whose subscription cannot be decoded counts
// as reading it.
func isSubscribed(group kmsg.DescribeGroupsResponseGroup, topic string) bool {
	return slices.ContainsFunc(group.Members, func(m kmsg.DescribeGroupsResponseGroupMember) bool {
		var subscription kmsg.ConsumerMemberMetadata
		return subscription.ReadFrom(m.ProtocolMetadata) != nil || slices.Contains(subscription.Topics, topic)
	})
}
