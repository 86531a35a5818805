package broker

import (
	"github.com/twmb/franz-go/pkg/kmsg"
)

func init() { register(kmsg.OffsetForLeaderEpoch, 2, 4, (*connection).offsetForLeaderEpoch) }

// offsetForLeaderEpoch has every epoch last to the end, since no other leader can have cut one short.
func (c *connection) offsetForLeaderEpoch(request *kmsg.OffsetForLeaderEpochRequest) kmsg.Response {
	response := request.ResponseKind().(*kmsg.OffsetForLeaderEpochResponse)
	for _, topic := range request.Topics {
		answer := kmsg.OffsetForLeaderEpochResponseTopic{Topic: topic.Topic}
		for _, part := range topic.Partitions {
			log, err := c.partition(topic.Topic, part.Partition)
			result := kmsg.OffsetForLeaderEpochResponseTopicPartition{
				Partition: part.Partition, ErrorCode: c.code(pathOf(topic.Topic, part.Partition), err), LeaderEpoch: noEpoch, EndOffset: -1,
			}
			if err == nil && part.LeaderEpoch >= 0 {
				result.LeaderEpoch, result.EndOffset = part.LeaderEpoch, log.LogEnd()
			}
			answer.Partitions = append(answer.Partitions, result)
		}
		response.Topics = append(response.Topics, answer)
	}
	return response
}
