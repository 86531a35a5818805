package broker

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// OffsetFetch, versions 1 to 7, returns a group's cursors, or -1 for a partition that has none.
//
// From version 2, a request with no list of topics asks for all of the group's cursors. Version 8 asks about
// several groups at once, and is not implemented.
func init() { register(kmsg.OffsetFetch, 1, 7, (*connection).offsetFetch) }

func (c *connection) offsetFetch(request *kmsg.OffsetFetchRequest) kmsg.Response {
	response := request.ResponseKind().(*kmsg.OffsetFetchResponse)
	topics := request.Topics
	if topics == nil && request.Version >= 2 {
		partitions, err := c.partitionsOfGroup(request.Group)
		response.ErrorCode = c.groupCode(err)
		for _, at := range partitions {
			if len(topics) == 0 || topics[len(topics)-1].Topic != at.topic {
				topics = append(topics, kmsg.OffsetFetchRequestTopic{Topic: at.topic})
			}
			last := &topics[len(topics)-1]
			last.Partitions = append(last.Partitions, int32(at.log.Number()))
		}
	}
	for _, topic := range topics {
		answer := kmsg.OffsetFetchResponseTopic{Topic: topic.Topic}
		for _, number := range topic.Partitions {
			result := kmsg.OffsetFetchResponseTopicPartition{Partition: number, Offset: -1, LeaderEpoch: noEpoch, Metadata: new("")}
			if log, err := c.partition(topic.Topic, number); err == nil {
				if saved, ok := c.offsets.find(topicPartition{topic.Topic, log}, request.Group); ok {
					result.Offset, result.Metadata = saved.Offset, &saved.Note
				}
			} else if codeOf(err) != kerr.UnknownTopicOrPartition.Code {
				// Answering "no offset" here would make the consumer start afresh.
				response.ErrorCode = c.groupCode(err)
				result.ErrorCode = response.ErrorCode
			}
			answer.Partitions = append(answer.Partitions, result)
		}
		response.Topics = append(response.Topics, answer)
	}
	return response
}
