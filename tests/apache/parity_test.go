package apache

import (
	endian "encoding/binary"
	"encoding/json"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	. "topicfs/tests/harness"
)

// pastTheEnd is an offset that no partition of the sequence reaches.
const pastTheEnd = 1 << 40

// script plays one seeded sequence against one broker. It draws nothing from what the broker answers,
// except for the ids that it hands out, so that two brokers get the same requests.
type script struct {
	RawClient
	*rand.Rand
	versions map[int16][2]int16 // By request, the oldest and the newest version that both brokers have.
	epoch    int64              // The timestamp of the oldest record.
	answers  []string

	producer  int64
	sequences map[string]int32
	sent      map[string]int64 // By partition, a count of records that is no less than its end offset.
	member    string
	joins     int32
	made      int
}

func pick[T any](s *script, choices ...T) T { return choices[s.IntN(len(choices))] }

// unshared are the fields in which the brokers differ by design, or by their names and addresses. docs/listen.md lists them.
var unshared = []string{
	"ErrorMessage", "UnknownTags", "Host", "Port", "ClusterID", "MemberID", "LeaderID", "ProducerID", "LeaderEpoch", "Configs", "ErrorRecords",
}

func scrub(value any) any {
	switch value := value.(type) {
	case map[string]any:
		for key, field := range value {
			value[key] = scrub(field)
			if slices.Contains(unshared, key) || value[key] == nil {
				delete(value, key)
			}
		}
	case []any:
		if len(value) == 0 {
			return nil
		}
		for _, item := range value {
			scrub(item)
		}
	}
	return value
}

// play sends a request in a random version, no older than least, and records the answer.
// If tidy is set, it first removes from the answer what may differ between the brokers.
func play[Response kmsg.Response](s *script, request kmsg.Request, least int16, tidy func(Response)) {
	both := s.versions[request.Key()]
	least = max(least, both[0])
	response := Ask[Response](s.RawClient, request, least+int16(s.IntN(int(both[1]-least+1))))
	if tidy != nil {
		tidy(response)
	}
	s.answers = append(s.answers, fmt.Sprintf("%s %.400s\n\t%s", kmsg.NameForKey(request.Key()), s.shown(request), s.shown(response)))
}

func (s *script) shown(message any) []byte {
	var fields any
	text, err := json.Marshal(message)
	Check(s.T, err)
	Check(s.T, json.Unmarshal(text, &fields))
	text, err = json.Marshal(scrub(fields))
	Check(s.T, err)
	return text
}

func (s *script) place() (topic string, partition int32, offset int64) {
	topic, partition = pick(s, "parity", "parity", "parity", "parity-keyed", "parity-absent"), pick[int32](s, 0, 0, 0, 1, 1, 7)
	return topic, partition, pick(s, s.Int64N(1+s.sent[fmt.Sprint(topic, partition)]), s.Int64N(1+s.sent[fmt.Sprint(topic, partition)]), 0, pastTheEnd, -5)
}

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
	request := ProduceRequest(topic, partition, batch)
	play(s, request, 3, func(r *kmsg.ProduceResponse) {
		if got := &r.Topics[0].Partitions[0]; got.ErrorCode != 0 {
			got.LogStartOffset = 0
		} else {
			got.LogAppendTime = 0 // to a retry, Kafka gives the batch's own time
		}
	})
	last := len(s.answers) - 1
	s.answers[last] = "Produce " + at + s.answers[last][strings.Index(s.answers[last], "\n"):] // The request is left out, since the producer's id in it differs.
}

func (s *script) fetch() {
	topic, partition, offset := s.place()
	request, part := kmsg.NewPtrFetchRequest(), kmsg.NewFetchRequestTopicPartition()
	part.Partition, part.FetchOffset, part.PartitionMaxBytes = partition, offset, pick[int32](s, 1, 700, 1<<20)
	request.IsolationLevel, request.Topics = pick[int8](s, 0, 1), []kmsg.FetchRequestTopic{{Topic: topic, Partitions: []kmsg.FetchRequestTopicPartition{part}}}
	play(s, request, 0, func(r *kmsg.FetchResponse) {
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
	part.Partition, part.Timestamp = partition, pick(s, -1, -2, 0, s.epoch+s.Int64N(1100), s.epoch+990+s.Int64N(20))
	request.IsolationLevel, request.Topics = pick[int8](s, 0, 1), []kmsg.ListOffsetsRequestTopic{{Topic: topic, Partitions: []kmsg.ListOffsetsRequestTopicPartition{part}}}
	play[*kmsg.ListOffsetsResponse](s, request, 0, nil)
}

func (s *script) endOfEpoch() {
	topic, partition, _ := s.place()
	play[*kmsg.OffsetForLeaderEpochResponse](s, &kmsg.OffsetForLeaderEpochRequest{ReplicaID: -1, Topics: []kmsg.OffsetForLeaderEpochRequestTopic{
		{Topic: topic, Partitions: []kmsg.OffsetForLeaderEpochRequestTopicPartition{{Partition: partition, CurrentLeaderEpoch: -1}}},
	}}, 0, nil)
}

func (s *script) deleteRecords() {
	_, partition, offset := s.place()
	play[*kmsg.DeleteRecordsResponse](s, &kmsg.DeleteRecordsRequest{TimeoutMillis: 30_000, Topics: []kmsg.DeleteRecordsRequestTopic{
		{Topic: pick(s, "parity", "parity", "parity-absent"), Partitions: []kmsg.DeleteRecordsRequestTopicPartition{{Partition: partition, Offset: offset / 2}}},
	}}, 0, nil)
}

func (s *script) metadata() {
	play(s, &kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{{Topic: new(pick(s, "parity", "parity-absent", "no/name"))}}}, 4, func(r *kmsg.MetadataResponse) {
		slices.SortFunc(r.Topics[0].Partitions, func(a, b kmsg.MetadataResponseTopicPartition) int { return int(a.Partition - b.Partition) })
	})
}

}

