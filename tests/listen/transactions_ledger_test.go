package listen

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kversion"

	"topicfs/internal/testenv"
	. "topicfs/tests/harness"
)

// copier copies records from the topic t to the same partition of the topic out, in a group and in transactions.
type copier struct {
	options []kgo.Opt
	random  *rand.Rand
	commits *atomic.Int64
}

// run is an application that a supervisor starts again after any error.
func (c copier) run(ctx context.Context, t *testing.T) {
	for ctx.Err() == nil {
		session, err := kgo.NewGroupTransactSession(c.options...)
		if err != nil {
			t.Error(err)
			return
		}
		for err == nil && ctx.Err() == nil {
			err = c.copySome(ctx, session)
		}
		session.Close()
	}
}

func (c copier) copySome(ctx context.Context, session *kgo.GroupTransactSession) error {
	records := session.PollRecords(ctx, 10).Records()
	if err := session.Begin(); err != nil {
		return err
	}
	var copies []*kgo.Record
	for _, r := range records {
		copies = append(copies, &kgo.Record{Topic: "out", Partition: r.Partition, Value: r.Value})
	}
	err := session.ProduceSync(ctx, copies...).FirstErr()
	isCommitted, endErr := session.End(ctx, kgo.TransactionEndTry(err == nil && c.random.IntN(5) > 0))
	if isCommitted && len(records) > 0 {
		c.commits.Add(1)
	}
	return errors.Join(err, endErr)
}

func TestTransactionsLedgerThroughKillsAndReloads(t *testing.T) {
	t.Parallel()
	for protocol, options := range map[string][]kgo.Opt{
		"classic, old rules":  {kgo.MaxVersions(kversion.V3_5_0())},
		"consumer, new rules": {kgo.ServerSideBalancer()},
	} {
		t.Run(protocol, func(t *testing.T) {
			t.Parallel()
			playTransactionsLedger(t, options)
		})
	}
}

func playTransactionsLedger(t *testing.T, options []kgo.Opt) {
	const partitions, perRound = 3, 40
	s, e := Listening(t, "--set", "segment.bytes=16KiB")
	s.Sh(`mkdir -p $MNT/t/{1,2} $MNT/out/{0,1,2}`)
	ctx, stop := context.WithCancel(t.Context())
	var running sync.WaitGroup
	defer running.Wait()
	defer stop()
	var commits atomic.Int64
	for i := range uint64(2) {
		c := copier{random: rand.New(rand.NewPCG(*Seed, i)), commits: &commits, options: append([]kgo.Opt{
			kgo.SeedBrokers(e.Brokers), kgo.TransactionalID(fmt.Sprint("copier ", i)), kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerLinger(0),
			kgo.ConsumerGroup("g"), kgo.ConsumeTopics("t"), kgo.FetchIsolationLevel(kgo.ReadCommitted()), kgo.HeartbeatInterval(50 * time.Millisecond),
			kgo.FetchMaxWait(20 * time.Millisecond), kgo.MetadataMinAge(10 * time.Millisecond), kgo.RetryBackoffFn(func(int) time.Duration { return 10 * time.Millisecond }),
		}, options...)}
		running.Go(func() { c.run(ctx, t) })
	}

	random, sent := rand.New(rand.NewPCG(*Seed, 26)), 0
	killKeeper := func() {
		s.EndDaemon(syscall.SIGKILL)
		s.Mount("--listen", e.Brokers)
	}
	blows := []func(){s.KillWorker, s.Reload, killKeeper, s.KillWorker}
	for round := range testenv.Scaled(3, 32) {
		moment := commits.Load() + 1 + random.Int64N(8)
		for partition := range partitions {
			var lines strings.Builder
			for n := range perRound {
				lines.WriteString(EntryValue(partition, sent+n) + "\n")
			}
			AppendTo(t, fmt.Sprintf("%s/t/%d/log", s.Mnt, partition), lines.String())
		}
		sent += perRound
		Await(t, "more commits", func() bool { return commits.Load() >= moment })
		blows[round%len(blows)]()
	}
	Await(t, "the group to reach the end", func() bool {
		return s.Sh(`cat $MNT/t/?/cursors/g 2>&1 || true`) == strings.Repeat(fmt.Sprintln(sent), partitions)
	})
	for partition := range partitions {
		want := ReadFile(t, fmt.Sprintf("%s/t/%d/log", s.Mnt, partition))
		WantText(t, "the file", ReadFile(t, fmt.Sprintf("%s/out/%d/log", s.Mnt, partition)), want)
		s.WantOutput(fmt.Sprint(`kcat -b $BROKERS -C -t out -e -q -X fetch.wait.max.ms=10 -p `, partition), want)
	}
}
