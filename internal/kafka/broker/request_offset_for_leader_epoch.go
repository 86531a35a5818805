package broker

import (
	"errors"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// OffsetForLeaderEpoch, versions 2 to 4, tells a client where a leader epoch ended. A consumer that has read
// past there has read records that a power cut took, and goes back.
func init() { register(kmsg.OffsetForLeaderEpoch, 2, 4, (*connection).offsetForLeaderEpoch) }

func (c *connection) offsetForLeaderEpoch(request *kmsg.OffsetForLeaderEpochRequest) kmsg.Response {
	response := request.ResponseKind().(*kmsg.OffsetForLeaderEpochResponse)
	for _, topic := range request.Topics {
		answer := kmsg.OffsetForLeaderEpochResponseTopic{Topic: topic.Topic}
		for _, part := range topic.Partitions {
			result := kmsg.OffsetForLeaderEpochResponseTopicPartition{Partition: part.Partition, LeaderEpoch: noEpoch, EndOffset: -1}
			log, _, err := c.partitionInEpoch(topic.Topic, part.Partition, part.CurrentLeaderEpoch)
			switch {
			case errors.Is(err, errGap):
				result.LeaderEpoch = part.LeaderEpoch
				result.EndOffset = 0
			case err != nil:
				result.ErrorCode = c.code(pathOf(topic.Topic, part.Partition), err)
			default:
				result.LeaderEpoch, result.EndOffset = log.EndOfEpoch(part.LeaderEpoch)
			}
			answer.Partitions = append(answer.Partitions, result)
		}
		response.Topics = append(response.Topics, answer)
	}
	return response
}
