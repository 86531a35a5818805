package apache

import (
	"cmp"
	endian "encoding/binary"
	"fmt"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	. "topicfs/tests/harness"
)

// This file has the parity script's steps about transactions.

const (
	transactedTopic = "parity-transacted"
	holders         = 60
)

// holder plays the producers of one transactional id. It has a group of that name and two partitions to itself.
type holder struct {
	*script
	name           string
	firstPartition int32
	// hasNewRules means that it follows KIP-890.
	hasNewRules bool
	id          int64
	epoch       int16
	// nextSequence is by partition and epoch.
	nextSequence map[[2]int32]int32
}

func (s *script) transactionStories() {
	Await(s.T, "the coordinator of transactions", func() bool {
		Ask[*kmsg.FindCoordinatorResponse](s.RawClient, &kmsg.FindCoordinatorRequest{CoordinatorType: 1, CoordinatorKey: "parity first"}, 3)
		return Ask[*kmsg.InitProducerIDResponse](s.RawClient, initRequest("parity first"), 4).ErrorCode == 0
	})
	for i := range int32(holders) {
		h := &holder{script: s, name: fmt.Sprint("parity holder ", i), firstPartition: 2 * i, hasNewRules: i%2 == 0, nextSequence: map[[2]int32]int32{}}
		h.init(initRequest(h.name))
		steps := []func(){
			h.initAgain, h.produce, h.produce, h.produce, h.commit, h.commit, h.end, h.end,
			h.describe, h.list, h.fetch, h.fetch, h.listOffsets, h.fetchOffset, h.fetchOffset, h.describeProducers,
		}
		if !h.hasNewRules {
			steps = append(steps, h.addPartitions, h.addPartitions, h.addPartitions, h.addOffsets)
		}
		for range 40 {
			pick(s, steps...)()
		}
		pick(s, h.deleteOffsets, h.abortByMarker)()
	}
}

func initRequest(name string) *kmsg.InitProducerIDRequest {
	return &kmsg.InitProducerIDRequest{TransactionalID: &name, TransactionTimeoutMillis: 600_000, ProducerID: -1, ProducerEpoch: -1}
}

// ask plays a request in one of the versions that go with the holder's rules. The new ones begin at a version.
func ask[Response kmsg.Response](h *holder, request kmsg.Request, newRules int16, tidy func(Response)) {
	least, most := newRules, h.versions[request.Key()][1]
	if !h.hasNewRules {
		least, most = firstCompared[kmsg.Key(request.Key())], newRules-1
	}
	playWithin(h.script, request, least, most, tidy)
}

// claim is mostly the holder's id and epoch, and sometimes others.
func (h *holder) claim() (id int64, epoch int16) {
	switch h.IntN(16) {
	case 0:
		return pastTheEnd, h.epoch
	case 1:
		return h.id, h.epoch + 2
	case 2, 3:
		return h.id, max(0, h.epoch-1)
	}
	return h.id, h.epoch
}

func (h *holder) partition() int32 { return h.firstPartition + h.Int32N(2) }

// settle waits for the markers, which Kafka writes after it has answered.
func (h *holder) settle() {
	Await(h.T, "the transaction's end", func() bool { return !strings.HasPrefix(h.state().State, "Prepare") })
}

func (h *holder) state() kmsg.DescribeTransactionsResponseTransactionState {
	return Ask[*kmsg.DescribeTransactionsResponse](h.RawClient, &kmsg.DescribeTransactionsRequest{TransactionalIDs: []string{h.name}}, 0).TransactionStates[0]
}

func (h *holder) init(request *kmsg.InitProducerIDRequest) {
	least := int16(0)
	if request.ProducerID >= 0 || request.ProducerEpoch >= 0 {
		least = 3
	}
	play(h.script, request, least, func(r *kmsg.InitProducerIDResponse) {
		if r.ErrorCode == kerr.ConcurrentTransactions.Code { // Kafka has the client ask again once the open transaction is aborted.
			h.settle()
			*r = *Ask[*kmsg.InitProducerIDResponse](h.RawClient, request, request.Version)
		}
		if r.ErrorCode == 0 {
			h.id, h.epoch = r.ProducerID, r.ProducerEpoch
		}
	})
}

