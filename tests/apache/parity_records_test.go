package apache

import (
	"cmp"
	endian "encoding/binary"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	. "topicfs/tests/harness"
)

// These are the parity script's steps about records and topics.

// topicID asks for a topic's id. One that does not exist gets an id that neither broker has.
func (s *script) topicID(topic string) [16]byte {
	request := &kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{{Topic: &topic}}}
	answer := Ask[*kmsg.MetadataResponse](s.RawClient, request, s.versions[request.Key()][1])
	return cmp.Or(answer.Topics[0].TopicID, [16]byte{1, 2, 3})
}

func (s *script) place() (topic string, partition int32, offset int64) {
	topic, partition = pick(s, "parity", "parity", "parity", "parity-keyed", "parity-absent"), pick[int32](s, 0, 0, 0, 1, 1, 7)
	return topic, partition, pick(s, s.Int64N(1+s.sent[fmt.Sprint(topic, partition)]), s.Int64N(1+s.sent[fmt.Sprint(topic, partition)]), 0, pastTheEnd, -5)
}

// leaderEpoch is mostly none or the right one, and sometimes one that is yet to come.
func (s *script) leaderEpoch() int32 { return pick[int32](s, -1, -1, 0, 0, 0, 3) }

func (s *script) produce() {
	topic, partition, _ := s.place()
	at, count, timestamp := fmt.Sprint(topic, partition), 1+s.IntN(5), s.epoch+s.Int64N(1000)
	batch, next := ProducedBatch(-1, -1, -1, count, timestamp), s.sequences[at]
	switch kind := s.IntN(12); {
	case kind == 0:
		batch[len(batch)-1]++
	case kind == 1:
		batch = ProducedBatch(-1, -1, -1, 20, timestamp) // over max.message.bytes
	case kind == 2:
		batch = ProducedBatch(-1, -1, -1, count, s.epoch+pastTheEnd)
	case kind == 3:
		batch = append(batch, batch...)
	case kind < 6 && next > 0: // a retry, one from too long ago, or a gap
		batch = ProducedBatch(s.producer, 0, max(0, next+2*pick[int32](s, -1, -3, -5, -9, 1)), 2, timestamp)
	case kind < 9:
		batch, s.sequences[at] = ProducedBatch(s.producer, 0, next, 2, timestamp), next+2
		s.sent[at] += 2
	default:
		s.sent[at] += int64(count)
	}
	if topic != "parity" || partition > 1 {
		s.sequences[at], s.sent[at] = 0, 0
	}
	s.send(topic, partition, batch, func(*kmsg.ProduceResponseTopicPartition) {})
}

func (s *script) send(topic string, partition int32, batch []byte, tidy func(*kmsg.ProduceResponseTopicPartition)) {
	request := ProduceRequest(topic, partition, batch)
	request.Topics[0].TopicID = s.topicID(topic)
	play(s, request, firstCompared[kmsg.Produce], func(r *kmsg.ProduceResponse) {
		got := &r.Topics[0].Partitions[0]
		if got.ErrorCode != 0 {
			got.LogStartOffset = 0 // Kafka gives it with some refusals, and not with others.
		}
		tidy(got)
	})
	s.retitle(fmt.Sprintf("Produce %s/%d", topic, partition))
}

func (s *script) fetch() {
	topic, partition, offset := s.place()
	request, part := kmsg.NewPtrFetchRequest(), kmsg.NewFetchRequestTopicPartition()
	part.Partition, part.FetchOffset, part.PartitionMaxBytes, part.CurrentLeaderEpoch = partition, offset, pick[int32](s, 1, 700, 1<<20), s.leaderEpoch()
	request.IsolationLevel = pick[int8](s, 0, 1)
	request.SessionID, request.SessionEpoch = pick[int32](s, 0, -1, 77), pick[int32](s, -1, -1, -1, -1, 5)
	request.Topics = []kmsg.FetchRequestTopic{{Topic: topic, TopicID: s.topicID(topic), Partitions: []kmsg.FetchRequestTopicPartition{part}}}
	play(s, request, 0, func(r *kmsg.FetchResponse) {
		if len(r.Topics) == 0 {
			return
		}
		got := &r.Topics[0].Partitions[0]
		var whole []byte // Kafka may end with a part of a batch
		for rest := got.RecordBatches; len(rest) > 12 && len(rest) >= 12+int(endian.BigEndian.Uint32(rest[8:])); {
			size := 12 + endian.BigEndian.Uint32(rest[8:])
			whole, rest = slices.Concat(whole, rest[:17], rest[21:43], rest[51:size]), rest[size:] // The producer's id differs, and so does the checksum.
		}
		got.RecordBatches = whole
	})
}

func (s *script) listOffsets() {
	topic, partition, _ := s.place()
	request, part := kmsg.NewPtrListOffsetsRequest(), kmsg.NewListOffsetsRequestTopicPartition()
	part.Partition, part.CurrentLeaderEpoch = partition, s.leaderEpoch()
	part.Timestamp = pick(s, -1, -2, -3, -4-s.Int64N(4), 0, s.epoch+s.Int64N(1100), s.epoch+990+s.Int64N(20))
	if part.Timestamp == -3 && partition == 0 { // After DeleteRecords, Kafka can answer with a deleted record.
		part.Partition = 1
	}
	request.IsolationLevel = pick[int8](s, 0, 1)
	request.Topics = []kmsg.ListOffsetsRequestTopic{{Topic: topic, Partitions: []kmsg.ListOffsetsRequestTopicPartition{part}}}
	play[*kmsg.ListOffsetsResponse](s, request, 0, nil)
}

