package listen

import (
	endian "encoding/binary"
	"errors"
	"os"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	. "topicfs/tests/harness"
)

// holder sends a transactional producer's requests under KIP-890's rules, each on a new connection, and returns their errors.
type holder struct {
	t *testing.T
	Endpoint
	id    int64
	epoch int16
}

func initRequest(name string, timeout time.Duration) *kmsg.InitProducerIDRequest {
	return &kmsg.InitProducerIDRequest{TransactionalID: &name, TransactionTimeoutMillis: int32(timeout.Milliseconds()), ProducerID: -1, ProducerEpoch: -1}
}

func newHolder(t *testing.T, e Endpoint, timeout time.Duration) *holder {
	got := Ask[*kmsg.InitProducerIDResponse](Dial(t, e), initRequest("x", timeout), 5)
	Check(t, kerr.ErrorForCode(got.ErrorCode))
	return &holder{t, e, got.ProducerID, got.ProducerEpoch}
}

func (h *holder) produce(topic string, partition, sequence int32) error {
	request := ProduceRequest(topic, partition, TransactionalBatch(h.id, h.epoch, sequence, 1, time.Now().UnixMilli()))
	request.TransactionID = new("x")
	return kerr.ErrorForCode(Ask[*kmsg.ProduceResponse](Dial(h.t, h.Endpoint), request, 12).Topics[0].Partitions[0].ErrorCode)
}

// pass commits an offset of group g.
func (h *holder) pass(topic string, partition int32, offset int64) error {
	request := &kmsg.TxnOffsetCommitRequest{
		TransactionalID: "x", ProducerID: h.id, ProducerEpoch: h.epoch, Group: "g", Generation: -1,
		Topics: []kmsg.TxnOffsetCommitRequestTopic{{Topic: topic, Partitions: []kmsg.TxnOffsetCommitRequestTopicPartition{{Partition: partition, Offset: offset}}}},
	}
	return kerr.ErrorForCode(Ask[*kmsg.TxnOffsetCommitResponse](Dial(h.t, h.Endpoint), request, 5).Topics[0].Partitions[0].ErrorCode)
}

func (h *holder) end(commits bool) error {
	got := Ask[*kmsg.EndTxnResponse](Dial(h.t, h.Endpoint), &kmsg.EndTxnRequest{TransactionalID: "x", ProducerID: h.id, ProducerEpoch: h.epoch, Commit: commits}, 5)
	if got.ErrorCode == 0 {
		h.id, h.epoch = got.ProducerID, got.ProducerEpoch
	}
	return kerr.ErrorForCode(got.ErrorCode)
}

// stableOffset asks for group g's offset in partition 0.
func (h *holder) stableOffset(topic string) (int64, error) {
	request := &kmsg.OffsetFetchRequest{Group: "g", RequireStable: true, Topics: []kmsg.OffsetFetchRequestTopic{{Topic: topic, Partitions: []int32{0}}}}
	got := Ask[*kmsg.OffsetFetchResponse](Dial(h.t, h.Endpoint), request, 7).Topics[0].Partitions[0]
	return got.Offset, kerr.ErrorForCode(got.ErrorCode)
}

func (h *holder) wantOffset(topic string, want int64) {
	h.t.Helper()
	if got, err := h.stableOffset(topic); got != want || err != nil {
		h.t.Errorf("the offset in %s is %d with %v, want %d", topic, got, err, want)
	}
}

func (h *holder) wantRefused(err error, want *kerr.Error) {
	h.t.Helper()
	if !errors.Is(err, want) {
		h.t.Errorf("got %v, want %v", err, want)
	}
}

