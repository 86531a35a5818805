package listen

import (
	"bytes"
	"context"
	endian "encoding/binary"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"topicfs/internal/testenv"
	. "topicfs/tests/harness"
)

func TestRetryIsStoredOnceWhateverCameBetween(t *testing.T) {
	t.Parallel()
	s, e := Listening(t)
	producer := Ask[*kmsg.InitProducerIDResponse](Dial(t, e), kmsg.NewPtrInitProducerIDRequest(), 4).ProducerID
	now, next := time.Now().UnixMilli(), int32(0)
	send := func(sequence int32, want *kerr.Error) {
		t.Helper()
		got := Ask[*kmsg.ProduceResponse](Dial(t, e), ProduceRequest("t", 0, ProducedBatch(producer, 0, sequence, 2, now)), 9).Topics[0].Partitions[0]
		if kerr.TypedErrorForCode(got.ErrorCode) != want || want == nil && got.BaseOffset != int64(sequence) {
			t.Fatalf("batch %d of %d got offset %d and %v", sequence, next, got.BaseOffset, kerr.ErrorForCode(got.ErrorCode))
		}
	}
	remount := func() { s.Mount("--listen", "0"); e = s.FindListener() }
	for _, between := range []func(){
		func() {}, s.KillWorker, s.Reload,
		func() { s.Unmount(); remount() },
		func() { s.Sh(`echo roll > $P/ctl; sync $P/log`); s.KillWorker() },
		func() { s.Sh(`echo roll > $P/ctl`); s.Unmount(); remount() },
		func() { s.Unmount(); s.Sh(`cd $DATA/t-0; rm *.index *.summary`); remount() },
	} {
		send(next, nil)
		between()
		for sequence := max(0, next-8); sequence <= next; sequence += 2 { // a producer may have five under way
			send(sequence, nil)
		}
		send(next+4, kerr.OutOfOrderSequenceNumber)
		next += 2
		s.WantOutput(`cat $P/end`, fmt.Sprintln(next))
	}
}

// sequenced registers a producer. Its send function produces one record, which must be accepted.
func sequenced(t *testing.T, e Endpoint) (send func(topic string, sequence int32) (offset int64)) {
	now := time.Now().UnixMilli()
	producer := Ask[*kmsg.InitProducerIDResponse](Dial(t, e), kmsg.NewPtrInitProducerIDRequest(), 4).ProducerID
	return func(topic string, sequence int32) int64 {
		t.Helper()
		got := Ask[*kmsg.ProduceResponse](Dial(t, e), ProduceRequest(topic, 0, ProducedBatch(producer, 0, sequence, 1, now)), 9).Topics[0].Partitions[0]
		Check(t, kerr.ErrorForCode(got.ErrorCode))
		return got.BaseOffset
	}
}

func TestCopiedBatchIsNotTakenForItsProducersOwn(t *testing.T) {
	t.Parallel()
	s, e := Listening(t)
	for file, send := range map[string]func(string, int32) int64{"replica": sequenced(t, e), "batches": sequenced(t, e)} {
		s.Sh(`mkdir -p $MNT/{from,to}-$1/0`, file)
		send("from-"+file, 0)
		s.Sh(`cat $MNT/from-$1/0/log.batches >> $MNT/to-$1/0/log.$1`, file)
		if offset := send("to-"+file, 0); offset != 1 {
			t.Errorf("after a copy through log.%s, a new record got offset %d", file, offset)
		}
	}
}

func TestRetryIsAnsweredWhenThereIsNoRoom(t *testing.T) {
	t.Parallel()
	s, e := Listening(t, "--set", "retention.ms=-1")
	send := sequenced(t, e)
	send("t", 0)
	s.Sh(`mkdir -p $MNT/filler/0; seq -f %0999g 5000 >> $MNT/filler/0/log; topicfs reload --max-bytes 4MiB $MNT`)
	s.WantFailure(`echo x >> $P/log`, 1, "No space")
	send("t", 0)
	s.Sh(`echo delete-before end > $MNT/filler/0/ctl`)
	if offset := send("t", 1); offset != 1 {
		t.Errorf("the next record got offset %d", offset)
	}
}

