package broker

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// DescribeTopicPartitions, version 0, is Metadata in pages, for admin tools. It describes topics in order of name,
// and says where the next page begins. It makes no topic.
func init() {
	register(kmsg.DescribeTopicPartitions, 0, 0, describing((*connection).describeTopicPartitions))
}

func (c *connection) describeTopicPartitions(request *kmsg.DescribeTopicPartitionsRequest) kmsg.Response {
	const largestPage = 2000 // This is Kafka's default.
	response := request.ResponseKind().(*kmsg.DescribeTopicPartitionsResponse)
	room := int(min(max(request.ResponsePartitionLimit, 1), largestPage))
	var cursor kmsg.DescribeTopicPartitionsRequestCursor
	if request.Cursor != nil {
		cursor = *request.Cursor
	}
	for _, name := range c.namesToDescribe(request) {
		if name < cursor.Topic {
			continue
		}
		if room == 0 {
			response.NextCursor = &kmsg.DescribeTopicPartitionsResponseNextCursor{Topic: name}
			break
		}
		asked := askedTopic{name: &name}
		asked.topic, asked.err = c.topicForClients(name, false)
		whole := c.describeTopic(asked, new(maxGaps))
		rest := whole.Partitions
		if name == cursor.Topic {
			rest = rest[min(max(int(cursor.Partition), 0), len(rest)):]
		}
		page := rest[:min(room, len(rest))]
		room -= len(page)
		response.Topics = append(response.Topics, pageOf(whole, page))
		if len(page) < len(rest) {
			response.NextCursor = &kmsg.DescribeTopicPartitionsResponseNextCursor{Topic: name, Partition: rest[len(page)].Partition}
			break
		}
	}
	return response
}

func (c *connection) namesToDescribe(request *kmsg.DescribeTopicPartitionsRequest) (names []string) {
	for _, topic := range request.Topics {
		names = append(names, topic.Topic)
	}
	if len(names) == 0 {
		for _, topic := range c.allTopics() {
			names = append(names, *topic.name)
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

func pageOf(whole kmsg.MetadataResponseTopic, partitions []kmsg.MetadataResponseTopicPartition) kmsg.DescribeTopicPartitionsResponseTopic {
	topic := kmsg.DescribeTopicPartitionsResponseTopic{
		ErrorCode: whole.ErrorCode, Topic: whole.Topic, TopicID: whole.TopicID, IsInternal: whole.IsInternal, AuthorizedOperations: topicOperations,
	}
	for _, p := range partitions {
		topic.Partitions = append(topic.Partitions, kmsg.DescribeTopicPartitionsResponseTopicPartition{
			Partition: p.Partition, LeaderID: p.Leader, LeaderEpoch: p.LeaderEpoch, Replicas: p.Replicas, ISR: p.ISR,
			EligibleLeaderReplicas: []int32{}, LastKnownELR: []int32{},
		})
	}
	return topic
}
