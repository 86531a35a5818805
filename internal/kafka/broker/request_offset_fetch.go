package broker

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func init() { register(kmsg.OffsetFetch, 1, 7, (*connection).offsetFetch) }

func (c *connection) offsetFetch(request *kmsg.OffsetFetchRequest) kmsg.Response {
	response := request.ResponseKind().(*kmsg.OffsetFetchResponse)
	topics := request.Topics
	if topics == nil && request.Version >= 2 {
		places, err := c.placesOf(request.Group)
		response.ErrorCode = c.groupCode(err)
		for _, at := range places {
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
				if saved, ok := c.offsets.find(place{topic.Topic, log}, request.Group); ok {
					result.Offset, result.Metadata = saved.Offset, &saved.Note
				}
			} else if codeOf(err) != kerr.UnknownTopicOrPartition.Code { // with no offset, the consumer would start afresh
				response.ErrorCode = c.groupCode(err)
				result.ErrorCode = response.ErrorCode
			}
			answer.Partitions = append(answer.Partitions, result)
		}
		response.Topics = append(response.Topics, answer)
	}
	return response
}

// groupCode gives any fault of the store the code that consumers and tools try again after.
func (c *connection) groupCode(err error) int16 {
	if _, isCode := err.(*kerr.Error); isCode || err == nil { //nolint:errorlint // a bare code needs no report
		return codeOf(err)
	} else if code := c.code("", err); code == kerr.TopicAuthorizationFailed.Code {
		return kerr.GroupAuthorizationFailed.Code
	}
	return kerr.CoordinatorNotAvailable.Code
}