func (s *script) endOfEpoch() {
	topic, partition, _ := s.place()
	play[*kmsg.OffsetForLeaderEpochResponse](s, &kmsg.OffsetForLeaderEpochRequest{ReplicaID: -1, Topics: []kmsg.OffsetForLeaderEpochRequestTopic{
		{Topic: topic, Partitions: []kmsg.OffsetForLeaderEpochRequestTopicPartition{{Partition: partition, CurrentLeaderEpoch: s.leaderEpoch(), LeaderEpoch: s.leaderEpoch()}}},
	}}, 0, nil)
}

func (s *script) deleteRecords() {
	topic, partition, offset := s.place()
	if topic == "parity" && partition == 1 {
		offset = pastTheEnd * 2 // This partition keeps its records, for the look-ups of the largest timestamp.
	}
	play[*kmsg.DeleteRecordsResponse](s, &kmsg.DeleteRecordsRequest{TimeoutMillis: 30_000, Topics: []kmsg.DeleteRecordsRequestTopic{
		{Topic: topic, Partitions: []kmsg.DeleteRecordsRequestTopicPartition{{Partition: partition, Offset: offset / 2}}},
	}}, 0, nil)
}

func (s *script) metadata() {
	name := pick(s, "parity", "parity-absent", "no/name")
	request := &kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{{Topic: &name}}}
	request.IncludeClusterAuthorizedOperations, request.IncludeTopicAuthorizedOperations = s.IntN(2) == 0, s.IntN(2) == 0
	least := int16(4) // Older versions make a topic that is missing.
	if s.IntN(8) == 0 {
		request.Topics[0], least = kmsg.MetadataRequestTopic{TopicID: s.topicID(name)}, 12
	} else if name == "parity" {
		least = 0
	}
	play(s, request, least, func(r *kmsg.MetadataResponse) {
		slices.SortFunc(r.Topics[0].Partitions, func(a, b kmsg.MetadataResponseTopicPartition) int { return int(a.Partition - b.Partition) })
	})
}

// describeBroker plays one of the requests that tell of the broker, its topics or its producers.
func (s *script) describeBroker() {
	topic, partition, _ := s.place()
	switch s.IntN(6) {
	case 0:
		play[*kmsg.DescribeClusterResponse](s, &kmsg.DescribeClusterRequest{IncludeClusterAuthorizedOperations: s.IntN(2) == 0, EndpointType: pick[int8](s, 1, 1, 2, 3)}, 0, nil)
	case 1:
		request := &kmsg.DescribeTopicPartitionsRequest{
			ResponsePartitionLimit: 1 + s.Int32N(5), Topics: []kmsg.DescribeTopicPartitionsRequestTopic{{Topic: "parity-stamped"}, {Topic: topic}},
		}
		if s.IntN(2) == 0 {
			request.Cursor = &kmsg.DescribeTopicPartitionsRequestCursor{Topic: topic, Partition: s.Int32N(2)}
		}
		play[*kmsg.DescribeTopicPartitionsResponse](s, request, 0, nil)
	case 2:
		play[*kmsg.DescribeProducersResponse](s, &kmsg.DescribeProducersRequest{Topics: []kmsg.DescribeProducersRequestTopic{{Topic: topic, Partitions: []int32{partition}}}}, 0, nil)
	case 3:
		play[*kmsg.InitProducerIDResponse](s, kmsg.NewPtrInitProducerIDRequest(), 0, nil)
	case 4:
		request := &kmsg.ApiVersionsRequest{ClientSoftwareName: "parity", ClientSoftwareVersion: "1", NodeID: pick[int32](s, -1, 1), ClusterID: pick(s, nil, new("other"))}
		play(s, request, 0, func(r *kmsg.ApiVersionsResponse) { *r = kmsg.ApiVersionsResponse{ErrorCode: r.ErrorCode} })
	default:
		play[*kmsg.SASLHandshakeResponse](s, &kmsg.SASLHandshakeRequest{Mechanism: "PLAIN"}, 0, nil)
		play[*kmsg.SASLAuthenticateResponse](s, &kmsg.SASLAuthenticateRequest{}, 0, nil)
	}
}

// topicStory has another broker's producer write to a topic that dates its records, and then deletes that topic by its id.
func (s *script) topicStory() {
	const topic, foreign = "parity-stamped", 123_456
	for _, sequence := range []int32{0, 2, 0, 6, 4} {
		s.send(topic, 0, ProducedBatch(foreign, 0, sequence, 2, s.epoch+pastTheEnd), func(got *kmsg.ProduceResponseTopicPartition) {
			if got.LogAppendTime >= s.epoch && got.LogAppendTime < s.epoch+pastTheEnd {
				got.LogAppendTime = 0 // It is each broker's own clock.
			}
		})
	}
	id := s.topicID(topic)
	byName, byID := kmsg.DeleteTopicsRequestTopic{Topic: new(topic)}, kmsg.DeleteTopicsRequestTopic{TopicID: id}
	for _, twice := range [][]kmsg.DeleteTopicsRequestTopic{{byName, byName}, {byID, byID}} {
		play[*kmsg.DeleteTopicsResponse](s, &kmsg.DeleteTopicsRequest{TimeoutMillis: 30_000, Topics: twice}, 6, nil)
	}
	for _, named := range []kmsg.DeleteTopicsRequestTopic{{}, {Topic: new(topic), TopicID: id}, {TopicID: id}, {TopicID: id}} {
		play[*kmsg.DeleteTopicsResponse](s, &kmsg.DeleteTopicsRequest{TimeoutMillis: 30_000, Topics: []kmsg.DeleteTopicsRequestTopic{named}}, 6, nil)
	}
}