func (h *holder) initAgain() {
	request := initRequest(h.name)
	switch h.IntN(10) {
	case 0:
		request.TransactionTimeoutMillis = pick[int32](h.script, 0, -1, 900_001)
	case 1:
		request.TransactionalID = new("")
	case 2:
		request.ProducerEpoch = 0
	case 3, 4, 5:
	case 6:
		request.ProducerID, request.ProducerEpoch = pastTheEnd, h.epoch
	default:
		request.ProducerID, request.ProducerEpoch = h.id, h.epoch
	}
	h.init(request)
}

func (h *holder) addPartitions() {
	request := &kmsg.AddPartitionsToTxnRequest{TransactionalID: pick(h.script, h.name, h.name, h.name, h.name, h.name, h.name, "parity nobody", "")}
	request.ProducerID, request.ProducerEpoch = h.claim()
	request.Topics = []kmsg.AddPartitionsToTxnRequestTopic{{Topic: transactedTopic, Partitions: []int32{h.partition()}}}
	if h.IntN(8) == 0 {
		request.Topics = append(request.Topics, kmsg.AddPartitionsToTxnRequestTopic{Topic: "parity-absent", Partitions: []int32{0}})
	}
	play(h.script, request, 0, func(r *kmsg.AddPartitionsToTxnResponse) {
		slices.SortFunc(r.Topics, func(a, b kmsg.AddPartitionsToTxnResponseTopic) int { return cmp.Compare(a.Topic, b.Topic) })
	})
}

func (h *holder) addOffsets() {
	request := &kmsg.AddOffsetsToTxnRequest{TransactionalID: h.name, Group: h.name}
	request.ProducerID, request.ProducerEpoch = h.claim()
	play[*kmsg.AddOffsetsToTxnResponse](h.script, request, 0, nil)
}

func (h *holder) produce() {
	id, epoch := h.claim()
	epoch = min(epoch, h.epoch) // After a batch with an epoch that is yet to come, Kafka refuses sound ones.
	h.produceAs(id, epoch, h.partition(), pick[int32](h.script, 0, 0, 0, 0, 0, -2, 2))
}

// produceAs sends the producer's next batch, or with a skip the last one again or one too far on.
func (h *holder) produceAs(id int64, epoch int16, partition, skip int32) {
	key := [2]int32{partition, int32(epoch)}
	if !h.hasNewRules && (h.nextSequence[key] == 0 || skip < 0) { // Kafka's answer would depend on batches that it has refused.
		skip = 0
	}
	sequence := max(0, h.nextSequence[key]+skip)
	request := ProduceRequest(transactedTopic, partition, TransactionalBatch(id, epoch, sequence, 2, h.script.epoch))
	request.TransactionID = &h.name
	request.Topics[0].TopicID = h.topicID(transactedTopic)
	ask(h, request, 12, func(r *kmsg.ProduceResponse) {
		if got := &r.Topics[0].Partitions[0]; got.ErrorCode == 0 {
			h.nextSequence[key] = max(h.nextSequence[key], sequence+2)
		} else {
			got.LogStartOffset = 0
		}
	})
	h.retitle(fmt.Sprint("Produce by ", h.name, " to ", partition, ", with its id: ", id == h.id, ", epoch ", epoch, ", sequence ", sequence))
}

func (h *holder) commit() {
	id, epoch := h.claim()
	h.commitAs(id, epoch, pick(h.script, h.partition(), h.partition(), h.partition(), 2*holders), pick(h.script, "", "note", "note", strings.Repeat("x", 5000)))
}

func (h *holder) commitAs(id int64, epoch int16, partition int32, note string) {
	if !h.hasNewRules && h.state().State == "Ongoing" { // Kafka wants this of each transaction, and topicfs only that one is open.
		Ask[*kmsg.AddOffsetsToTxnResponse](h.RawClient, &kmsg.AddOffsetsToTxnRequest{TransactionalID: h.name, ProducerID: h.id, ProducerEpoch: h.epoch, Group: h.name}, 0)
	}
	request := h.commitRequest(h.name, transactedTopic, partition)
	request.ProducerID, request.ProducerEpoch = id, epoch
	request.Topics[0].Partitions[0].Metadata = &note
	ask[*kmsg.TxnOffsetCommitResponse](h, request, 5, nil)
}