func (s *script) run(e Endpoint) {
	admin := e.Admin(s.T)
	_, err := admin.CreateTopic(s.T.Context(), 2, 1, map[string]*string{"max.message.bytes": new("1500")}, "parity")
	Check(s.T, err)
	_, err = admin.CreateTopic(s.T.Context(), 2, 1, map[string]*string{"cleanup.policy": new("compact")}, "parity-keyed")
	Check(s.T, err)
	s.RawClient = Dial(s.T, e)
	Await(s.T, "the leaders and the coordinators", func() bool {
		ends, err := admin.ListEndOffsets(s.T.Context(), "parity", "parity-keyed")
		_, groupErr := admin.FetchOffsets(s.T.Context(), parityGroup)
		s.producer = Ask[*kmsg.InitProducerIDResponse](s.RawClient, kmsg.NewPtrInitProducerIDRequest(), 4).ProducerID
		return err == nil && ends.Error() == nil && len(ends) == 2 && !kerr.IsRetriable(groupErr) && s.producer >= 0
	})
	records := []func(){s.produce, s.produce, s.produce, s.fetch, s.fetch, s.listOffsets, s.endOfEpoch, s.deleteRecords, s.metadata, s.manageTopics, s.describeSettings, s.administer}
	groups := []func(){s.commit, s.commit, s.fetchOffsets, s.heartbeat, s.describeGroup, s.removeOffsets, s.findCoordinator}
	for step := range 1500 {
		if step == 500 { // the group has had only offsets so far
			groups = append(groups, s.join)
		}
		pick(s, slices.Concat(records, groups)...)()
	}
	for _, member := range []string{"nobody", s.member} {
		play[*kmsg.LeaveGroupResponse](s, &kmsg.LeaveGroupRequest{Group: parityGroup, MemberID: member, Members: []kmsg.LeaveGroupRequestMember{{MemberID: member}}}, 0, nil)
	}
	s.heartbeat()
	s.groupStories()
}

func TestListenerAnswersAsApacheDoes(t *testing.T) {
	t.Parallel()
	theirs := startApache(t, "group.min.session.timeout.ms=1000").Endpoint // The shared broker has ACLs, users and settings of its own.
	_, ours := Listening(t)
	versions := map[int16][2]int16{}
	for _, e := range []Endpoint{ours, theirs} {
		for _, api := range Ask[*kmsg.ApiVersionsResponse](Dial(t, e), kmsg.NewPtrApiVersionsRequest(), 0).ApiKeys {
			if both, ok := versions[api.ApiKey]; e == ours {
				versions[api.ApiKey] = [2]int16{api.MinVersion, api.MaxVersion}
			} else if ok {
				versions[api.ApiKey] = [2]int16{max(both[0], api.MinVersion), min(both[1], api.MaxVersion)}
			}
		}
	}
	epoch := time.Now().UnixMilli()
	answersOf := func(e Endpoint) []string {
		s := script{RawClient: RawClient{T: t}, Rand: rand.New(rand.NewPCG(*Seed, 0)), versions: versions, epoch: epoch, sequences: map[string]int32{}, sent: map[string]int64{}}
		s.run(e)
		return s.answers
	}
	want, got := answersOf(theirs), answersOf(ours)
	differing := map[string]int{}
	for i := range want {
		if kind, _, _ := strings.Cut(want[i], " "); got[i] != want[i] {
			differing[kind]++
			if differing[kind] <= 3 {
				t.Errorf("step %d\nKafka: %.1200s\n ours: %.1200s", i, want[i], got[i])
			}
		}
	}
	if len(differing) > 0 {
		t.Errorf("the answers differ for %v", slices.Sorted(maps.Keys(differing)))
	}
}
