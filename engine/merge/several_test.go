package merge_test

import (
	"fmt"
	"testing"

	"topicfs/engine"
	. "topicfs/engine/enginetest"
	"topicfs/engine/merge"
	"topicfs/internal/data/record"
)

func allAreShown(string) bool { return true }

func isClosed(changed <-chan struct{}) bool {
	select {
	case <-changed:
		return true
	default:
		return false
	}
}

func TestOnlyItsOwnTopicsWakeASelection(t *testing.T) {
	t.Parallel()
	r := NewRig(t, nil)
	a := r.AddPartition(r.AddTopic("a", nil), 0)
	r.AddTopic("b", nil)
	named, all := r.Store.Select([]string{"a", "b"}, allAreShown), r.Store.Select(nil, allAreShown)
	for _, step := range []struct {
		what       string
		do         func()
		wakesNamed bool
	}{
		{"an append to another topic", func() { r.AppendTo(r.Partition, "k=v") }, false},
		{"an append to a", func() { r.AppendTo(a, "k=v") }, true},
		{"a second append to a", func() { r.AppendTo(a, "k=v") }, true},
		{"the removal of b", func() { Must(t, r.Store.RemoveTopic("b")) }, true},
		{"the store's close", r.Stop, true},
	} {
		ofNamed, ofAll := named.Changed(), all.Changed()
		step.do()
		WantEqual(t, step.what+" wakes a,b", isClosed(ofNamed), step.wakesNamed)
		WantEqual(t, step.what+" wakes all", isClosed(ofAll), true)
	}
	WantEqual(t, "a wait after the close ends", isClosed(named.Changed()), true)
}

// A seek in a large batch goes by sizes that were found apart from any reading.
func TestASeekInALargeBatchCountsTheTopicsName(t *testing.T) {
	t.Parallel()
	r := NewRig(t, Config{"max.message.bytes": "8MiB"})
	var builder record.Builder
	builder.Reset(record.Limits{Target: record.MaxSize, Max: record.MaxSize})
	for i := range 3000 {
		Must(t, builder.Add(&record.Record{Value: fmt.Appendf(nil, "%01000d", i)}, 1000))
	}
	batch, _ := builder.Finish()
	_, _, err := r.Partition.AppendBatches(batch)
	Must(t, err)
	shares := []merge.Share{{Partition: r.Partition, To: r.Partition.End()}}
	m, err := merge.New(t.Context(), r.Store.Select(nil, allAreShown), "named-stamped", shares, record.AllTime, nil)
	Must(t, err)
	size, err := m.Size(t.Context())
	Must(t, err)
	reader, err := m.Open()
	Must(t, err)
	defer reader.Close()
	want := fmt.Sprintf("1970-01-01T00:00:01.000Z\t%s:2999\t%01000d\n", r.Partition.Name(), 2999)
	got := make([]byte, len(want))
	_, err = reader.ReadAt(t.Context(), got, size-int64(len(got)))
	Must(t, err)
	WantEqual(t, "the last line", string(got), want)
}

// BenchmarkThousandPartitions opens and reads a merge of one topic, and of as many topics as partitions.
func BenchmarkThousandPartitions(b *testing.B) {
	const partitions = 1000
	for _, topics := range []int{1, partitions} {
		b.Run(fmt.Sprint("topics=", topics), func(b *testing.B) {
			r := NewRigIn(b, b.TempDir(), engine.Options{}, nil)
			var shares []merge.Share
			for i := range topics {
				topic := r.AddTopic(fmt.Sprintf("t%04d", i), nil)
				for number := range partitions / topics {
					p := r.AddPartition(topic, number)
					r.AppendTo(p, "k=a@1 k=b@2 k=c@3")
					shares = append(shares, merge.Share{Partition: p, To: p.End()})
				}
			}
			all := make([]byte, partitions*len(lines("a b c")))
			for b.Loop() {
				m, err := merge.New(b.Context(), r.Store.Select(nil, allAreShown), "text", shares, record.AllTime, nil)
				Must(b, err)
				reader, err := m.Open()
				Must(b, err)
				_, err = reader.ReadAt(b.Context(), all, 0)
				Must(b, err)
				reader.Close()
			}
		})
	}
}