func TestTransactionGoesOnThroughACrashAndAReload(t *testing.T) {
	t.Parallel()
	s, e := Listening(t)
	s.Sh(`mkdir -p $MNT/in/0; seq 3 >> $MNT/in/0/log`)
	h := newHolder(t, e, time.Minute)
	Check(t, h.pass("in", 0, 2))
	for sequence, between := range []func(){s.KillWorker, s.Reload} {
		Check(t, h.produce("t", 0, int32(sequence)))
		between()
		Check(t, h.produce("t", 0, int32(sequence))) // This is a retry.
		_, err := h.stableOffset("in")
		h.wantRefused(err, kerr.UnstableOffsetCommit)
		s.WantOutput(`cat $P/log; ls $MNT/in/0/cursors`, "")
	}
	late := *h
	Check(t, h.end(true))
	h.wantOffset("in", 2)
	committed := EntryValue(0, 0) + "\n" + EntryValue(0, 1) + "\n"
	s.WantOutput(`cat $P/log $MNT/in/0/cursors/g`, committed+"2\n")

	Check(t, h.produce("t", 0, 0))
	h.wantRefused(late.end(true), kerr.ProducerFenced)
	Check(t, h.end(false))
	s.WantOutput(`cat $P/log; `+KcatReadsT, committed+committed)
}

func TestMarkerWakesAFetchOfCommittedRecords(t *testing.T) {
	t.Parallel()
	s, e := Listening(t)
	for _, commits := range []bool{false, true} {
		h := newHolder(t, e, time.Minute)
		Check(t, h.produce("t", 0, 0))
		request, part := kmsg.NewPtrFetchRequest(), kmsg.NewFetchRequestTopicPartition()
		part.FetchOffset, _ = strconv.ParseInt(strings.TrimSpace(ReadFile(t, s.Partition+"/end")), 10, 64)
		part.PartitionMaxBytes = 1 << 20
		request.IsolationLevel, request.MinBytes, request.MaxWaitMillis = 1, 1, 30_000
		request.Topics = []kmsg.FetchRequestTopic{{Topic: "t", Partitions: []kmsg.FetchRequestTopicPartition{part}}}
		waiting := Dial(t, e)
		request.SetVersion(11)
		_, err := waiting.Write(kmsg.NewRequestFormatter().AppendRequest(nil, request, 1))
		Check(t, err)
		Check(t, h.produce("t", 0, 1)) // This wakes the fetch, which must go on waiting.
		Check(t, h.end(commits))

		Check(t, waiting.SetDeadline(time.Now().Add(20*time.Second))) // That is before the fetch's own time is up.
		frame := ReadExactly(t, waiting, int(endian.BigEndian.Uint32([]byte(ReadExactly(t, waiting, 4)))))
		response := request.ResponseKind().(*kmsg.FetchResponse)
		Check(t, response.ReadFrom([]byte(frame[4:])))
		got := response.Topics[0].Partitions[0]
		if got.LastStableOffset < part.FetchOffset+2 || len(got.RecordBatches) == 0 || (len(got.AbortedTransactions) == 0) != commits {
			t.Errorf("after an end with commits=%t, the fetch got %+v", commits, got)
		}
	}
}

func TestAbandonedTransactionIsAbortedAtItsTimeOut(t *testing.T) {
	t.Parallel()
	s, e := Listening(t)
	h := newHolder(t, e, time.Millisecond)
	Check(t, kerr.ErrorForCode(Ask[*kmsg.AddOffsetsToTxnResponse](Dial(t, e), &kmsg.AddOffsetsToTxnRequest{TransactionalID: "x", ProducerID: h.id}, 4).ErrorCode))
	Await(t, "the time-out", func() bool { return strings.Contains(ReadFile(t, s.Mnt+"/.errors"), "time-out") })
	h.wantRefused(h.produce("t", 0, 0), kerr.InvalidProducerEpoch)
	h.wantRefused(h.end(true), kerr.ProducerFenced)
	Check(t, h.end(false))
	if h.epoch != 1 {
		t.Errorf("the producer goes on with epoch %d", h.epoch)
	}
}