func (h *holder) commitRequest(group, topic string, partition int32) *kmsg.TxnOffsetCommitRequest {
	offset := kmsg.TxnOffsetCommitRequestTopicPartition{Partition: partition, Offset: h.Int64N(50), LeaderEpoch: h.leaderEpoch()}
	return &kmsg.TxnOffsetCommitRequest{
		TransactionalID: h.name, ProducerID: h.id, ProducerEpoch: h.epoch, Group: group, Generation: -1,
		Topics: []kmsg.TxnOffsetCommitRequestTopic{{Topic: topic, TopicID: h.topicID(topic), Partitions: []kmsg.TxnOffsetCommitRequestTopicPartition{offset}}},
	}
}

func (h *holder) end() {
	id, epoch := h.claim()
	h.endAs(id, epoch, h.IntN(2) == 0)
}

func (h *holder) endAs(id int64, epoch int16, commits bool) {
	ask(h, &kmsg.EndTxnRequest{TransactionalID: h.name, ProducerID: id, ProducerEpoch: epoch, Commit: commits}, 5, func(r *kmsg.EndTxnResponse) {
		if r.ErrorCode == 0 && h.hasNewRules {
			h.epoch = r.ProducerEpoch
		}
		if r.ErrorCode == kerr.InvalidTxnState.Code && commits && epoch < h.epoch { // Kafka 4.5 corrects this code (KAFKA-20785).
			r.ErrorCode = kerr.ProducerFenced.Code
		}
	})
	h.settle()
}

func (h *holder) describe() {
	request := &kmsg.DescribeTransactionsRequest{TransactionalIDs: []string{h.name, "parity nobody"}}
	play(h.script, request, 0, func(r *kmsg.DescribeTransactionsResponse) {
		state := &r.TransactionStates[0]
		state.StartTimestamp = min(state.StartTimestamp, 0) // It is each broker's own clock.
		state.Topics = slices.DeleteFunc(state.Topics, func(t kmsg.DescribeTransactionsResponseTransactionStateTopic) bool {
			slices.Sort(t.Partitions)
			return t.Topic == "__consumer_offsets"
		})
	})
}

func (h *holder) list() {
	request := &kmsg.ListTransactionsRequest{
		StateFilters:           pick(h.script, nil, []string{"Ongoing", "Empty"}, []string{"Asleep"}),
		ProducerIDFilters:      []int64{h.id},
		DurationFilterMillis:   pick[int64](h.script, -1, 600_000),
		TransactionalIDPattern: pick(h.script, nil, new(""), new("parity h.*"), new("holder"), new("(")),
	}
	play[*kmsg.ListTransactionsResponse](h.script, request, 0, nil)
	h.retitle(fmt.Sprint("ListTransactions of ", h.name, request.StateFilters, request.DurationFilterMillis))
}

// fetch compares where the batches and markers lie, with their epochs, and which transactions are said to be aborted.
func (h *holder) fetch() {
	request, part := kmsg.NewPtrFetchRequest(), kmsg.NewFetchRequestTopicPartition()
	part.Partition, part.PartitionMaxBytes = h.partition(), 1<<20
	request.IsolationLevel = pick[int8](h.script, 0, 1, 1)
	request.Topics = []kmsg.FetchRequestTopic{{Topic: transactedTopic, TopicID: h.topicID(transactedTopic), Partitions: []kmsg.FetchRequestTopicPartition{part}}}
	var batches string
	play(h.script, request, 0, func(r *kmsg.FetchResponse) {
		got := &r.Topics[0].Partitions[0]
		for rest := got.RecordBatches; len(rest) > 0; rest = rest[12+endian.BigEndian.Uint32(rest[8:]):] {
			var b kmsg.RecordBatch
			Check(h.T, b.ReadFrom(rest))
			batches += fmt.Sprintf(" %d/%d/%d/%x/%.20x", b.FirstOffset, b.ProducerEpoch, b.FirstSequence, b.Attributes, b.Records)
		}
		got.RecordBatches = nil
	})
	h.answers[len(h.answers)-1] += batches
}

func (h *holder) listOffsets() {
	request, part := kmsg.NewPtrListOffsetsRequest(), kmsg.NewListOffsetsRequestTopicPartition()
	part.Partition, part.Timestamp = h.partition(), pick[int64](h.script, -1, -1, 0)
	request.IsolationLevel = pick[int8](h.script, 0, 1, 1)
	request.Topics = []kmsg.ListOffsetsRequestTopic{{Topic: transactedTopic, Partitions: []kmsg.ListOffsetsRequestTopicPartition{part}}}
	play(h.script, request, 0, func(r *kmsg.ListOffsetsResponse) {
		got := &r.Topics[0].Partitions[0]
		got.Timestamp = min(got.Timestamp, h.script.epoch) // A marker's is its broker's own clock.
	})
}

