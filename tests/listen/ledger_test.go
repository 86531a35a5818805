package tests

import (
	"bytes"
	"context"
	endian "encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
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
)

// producedBatch has count records, at most 20, of a producer that numbers them from sequence.
func producedBatch(producer int64, epoch int16, sequence int32, count int, timestamp int64) []byte {
	var batch kmsg.RecordBatch
	_ = batch.ReadFrom(asBatches(0, max(0, int(sequence)), count))
	batch.FirstOffset, batch.FirstTimestamp, batch.MaxTimestamp = 0, timestamp, timestamp
	batch.ProducerID, batch.ProducerEpoch, batch.FirstSequence = producer, epoch, sequence
	data := batch.AppendTo(nil)
	endian.BigEndian.PutUint32(data[17:], crc32.Checksum(data[21:], crc32.MakeTable(crc32.Castagnoli)))
	return data
}

func produceRequest(topic string, partition int32, batch []byte) *kmsg.ProduceRequest {
	return &kmsg.ProduceRequest{Acks: -1, TimeoutMillis: 30_000, Topics: []kmsg.ProduceRequestTopic{
		{Topic: topic, Partitions: []kmsg.ProduceRequestTopicPartition{{Partition: partition, Records: batch}}},
	}}
}

func TestRetryIsStoredOnceWhateverCameBetween(t *testing.T) {
	t.Parallel()
	s, e := listening(t)
	producer := ask[*kmsg.InitProducerIDResponse](dial(t, e), kmsg.NewPtrInitProducerIDRequest(), 4).ProducerID
	now, next := time.Now().UnixMilli(), int32(0)
	send := func(sequence int32, want *kerr.Error) {
		t.Helper()
		got := ask[*kmsg.ProduceResponse](dial(t, e), produceRequest("t", 0, producedBatch(producer, 0, sequence, 2, now)), 9).Topics[0].Partitions[0]
		if kerr.TypedErrorForCode(got.ErrorCode) != want || want == nil && got.BaseOffset != int64(sequence) {
			t.Fatalf("batch %d of %d got offset %d and %v", sequence, next, got.BaseOffset, kerr.ErrorForCode(got.ErrorCode))
		}
	}
	remount := func() { s.mount("--listen", "0"); e = s.findListener() }
	for _, between := range []func(){
		func() {}, s.killWorker, s.reload,
		func() { s.unmount(); remount() },
		func() { s.sh(`echo roll > $P/ctl; sync $P/log`); s.killWorker() },
		func() { s.sh(`echo roll > $P/ctl`); s.unmount(); remount() },
		func() { s.unmount(); s.sh(`cd $DATA/t-0; rm *.index *.summary`); remount() },
	} {
		send(next, nil)
		between()
		for sequence := max(0, next-8); sequence <= next; sequence += 2 { // a producer may have five under way
			send(sequence, nil)
		}
		send(next+4, kerr.OutOfOrderSequenceNumber)
		next += 2
		s.wantOutput(`cat $P/end`, fmt.Sprintln(next))
	}
}

// sequenced sends batches of one record for one producer, and wants each to be taken.
func sequenced(t *testing.T, e endpoint) (send func(topic string, sequence int32) (offset int64)) {
	now := time.Now().UnixMilli()
	producer := ask[*kmsg.InitProducerIDResponse](dial(t, e), kmsg.NewPtrInitProducerIDRequest(), 4).ProducerID
	return func(topic string, sequence int32) int64 {
		t.Helper()
		got := ask[*kmsg.ProduceResponse](dial(t, e), produceRequest(topic, 0, producedBatch(producer, 0, sequence, 1, now)), 9).Topics[0].Partitions[0]
		check(t, kerr.ErrorForCode(got.ErrorCode))
		return got.BaseOffset
	}
}

func TestCopiedBatchIsNotTakenForItsProducersOwn(t *testing.T) {
	t.Parallel()
	s, e := listening(t)
	for file, send := range map[string]func(string, int32) int64{"replica": sequenced(t, e), "batches": sequenced(t, e)} {
		s.sh(`mkdir -p $MNT/{from,to}-$1/0`, file)
		send("from-"+file, 0)
		s.sh(`cat $MNT/from-$1/0/log.batches >> $MNT/to-$1/0/log.$1`, file)
		if offset := send("to-"+file, 0); offset != 1 {
			t.Errorf("after a copy through log.%s, a new record got offset %d", file, offset)
		}
	}
}

func TestRetryIsAnsweredWhenThereIsNoRoom(t *testing.T) {
	t.Parallel()
	s, e := listening(t, "--set", "retention.ms=-1")
	send := sequenced(t, e)
	send("t", 0)
	s.sh(`mkdir -p $MNT/filler/0; seq -f %0999g 5000 >> $MNT/filler/0/log; topicfs reload --max-bytes 4MiB $MNT`)
	s.wantFailure(`echo x >> $P/log`, 1, "No space")
	send("t", 0)
	s.sh(`echo delete-before end > $MNT/filler/0/ctl`)
	if offset := send("t", 1); offset != 1 {
		t.Errorf("the next record got offset %d", offset)
	}
}

