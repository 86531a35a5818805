package broker

import "github.com/twmb/franz-go/pkg/kmsg"

// OffsetForLeaderEpoch, versions 2 to 4, tells a client where a leader epoch ends, so that it can notice a
// truncated log. There has never been another leader to truncate one, so every epoch lasts to the log's end.
func init() { register(kmsg.OffsetForLeaderEpoch, 2, 4, (*connection).offsetForLeaderEpoch) }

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
				result.LeaderEpoch = part.LeaderEpoch
				result.EndOffset = log.LogEnd()
			}
			answer.Partitions = append(answer.Partitions, result)
		}
		response.Topics = append(response.Topics, answer)
	}
	return response
}