func TestDeletedOffsetsStayDeletedWhenTheirTransactionCommits(t *testing.T) {
	t.Parallel()
	s, e := Listening(t)
	s.Sh(`mkdir -p $MNT/{remade,gone,kept}/0`)
	admin, h := e.Admin(t), newHolder(t, e, time.Minute)
	Check(t, h.pass("t", 0, 1))
	deleted, err := admin.DeleteGroup(Patiently(t), "g")
	Check(t, errors.Join(err, deleted.Err))
	for _, topic := range []string{"remade", "gone", "kept"} {
		Check(t, h.produce(topic, 0, 0))
		Check(t, h.pass(topic, 0, 1))
	}
	topics, err := admin.DeleteTopics(Patiently(t), "remade", "gone")
	Check(t, errors.Join(err, topics.Error()))
	s.Sh(`mkdir -p $MNT/remade/0; echo new >> $MNT/remade/0/log`)
	s.KillWorker()
	Check(t, h.end(true))
	for topic, want := range map[string]int64{"t": -1, "remade": -1, "gone": -1, "kept": 1} {
		h.wantOffset(topic, want)
	}
	s.WantOutput(`cat $MNT/remade/0/{log,end} $MNT/kept/0/log`, "new\n1\n"+EntryValue(0, 0)+"\n")
}

func TestTransactionsBadRequestsChangeNothing(t *testing.T) {
	t.Parallel()
	s, e := Listening(t)
	s.Sh(`mkdir $MNT/t/3; touch $P/cursors/g`)
	c, h := Dial(t, e), newHolder(t, e, time.Minute)
	for _, name := range []string{"", "\xff", strings.Repeat("x", 1001)} {
		h.wantRefused(kerr.ErrorForCode(Ask[*kmsg.InitProducerIDResponse](c, initRequest(name, time.Minute), 5).ErrorCode), kerr.InvalidRequest)
	}
	s.WantReported("1000 bytes of UTF-8")
	for _, name := range []string{" ", "../x", "a\nb\x1b[0m\x00", "é😀", strings.Repeat("x", 1000)} {
		Check(t, kerr.ErrorForCode(Ask[*kmsg.InitProducerIDResponse](c, initRequest(name, time.Minute), 5).ErrorCode))
	}
	batch := TransactionalBatch(h.id, h.epoch, 0, 1, 1)
	for want, request := range map[*kerr.Error]*kmsg.ProduceRequest{
		kerr.TransactionalIDAuthorizationFailed: ProduceRequest("t", 0, batch),
		kerr.InvalidProducerIDMapping:           {Acks: -1, TransactionID: new(" "), Topics: ProduceRequest("t", 1, batch).Topics},
		kerr.CorruptMessage:                     {Acks: -1, TransactionID: new("x"), Topics: ProduceRequest("t", 0, append(batch[:len(batch)-1:len(batch)-1], 1)).Topics},
	} {
		h.wantRefused(kerr.ErrorForCode(Ask[*kmsg.ProduceResponse](c, request, 12).Topics[0].Partitions[0].ErrorCode), want)
	}
	h.wantRefused(h.produce("t", 0, 1), kerr.OutOfOrderSequenceNumber)

	locked, err := os.Open(s.Partition + "/cursors/g")
	Check(t, err)
	defer locked.Close()
	Check(t, syscall.Flock(int(locked.Fd()), syscall.LOCK_EX))
	h.wantRefused(h.pass("t", 1, 0), kerr.UnknownMemberID)
	Check(t, syscall.Flock(int(locked.Fd()), syscall.LOCK_UN))
	s.WantOutput(`cd $MNT/t; ls -d [0-9]; cat 0/end`, "0\n3\n0\n")

	Check(t, h.produce("t", 1, 0))
	Check(t, h.pass("t", 2, 0))
	marker := kmsg.WriteTxnMarkersRequestMarker{ProducerID: h.id, Committed: true, Topics: []kmsg.WriteTxnMarkersRequestMarkerTopic{{Topic: "t", Partitions: []int32{1}}}}
	forced := Ask[*kmsg.WriteTxnMarkersResponse](c, &kmsg.WriteTxnMarkersRequest{Markers: []kmsg.WriteTxnMarkersRequestMarker{marker}}, 1)
	h.wantRefused(kerr.ErrorForCode(forced.Markers[0].Topics[0].Partitions[0].ErrorCode), kerr.ClusterAuthorizationFailed)
	s.WantOutput(`cat $MNT/t/1/end`, "0\n")
	Check(t, h.end(true))
	s.WantOutput(`cat $MNT/t/1/end $MNT/t/2/cursors/g`, "2\n0\n")
}