func TestProducerThatWasCrowdedOutGoesOn(t *testing.T) {
	t.Parallel()
	s, e := Listening(t)
	send, c := sequenced(t, e), Dial(t, e)
	send("t", 0)
	s.Sh(`echo roll > $P/ctl`)
	send("t", 1)
	for other := range int64(1000) {
		Ask[*kmsg.ProduceResponse](c, ProduceRequest("t", 0, ProducedBatch(1<<62+other, 0, 0, 1, time.Now().UnixMilli())), 9)
	}
	if offset := send("t", 2); offset != 1002 {
		t.Errorf("its next record got offset %d", offset)
	}
}

func TestReloadAnswersEachProduceThatItStored(t *testing.T) {
	t.Parallel()
	s, e := Listening(t, "--set", "flush.ms=0")
	request := ProduceRequest("t", 0, ProducedBatch(-1, -1, -1, 1, time.Now().UnixMilli()))
	request.SetVersion(9)
	frame := kmsg.NewRequestFormatter().AppendRequest(nil, request, 1)
	var answers atomic.Int64
	for range 5 {
		c, before := Dial(t, e), answers.Load()
		ended := make(chan error, 1)
		go func() {
			defer c.Close()
			var size int32
			_, err := c.Write(bytes.Repeat(frame, 5)) // so that five are always under way
			for ; err == nil; _, err = c.Write(frame) {
				err = endian.Read(c, endian.BigEndian, &size)
				if err != nil {
					break
				}
				_, _ = io.CopyN(io.Discard, c, int64(size))
				answers.Add(1)
			}
			ended <- err
		}()
		Await(t, "more answers", func() bool { return answers.Load() > before+20 })
		s.Reload()
		if err := <-ended; !errors.Is(err, io.EOF) {
			t.Errorf("the connection ended with %v", err)
		}
	}
	s.WantOutput(`cat $P/end`, fmt.Sprintln(answers.Load()))
}