func (h *holder) fetchOffset() {
	partitions := []int32{h.firstPartition, h.firstPartition + 1}
	topics := []kmsg.OffsetFetchRequestGroupTopic{{Topic: transactedTopic, TopicID: h.topicID(transactedTopic), Partitions: partitions}}
	play[*kmsg.OffsetFetchResponse](h.script, &kmsg.OffsetFetchRequest{
		RequireStable: h.IntN(3) > 0,
		Group:         h.name, Topics: []kmsg.OffsetFetchRequestTopic{{Topic: transactedTopic, Partitions: partitions}},
		Groups: []kmsg.OffsetFetchRequestGroup{{Group: h.name, MemberEpoch: -1, Topics: topics}},
	}, 6, nil)
}

// describeProducers compares the open transactions. Of a producer that has none, Kafka gives the marker and topicfs the last batch.
func (h *holder) describeProducers() {
	request := &kmsg.DescribeProducersRequest{Topics: []kmsg.DescribeProducersRequestTopic{{Topic: transactedTopic, Partitions: []int32{h.partition()}}}}
	play(h.script, request, 0, func(r *kmsg.DescribeProducersResponse) {
		got := &r.Topics[0].Partitions[0]
		got.ActiveProducers = slices.DeleteFunc(got.ActiveProducers, func(p kmsg.DescribeProducersResponseTopicPartitionActiveProducer) bool {
			return p.CurrentTxnStartOffset < 0
		})
		for i := range got.ActiveProducers {
			got.ActiveProducers[i].CoordinatorEpoch = -1
		}
	})
}

// begin opens a transaction that has a record and an offset in the holder's first partition.
func (h *holder) begin() {
	h.init(initRequest(h.name))
	if !h.hasNewRules {
		Ask[*kmsg.AddPartitionsToTxnResponse](h.RawClient, &kmsg.AddPartitionsToTxnRequest{
			TransactionalID: h.name, ProducerID: h.id, ProducerEpoch: h.epoch,
			Topics: []kmsg.AddPartitionsToTxnRequestTopic{{Topic: transactedTopic, Partitions: []int32{h.firstPartition}}},
		}, 0)
	}
	h.produceAs(h.id, h.epoch, h.firstPartition, 0)
	h.commitAs(h.id, h.epoch, h.firstPartition, "pending")
}

// deleteOffsets deletes an offset that is pending. The commit must not bring it back.
func (h *holder) deleteOffsets() {
	h.begin()
	play[kmsg.Response](h.script, pick[kmsg.Request](h.script,
		&kmsg.DeleteGroupsRequest{Groups: []string{h.name}},
		&kmsg.OffsetDeleteRequest{Group: h.name, Topics: []kmsg.OffsetDeleteRequestTopic{
			{Topic: transactedTopic, Partitions: []kmsg.OffsetDeleteRequestTopicPartition{{Partition: h.firstPartition}}},
		}},
	), 0, nil)
	h.fetchOffset()
	h.endAs(h.id, h.epoch, true)
	h.fetchOffset()
}

func (h *holder) abortByMarker() {
	h.begin()
	for _, epoch := range []int16{h.epoch - 1, h.epoch} {
		play[*kmsg.WriteTxnMarkersResponse](h.script, &kmsg.WriteTxnMarkersRequest{Markers: []kmsg.WriteTxnMarkersRequestMarker{{
			ProducerID: h.id, ProducerEpoch: epoch, Topics: []kmsg.WriteTxnMarkersRequestMarkerTopic{{Topic: transactedTopic, Partitions: []int32{h.firstPartition}}},
		}}}, 0, nil)
		h.describeProducers()
	}
}

// commitInTransaction commits an offset for a member of a group, or for one who claims to be, and then aborts.
func (s *script) commitInTransaction(group, member string, instance *string, generation, partition int32) {
	h := &holder{script: s, name: "parity reader", hasNewRules: true}
	h.init(initRequest(h.name))
	request := h.commitRequest(group, "parity", partition)
	request.MemberID, request.InstanceID, request.Generation = member, instance, generation
	for range 2 { // The two versions have different codes.
		ask[*kmsg.TxnOffsetCommitResponse](h, request, 5, nil)
	}
	h.endAs(h.id, h.epoch, false)
}