func TestBrokerTellsToolsOfTheLongestTimeOut(t *testing.T) {
	t.Parallel()
	_, e := Listening(t)
	resource := kmsg.DescribeConfigsRequestResource{ResourceType: kmsg.ConfigResourceTypeBroker, ResourceName: "1", ConfigNames: []string{"transaction.max.timeout.ms"}}
	described := Ask[*kmsg.DescribeConfigsResponse](Dial(t, e), &kmsg.DescribeConfigsRequest{Resources: []kmsg.DescribeConfigsRequestResource{resource}}, 4)
	longest, err := time.ParseDuration(*described.Resources[0].Configs[0].Value + "ms")
	Check(t, err)
	h := newHolder(t, e, longest)
	tooLong := Ask[*kmsg.InitProducerIDResponse](Dial(t, e), initRequest("x", longest+time.Millisecond), 5)
	h.wantRefused(kerr.ErrorForCode(tooLong.ErrorCode), kerr.InvalidTransactionTimeout)
}

func TestReadOnlyListenerRefusesTransactions(t *testing.T) {
	t.Parallel()
	s, e := Listening(t)
	h := newHolder(t, e, time.Minute)
	s.Unmount()
	s.Mount("--read-only", "--listen", "0")
	h.Endpoint = s.FindListener()
	h.wantRefused(h.Client(t, kgo.TransactionalID("x")).BeginTransaction(), kerr.TransactionalIDAuthorizationFailed)
	s.WantReported("read-only")
	h.wantRefused(h.produce("t", 0, 0), kerr.TopicAuthorizationFailed)
	h.wantRefused(h.pass("t", 0, 0), kerr.TransactionalIDAuthorizationFailed)
	h.wantRefused(h.end(true), kerr.TransactionalIDAuthorizationFailed)
	h.wantOffset("t", -1)
}

func TestServeAbortsWhatIsOpenAtAStopOrAKill(t *testing.T) {
	t.Parallel()
	s := NewSite(t)
	served := startServer(s, "exec "+serveData)
	begin := func(value string) *kgo.Client {
		t.Helper()
		client := served.Client(t, kgo.TransactionalID("x"), kgo.DefaultProduceTopic("t"), kgo.AllowAutoTopicCreation(),
			kgo.RetryBackoffFn(func(int) time.Duration { return 10 * time.Millisecond }))
		Check(t, client.BeginTransaction())
		Check(t, client.ProduceSync(Patiently(t), kgo.StringRecord(value)).FirstErr())
		return client
	}
	for _, signal := range []syscall.Signal{syscall.SIGTERM, syscall.SIGKILL} {
		client := begin("lost")
		Check(t, served.command.Process.Signal(signal))
		_ = served.command.Wait() // A killed process has no status to check.
		served = startServer(s, `exec topicfs serve --data "$DATA" --listen $BROKERS`)
		if err := client.EndTransaction(Patiently(t), kgo.TryCommit); !errors.Is(err, kerr.ProducerFenced) {
			t.Fatalf("after %v, the commit gave %v", signal, err)
		}
		Check(t, begin("kept").EndTransaction(Patiently(t), kgo.TryCommit))
	}
	s.WantOutput(KcatWritesT+`-X transactional.id=kcat <<< too 2> /dev/null; `+KcatReadsT, "kept\nkept\ntoo\n")
}