func TestListenerLedgerThroughKillsAndReloads(t *testing.T) {
	t.Parallel()
	const partitions, perRound = 3, 200
	rounds := testenv.Scaled(15, 60)
	s, e := Listening(t, "--set", "segment.bytes=64KiB", "--set", "flush.ms=50")
	s.Sh(`mkdir $MNT/t/{1,2}`)
	ctx, stop := context.WithCancel(t.Context())
	var running sync.WaitGroup
	defer running.Wait()
	defer stop()

	// Each member notes a record before it commits it, so a cursor never passes one that is not noted.
	var consumed sync.Map
	startMember := func() (leave func()) {
		// If a kill loses a member's goodbye, the group waits for its session to end.
		member := e.Member(t, "g", kgo.SessionTimeout(6*time.Second))
		running.Go(func() {
			for fetches := member.PollFetches(ctx); !fetches.IsClientClosed() && ctx.Err() == nil; fetches = member.PollFetches(ctx) {
				fetches.EachRecord(func(r *kgo.Record) { consumed.Store(string(r.Value), fmt.Sprint(r.Partition, r.Offset)) })
				_ = member.CommitUncommittedOffsets(ctx) // a rebalance refuses it, and the next owner reads those again
			}
		})
		return member.Close
	}
	members := []func(){startMember(), startMember(), startMember()}

	var acknowledged sync.Map
	var answered atomic.Int64
	producer := e.Client(t, kgo.DefaultProduceTopic("t"), kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerLinger(0), kgo.ProducerBatchMaxBytes(2000),
		kgo.MetadataMinAge(10*time.Millisecond), kgo.RetryBackoffFn(func(int) time.Duration { return time.Millisecond }), kgo.StopProducerOnDataLossDetected())
	random, sent := rand.New(rand.NewPCG(*Seed, 18)), 0
	for round := 0; round < rounds && !t.Failed(); round++ {
		Await(t, "the last round's answers", func() bool { return answered.Load() == int64(sent) })
		for range perRound {
			r := &kgo.Record{Partition: int32(sent % partitions), Value: []byte(EntryValue(sent%partitions, sent/partitions))}
			producer.Produce(ctx, r, func(r *kgo.Record, err error) {
				acknowledged.Store(string(r.Value), fmt.Sprint(r.Partition, r.Offset))
				if err != nil {
					t.Errorf("producing %s: %v", r.Value, err)
				}
				answered.Add(1)
			})
			sent++
		}
		for moment := int64(sent - perRound + random.IntN(perRound/2)); answered.Load() < moment; {
			s.FindDaemon()
		}
		if i := random.IntN(3 * len(members)); i < len(members) {
			running.Go(members[i])
			members[i] = startMember()
		}
		if random.IntN(3) == 0 {
			AppendOver(t, s.Mnt+"/.daemon", "reload\n")
			s.FindDaemon()
		} else {
			s.KillWorker()
		}
	}
	Check(t, producer.Flush(Patiently(t)))
	Await(t, "the group to reach the end", func() bool {
		return s.Sh(`cat $MNT/t/?/cursors/g 2>&1 || true`) == strings.Repeat(fmt.Sprintln(sent/partitions), partitions)
	})
	for partition := range partitions {
		var want strings.Builder
		for n := range sent / partitions {
			value, place := EntryValue(partition, n), fmt.Sprint(partition, n)
			told, _ := acknowledged.Load(value)
			if read, _ := consumed.Load(value); told != place || read != place {
				t.Fatalf("record %s was acknowledged as %v, and consumed as %v", place, told, read)
			}
			want.WriteString(value + "\n")
		}
		WantText(t, fmt.Sprint("partition ", partition), ReadFile(t, fmt.Sprintf("%s/t/%d/log", s.Mnt, partition)), want.String())
	}
}

func TestRestartsRefuseNoConnection(t *testing.T) {
	t.Parallel()
	s, e := Listening(t)
	var done atomic.Bool
	var dialing sync.WaitGroup
	dialing.Go(func() {
		for !done.Load() {
			conn, err := net.Dial("tcp", e.Brokers)
			if err == nil {
				_, _ = conn.Write([]byte("rubbish"))
				_, _ = conn.Read(make([]byte, 1)) // a worker has taken it
				err = conn.Close()
			}
			if err != nil {
				t.Errorf("connecting: %v", err)
				return
			}
		}
	})
	for range 3 {
		s.Reload()
		s.KillWorker()
	}
	done.Store(true)
	dialing.Wait()
	s.Unmount()
	if _, err := net.Dial("tcp", e.Brokers); !errors.Is(err, syscall.ECONNREFUSED) {
		t.Errorf("connecting after the unmount gave %v", err)
	}
}

func TestACopiedPartitionKnowsNoProducer(t *testing.T) {
	t.Parallel()
	s, e := Listening(t)
	s.Sh(`mkdir "$MNT/t/1"`)
	client, err := kgo.NewClient(kgo.SeedBrokers(e.Brokers), kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.DefaultProduceTopic("t"))
	Check(t, err)
	defer client.Close()
	for partition := range int32(2) {
		Check(t, client.ProduceSync(Patiently(t), &kgo.Record{Partition: partition, Value: fmt.Append(nil, "to ", partition)}).FirstErr())
		if partition == 0 {
			s.Unmount()
			s.Sh(`rm -r "$DATA/t-1"; cp -a "$DATA/t-0" "$DATA/t-1"`)
			s.Mount("--listen", e.Brokers)
		}
	}
	WantFile(t, s.Mnt+"/t/1/log", "to 0\nto 1\n")
}
