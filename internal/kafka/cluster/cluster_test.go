package cluster

import (
	"errors"
	"io"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"topicfs/cleaner"
	"topicfs/engine"
	"topicfs/engine/view"
	"topicfs/internal/data/record"
	"topicfs/internal/sys/vfs/crashfs"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// bench is a fake Kafka with the topic t, and a store in memory for its replicas.
type bench struct {
	*testing.T
	kafka *kfake.Cluster
	store *engine.Store
}

func newBench(t *testing.T) bench {
	t.Parallel()
	store, err := engine.Open("/data", engine.Options{FS: crashfs.New(time.Now), Replica: true})
	check(t, err)
	t.Cleanup(func() { check(t, store.Close()) })
	return bench{T: t, kafka: newKafka(t, "first"), store: store}
}

func newKafka(t *testing.T, id string) *kfake.Cluster {
	kafka, err := kfake.NewCluster(kfake.NumBrokers(1), kfake.ClusterID(id), kfake.SeedTopics(1, "t"))
	check(t, err)
	t.Cleanup(kafka.Close)
	return kafka
}

// open connects as a mount does. The test may call stop early, to mount again.
func (b bench) open() (c *Cluster, stop func(), err error) {
	cleaning := cleaner.Start(b.store, cleaner.Options{Interval: time.Hour})
	b.Cleanup(cleaning.Close)
	opts := Options{Report: func(string, error) {}}
	opts.Client = []kgo.Opt{kgo.SeedBrokers(b.kafka.ListenAddrs()...)}
	c, err = Open(b.store, cleaning, opts)
	if err != nil {
		return nil, nil, err
	}
	stop = sync.OnceFunc(c.Close)
	b.Cleanup(stop)
	return c, stop, nil
}

// withLines connects, and appends lines to t/0.
func (b bench) withLines(lines string) (p *remotePartition, stop func()) {
	b.Helper()
	c, stop, err := b.open()
	check(b.T, err)
	p = c.findTopic("t").find(0)
	_, _, err = p.plainAppender().AppendLines([]byte(lines))
	check(b.T, err)
	return p, stop
}

func (b bench) wantValues(p *remotePartition, want ...string) {
	b.Helper()
	log, err := p.Records(b.Context())
	check(b.T, err)
	reader, err := view.NewRecordReader(log, record.Offsets(log.Start(), log.End()))
	check(b.T, err)
	defer reader.Close()
	var got []string
	for {
		r, err := reader.Next(b.Context())
		if errors.Is(err, io.EOF) {
			break
		}
		check(b.T, err)
		got = append(got, string(r.Value))
	}
	if !slices.Equal(got, want) {
		b.Errorf("the replica has %q, want %q", got, want)
	}
}

// refuseProduce answers each Produce for which code gives an error with that error, and stores nothing of it.
func (b bench) refuseProduce(code func(record.Batch) *kerr.Error) {
	b.kafka.ControlKey(kmsg.Produce.Int16(), func(r kmsg.Request) (kmsg.Response, error, bool) {
		b.kafka.KeepControl()
		topic := r.(*kmsg.ProduceRequest).Topics[0]
		refusal := code(topic.Partitions[0].Records)
		if refusal == nil {
			return nil, nil, false
		}
		response := r.ResponseKind().(*kmsg.ProduceResponse)
		response.Topics = []kmsg.ProduceResponseTopic{
			{Topic: topic.Topic, TopicID: topic.TopicID, Partitions: []kmsg.ProduceResponseTopicPartition{{ErrorCode: refusal.Code}}},
		}
		return response, nil, true
	})
}

func TestReplicaFollowsTheClustersStartAndEnd(t *testing.T) {
	b := newBench(t)
	p, _ := b.withLines("a\nb\nc\n")
	b.wantValues(p, "a", "b", "c")
	check(t, p.DeleteBefore(2))
	b.wantValues(p, "c")
}

func TestRetryKeepsItsProducerAndSequence(t *testing.T) {
	b := newBench(t)
	p, _ := b.withLines("a\n")
	attempts := make(chan record.Batch, 2)
	b.refuseProduce(func(batch record.Batch) *kerr.Error {
		attempts <- slices.Clone(batch)
		if len(attempts) == 1 {
			return kerr.RequestTimedOut
		}
		return nil
	})
	_, _, err := p.plainAppender().AppendLines([]byte("b\n"))
	check(t, err)
	first := <-attempts
	second := <-attempts
	if first.Sequence() != 1 || !slices.Equal(first, second) {
		t.Errorf("sent sequence %d of %v, and then %d of %v", first.Sequence(), first.Producer(), second.Sequence(), second.Producer())
	}
	b.wantValues(p, "a", "b")
}

func TestFailedWriteSaysWhetherItMayBeStored(t *testing.T) {
	for want, codes := range map[string][]*kerr.Error{
		"it was not stored":      {kerr.TopicAuthorizationFailed},
		"the outcome is unknown": {kerr.RequestTimedOut, kerr.TopicAuthorizationFailed},
	} {
		t.Run(want, func(t *testing.T) {
			b := newBench(t)
			p, _ := b.withLines("a\n")
			var attempts atomic.Int32
			b.refuseProduce(func(record.Batch) *kerr.Error { return codes[attempts.Add(1)-1] })
			if _, stored, err := p.plainAppender().AppendLines([]byte("b\n")); stored != 0 || err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("stored %d records: %v", stored, err)
			}
		})
	}
}

