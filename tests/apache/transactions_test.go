package apache

import (
	endian "encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kversion"

	"topicfs/tests/clients/driver"
	. "topicfs/tests/harness"
)

// Each word's counts must go up by exactly one at a time, to the number of times that it was written.
func TestListenerServesStreamsExactlyOnceThroughKills(t *testing.T) {
	t.Parallel()
	const input, output, perRound = "streams-plaintext-input", "streams-wordcount-output", 300
	b := StartBroker(t)
	witness := driver.NewWitness(t, b.Endpoint)
	witness.Create(input, 2)
	witness.Create(output, 1)
	start := func() *os.Process {
		return startApplication(t, b, "org.apache.kafka.streams.examples.wordcount.WordCountDemo", "bootstrap.servers="+b.Brokers, "state.dir="+b.Dir+"/state",
			"processing.guarantee=exactly_once_v2", "group.instance.id=only", "max.poll.records=10", "commit.interval.ms=20").Process
	}
	streams := start()
	results := b.Client(t, kgo.ConsumeTopics(output), kgo.FetchIsolationLevel(kgo.ReadCommitted()), kgo.MetadataMinAge(quickly))
	producer := b.Client(t, kgo.DefaultProduceTopic(input), kgo.RecordPartitioner(kgo.RoundRobinPartitioner()), kgo.MetadataMinAge(quickly))
	counts, written := map[string]uint64{}, uint64(0)
	write := func() {
		for range perRound {
			Check(t, producer.ProduceSync(Patiently(t), kgo.StringRecord("once only")).FirstErr())
		}
		written += perRound
	}
	awaitCounts := func(least uint64) {
		t.Helper()
		for ctx := Patiently(t); counts["once"] < least || counts["only"] < least; {
			fetches := results.PollFetches(ctx)
			Check(t, ctx.Err())
			for r := range fetches.RecordsAll() {
				counts[string(r.Key)]++
				if got := endian.BigEndian.Uint64(r.Value); got != counts[string(r.Key)] || got > written {
					t.Fatalf("count %d of %q is %d, with %d written", counts[string(r.Key)], r.Key, got, written)
				}
			}
		}
	}
	killStreams := func() {
		Check(t, streams.Kill())
		_, _ = streams.Wait() // It has no status to check.
		streams = start()
	}
	killBroker := func() {
		b.Kill()
		b.Start()
	}
	blows := []func(){b.Reload, killStreams, killBroker}
	if !*Control {
		blows = append(blows, b.KillWorker, killBroker, b.KillWorker)
	}
	for _, blow := range blows {
		write()
		awaitCounts(written - perRound + 1)
		write()
		blow()
	}
	write()
	awaitCounts(written)
}

func TestListenerServesKafkasToolForTransactions(t *testing.T) {
	t.Parallel()
	s, run := withJava(t)
	e := s.FindListener()
	s.Sh(`mkdir $MNT/t/1`)
	begin := func(name string) *kgo.Client {
		client := e.Client(t, kgo.TransactionalID(name), kgo.TransactionTimeout(10*time.Minute), kgo.DefaultProduceTopic("t"), kgo.RecordPartitioner(kgo.ManualPartitioner()))
		Check(t, client.BeginTransaction())
		Check(t, client.ProduceSync(Patiently(t), kgo.StringRecord(name), &kgo.Record{Partition: 1, Value: []byte(name)}).FirstErr())
		return client
	}
	first, second, third := begin("first"), begin("second"), begin("third")
	Check(t, third.EndTransaction(Patiently(t), kgo.TryCommit))
	// A copy of a transaction has no coordinator, so it hangs.
	s.Sh(`mkdir -p $MNT/copy/0`)
	AppendTo(t, s.Mnt+"/copy/0/log.replica", string(TransactionalBatch(77, 0, 0, 1, 1000)))

	run(`k transactions list | awk 'NR > 1 { print $1, $4 }' | sort
		k transactions describe --transactional-id first | awk 'NR > 1 { print $2, $4, $5, $6, $NF }' | tr ' ,' '\n' | LC_ALL=C sort | xargs
		k transactions describe-producers --topic t --partition 0 | awk 'NR > 1 { print $NF }' | sort
		k transactions find-hanging --broker-id 1 | awk 'NR > 1 { print $1, $2, $3 }'`,
		"first Ongoing\nsecond Ongoing\nthird CompleteCommit\n0 600000 Ongoing first t-0 t-1\n0\n1\nNone\ncopy 0 77\n")
	run(`k transactions abort --topic t --partition 0 --start-offset 0; k transactions abort --topic copy --partition 0 --start-offset 0
		cat $MNT/{t/0,t/1,copy/0}/end
		k transactions forceTerminateTransaction --transactionalId second; cat $MNT/t/?/log`, "1\n1\n2\nthird\nthird\n")
	for _, fenced := range []*kgo.Client{first, second} {
		if err := fenced.EndTransaction(Patiently(t), kgo.TryCommit); !errors.Is(err, kerr.ProducerFenced) {
			t.Errorf("the commit of an aborted transaction gave %v", err)
		}
	}
}

func TestApacheAgreesOnWhatOurTransactionsCommitted(t *testing.T) {
	t.Parallel()
	a := startApache(t)
	ours := a.site(t, "orders")
	ours.Mount("--listen", "127.0.0.1:0")
	listener := ours.FindListener()
	ours.Env = append(ours.Env, "T=orders", "BROKERS="+a.Brokers)
	ours.Sh(`mkdir -p $P $MNT/$T/1; echo segment.bytes=1024 > $MNT/$T/config`)

	// The transactions overlap and span segments. One producer follows the older rules, and the last ones are open at the stop.
	options := []kgo.Opt{kgo.DefaultProduceTopic("orders"), kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerLinger(0)}
	producers := []*kgo.Client{
		listener.Client(t, append(options, kgo.TransactionalID("new"))...),
		listener.Client(t, append(options, kgo.TransactionalID("old"), kgo.MaxVersions(kversion.V3_5_0()))...),
	}
	random := rand.New(rand.NewPCG(*Seed, 26))
	var values []string
	isCommitted, open := map[string]bool{}, map[*kgo.Client][]string{}
	for i := range 200 {
		producer, value := producers[random.IntN(2)], fmt.Sprintln("record", i)
		if open[producer] == nil {
			Check(t, producer.BeginTransaction())
		}
		Check(t, producer.ProduceSync(Patiently(t), kgo.StringRecord(strings.TrimSpace(value))).FirstErr())
		values, open[producer] = append(values, value), append(open[producer], value)
		if i < 195 && random.IntN(4) == 0 {
			commits := random.IntN(2) == 0
			Check(t, producer.EndTransaction(Patiently(t), kgo.TransactionEndTry(commits)))
			for _, value := range open[producer] {
				isCommitted[value] = commits
			}
			delete(open, producer)
		}
	}
	ours.Sh(`echo plain >> $P/log`)
	ours.Unmount()
	wantSoundForKafka(ours)
	handToBroker(ours, a)
	ours.WantOutput(KcatReadsT+`-X isolation.level=read_uncommitted`, strings.Join(values, "")+"plain\n")
	want := strings.Join(slices.DeleteFunc(values, func(value string) bool { return !isCommitted[value] }), "") + "plain\n"
	ours.WantOutput(KcatReadsT, want)
	ours.Mount()
	WantFile(t, ours.Partition+"/log", want)
}