func TestProducerThatWasCrowdedOutGoesOn(t *testing.T) {
	t.Parallel()
	s, e := listening(t)
	send, c := sequenced(t, e), dial(t, e)
	send("t", 0)
	s.sh(`echo roll > $P/ctl`)
	send("t", 1)
	for other := range int64(1000) {
		ask[*kmsg.ProduceResponse](c, produceRequest("t", 0, producedBatch(1<<62+other, 0, 0, 1, time.Now().UnixMilli())), 9)
	}
	if offset := send("t", 2); offset != 1002 {
		t.Errorf("its next record got offset %d", offset)
	}
}

func TestReloadAnswersEachProduceThatItStored(t *testing.T) {
	t.Parallel()
	s, e := listening(t, "--set", "flush.ms=0")
	request := produceRequest("t", 0, producedBatch(-1, -1, -1, 1, time.Now().UnixMilli()))
	request.SetVersion(9)
	frame := kmsg.NewRequestFormatter().AppendRequest(nil, request, 1)
	var answers atomic.Int64
	for range 5 {
		c, before := dial(t, e), answers.Load()
		ended := make(chan error, 1)
		go func() {
			defer c.Close()
			var size int32
			_, err := c.Write(bytes.Repeat(frame, 5)) // so that five are always under way
			for ; err == nil; _, err = c.Write(frame) {
				if err = endian.Read(c, endian.BigEndian, &size); err != nil {
					break
				}
				_, _ = io.CopyN(io.Discard, c, int64(size))
				answers.Add(1)
			}
			ended <- err
		}()
		await(t, "more answers", func() bool { return answers.Load() > before+20 })
		s.reload()
		if err := <-ended; !errors.Is(err, io.EOF) {
			t.Errorf("the connection ended with %v", err)
		}
	}
	s.wantOutput(`cat $P/end`, fmt.Sprintln(answers.Load()))
}

func TestListenerLedgerThroughKillsAndReloads(t *testing.T) {
	t.Parallel()
	const partitions, rounds, perRound = 3, 60, 200
	s, e := listening(t, "--set", "segment.bytes=64KiB", "--set", "flush.ms=50")
	s.sh(`mkdir $MNT/t/{1,2}`)
	ctx, stop := context.WithCancel(t.Context())
	var running sync.WaitGroup
	defer running.Wait()
	defer stop()

	// Each member notes a record before it commits it, so a cursor never passes one that is not noted.
	var consumed sync.Map
	startMember := func() (leave func()) {
		member := e.member(t, "g")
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
	producer := e.client(t, kgo.DefaultProduceTopic("t"), kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerLinger(0), kgo.ProducerBatchMaxBytes(2000),
		kgo.MetadataMinAge(10*time.Millisecond), kgo.RetryBackoffFn(func(int) time.Duration { return time.Millisecond }), kgo.StopProducerOnDataLossDetected())
	random, sent := rand.New(rand.NewPCG(*seed, 18)), 0
	for round := 0; round < rounds && !t.Failed(); round++ {
		await(t, "the last round's answers", func() bool { return answered.Load() == int64(sent) })
		for range perRound {
			r := &kgo.Record{Partition: int32(sent % partitions), Value: []byte(entryValue(sent%partitions, sent/partitions))}
			producer.Produce(ctx, r, func(r *kgo.Record, err error) {
				if acknowledged.Store(string(r.Value), fmt.Sprint(r.Partition, r.Offset)); err != nil {
					t.Errorf("producing %s: %v", r.Value, err)
				}
				answered.Add(1)
			})
			sent++
		}
		for moment := int64(sent - perRound + random.IntN(perRound/2)); answered.Load() < moment; {
			s.findDaemon()
		}
		if i := random.IntN(3 * len(members)); i < len(members) {
			running.Go(members[i])
			members[i] = startMember()
		}
		if random.IntN(3) == 0 {
			appendOver(t, s.mnt+"/.daemon", "reload\n")
			s.findDaemon()
		} else {
			s.killWorker()
		}
	}
	check(t, producer.Flush(patiently(t)))
	await(t, "the group to reach the end", func() bool {
		return s.sh(`cat $MNT/t/?/cursors/g 2>&1 || true`) == strings.Repeat(fmt.Sprintln(sent/partitions), partitions)
	})
	for partition := range partitions {
		var want strings.Builder
		for n := range sent / partitions {
			value, place := entryValue(partition, n), fmt.Sprint(partition, n)
			told, _ := acknowledged.Load(value)
			if read, _ := consumed.Load(value); told != place || read != place {
				t.Fatalf("record %s was acknowledged as %v, and consumed as %v", place, told, read)
			}
			want.WriteString(value + "\n")
		}
		wantText(t, fmt.Sprint("partition ", partition), readFile(t, fmt.Sprintf("%s/t/%d/log", s.mnt, partition)), want.String())
	}
}

func TestRestartsRefuseNoConnection(t *testing.T) {
	t.Parallel()
	s, e := listening(t)
	var done atomic.Bool
	var dialing sync.WaitGroup
	dialing.Go(func() {
		for !done.Load() {
			conn, err := net.Dial("tcp", e.brokers)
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
		s.reload()
		s.killWorker()
	}
	done.Store(true)
	dialing.Wait()
	s.unmount()
	if _, err := net.Dial("tcp", e.brokers); !errors.Is(err, syscall.ECONNREFUSED) {
		t.Errorf("connecting after the unmount gave %v", err)
	}
}