func TestBatchThatIsTooLargeIsSplit(t *testing.T) {
	b := newBench(t)
	b.refuseProduce(func(batch record.Batch) *kerr.Error {
		if batch.Count() > 2 {
			return kerr.MessageTooLarge
		}
		return nil
	})
	p, _ := b.withLines("a\nb\nc\nd\ne\n")
	b.wantValues(p, "a", "b", "c", "d", "e")
}

func TestCursorIsAGroupsOffset(t *testing.T) {
	b := newBench(t)
	p, _ := b.withLines("a\nb\n")
	if _, err := p.Cursor("my%20app"); !errors.Is(err, syscall.ENOENT) {
		t.Errorf("a missing cursor gives %v", err)
	}
	if err := p.SetCursor("my%20app", 3); !errors.Is(err, syscall.ERANGE) {
		t.Errorf("an offset past the end gives %v", err)
	}
	check(t, p.SetCursor("my%20app", 2))
	committed, err := p.c.admin.FetchOffsets(t.Context(), "my app")
	check(t, err)
	if offset, _ := committed.Lookup("t", 0); offset.At != 2 {
		t.Errorf("the group has %+v", committed)
	}
}

func TestTopicThatIsMadeAgainLosesItsReplica(t *testing.T) {
	b := newBench(t)
	old, _ := b.withLines("old\n")
	b.wantValues(old, "old")
	c := old.c
	_, err := c.admin.DeleteTopic(t.Context(), "t")
	check(t, err)
	check(t, c.CreateTopic("t"))
	if _, err := old.Records(t.Context()); !errors.Is(err, syscall.ESTALE) {
		t.Errorf("the old partition gives %v", err)
	}
	p := c.findTopic("t").find(0)
	_, _, err = p.plainAppender().AppendLines([]byte("new\n"))
	check(t, err)
	b.wantValues(p, "new")
}

func TestReplicaThatIsNoPrefixOfTheLogIsRebuilt(t *testing.T) {
	b := newBench(t)
	p, stop := b.withLines("a\n")
	b.wantValues(p, "a")
	log := p.storedLog()
	stop()
	// The replica gets a record at offset 1 that the cluster never had, as if the leader had lost it.
	var builder record.Builder
	builder.Reset(record.Limits{Max: record.MaxSize})
	check(t, builder.AddLines([]byte("lost\n"), time.Now().UnixMilli()))
	lost, _ := builder.Finish()
	record.Batch(lost).SetLastOffset(1)
	_, _, err := log.AppendReplica(lost)
	check(t, err)

	p, _ = b.withLines("b\n")
	b.wantValues(p, "a", "b")
}

func TestStoreServesOnlyItsOwnCluster(t *testing.T) {
	b := newBench(t)
	_, stop := b.withLines("a\n")
	stop()
	b.kafka = newKafka(t, "second")
	if _, _, err := b.open(); !errors.Is(err, errOtherCluster) {
		t.Errorf("another cluster gives %v", err)
	}
}

func TestReplicaHasItsTopicsSettingsButItsOwnRetention(t *testing.T) {
	config := map[string]string{"cleanup.policy": "compact", "retention.ms": "5", "retention.bytes": "5", "flush.ms": "0"}
	for _, c := range []struct {
		opts      Options
		bytes, ms string
	}{
		{Options{}, "-1", "-1"},
		{Options{ReplicaBytes: 8000, ReplicaSince: time.Minute}, "6000", "60000"},
	} {
		got := (&Cluster{opts: c.opts}).replicaSettings(config)
		if got["cleanup.policy"] != "compact,delete" || got["retention.bytes"] != c.bytes || got["retention.ms"] != c.ms || got["flush.ms"] != "" {
			t.Errorf("%+v gives %v", c.opts, got)
		}
	}
}
