package broker

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"topicfs/engine"
)

// DeleteRecords, versions 0 to 2, moves a partition's start up to an offset, or with -1 to its end.
func init() { register(kmsg.DeleteRecords, 0, 2, (*connection).deleteRecords) }

func (c *connection) deleteRecords(request *kmsg.DeleteRecordsRequest) kmsg.Response {
	const all = -1
	response := request.ResponseKind().(*kmsg.DeleteRecordsResponse)
	for _, topic := range request.Topics {
		answer := kmsg.DeleteRecordsResponseTopic{Topic: topic.Topic}
		for _, part := range topic.Partitions {
			log, err := c.partitionToChange(topic.Topic, part.Partition, func(*engine.Topic) error {
				if part.Offset == all {
					return nil
				}
				return checkOffsetInGap(part.Offset)
			})
			switch {
			case err != nil:
			case part.Offset == all:
				err = log.DeleteBefore(log.End())
			case part.Offset < 0:
				err = kerr.OffsetOutOfRange
			default:
				err = log.DeleteBefore(part.Offset)
			}
			result := kmsg.DeleteRecordsResponseTopicPartition{Partition: part.Partition, LowWatermark: -1, ErrorCode: c.code(pathOf(topic.Topic, part.Partition), err)}
			if err == nil {
				result.LowWatermark = log.Start()
			}
			answer.Partitions = append(answer.Partitions, result)
		}
		response.Topics = append(response.Topics, answer)
	}
	return response
}
