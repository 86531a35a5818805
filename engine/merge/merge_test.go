package merge_test

import (
	"context"
	"fmt"
	"strings"
	"syscall"
	"testing"
	"time"

	"topicfs/engine"
	. "topicfs/engine/enginetest"
	"topicfs/engine/merge"
	"topicfs/engine/partition"
	"topicfs/internal/data/record"
)

// addPartitions fills partitions 0, 1 and so on with records, and returns a share for all of each.
func addPartitions(r *Rig, records ...string) []merge.Share {
	r.T.Helper()
	var shares []merge.Share
	for number, text := range records {
		p := r.Partition
		if number > 0 {
			p = r.AddPartition(r.Topic, number)
		}
		r.AppendTo(p, text)
		shares = append(shares, merge.Share{Partition: p, From: 0, To: p.End()})
	}
	return shares
}

func anyMayJoin(string, int) error { return nil }

// openGrowing returns a merge of shares that have no end. It stays open until the end of the test.
func openGrowing(r *Rig, shares []merge.Share, mayJoin merge.MayJoin) *merge.Merge {
	r.T.Helper()
	for i := range shares {
		shares[i].To = record.NoEnd
	}
	m, err := merge.New(r.T.Context(), r.Topic, "text", shares, record.AllTime, mayJoin)
	Must(r.T, err)
	reader, err := m.Open()
	Must(r.T, err)
	r.T.Cleanup(reader.Close)
	return m
}

// lines returns a line for each word.
func lines(words string) string { return strings.ReplaceAll(words, " ", "\n") + "\n" }

func TestOrder(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		partitions []string
		want       string
	}{
		"the earliest goes first":            {[]string{"k=a@1 k=d@4", "k=b@2 k=e@5", "k=c@3"}, "a b c d e"},
		"a tie goes to the lowest":           {[]string{"k=b@2 k=c@2", "k=a@1 k=d@2", "k=e@2"}, "a b c d e"},
		"a partition keeps its own order":    {[]string{"k=c@5 k=d@1", "k=a@2 k=b@3 k=e@6"}, "a b c d e"},
		"an empty partition changes nothing": {[]string{"", "k=b@2", "k=a@1"}, "a b"},
	} {
		t.Run(name, func(t *testing.T) {
			r := NewRig(t, nil)
			m, err := merge.New(t.Context(), r.Topic, "text", addPartitions(r, c.partitions...), record.AllTime, nil)
			Must(t, err)
			r.WantFile(m, lines(c.want))
		})
	}
}

func TestAMergeHasOnlyItsOffsetsAndItsPeriod(t *testing.T) {
	t.Parallel()
	r := NewRig(t, nil)
	shares := addPartitions(r, "k=a@1 k=c@3 k=e@5 k=g@7", "k=b@2 k=d@4 k=f@6")
	shares[0].From = 2
	period := record.Period{Since: Epoch.UnixMilli() + 3, Until: Epoch.UnixMilli() + 7}
	m, err := merge.New(t.Context(), r.Topic, "text", shares, period, nil)
	Must(t, err)
	r.AppendTo(r.Partition, "k=late@4")
	r.WantFile(m, lines("d e f"))
}

func TestLaterRecordsFollowInOrderOfArrival(t *testing.T) {
	t.Parallel()
	r := NewRig(t, nil)
	shares := addPartitions(r, "k=b@20", "k=a@10")
	m := openGrowing(r, shares, anyMayJoin)
	r.AppendTo(shares[1].Partition, "k=c@9")
	r.AppendTo(shares[0].Partition, "k=d@8")
	r.AppendTo(r.AddPartition(r.Topic, 2), "k=e@7")
	r.AppendTo(shares[1].Partition, "k=f@6")
	r.WantFile(m, lines("a b c d e f"))
}

func TestANewPartitionJoinsOnlyIfItMay(t *testing.T) {
	t.Parallel()
	r := NewRig(t, nil)
	m := openGrowing(r, addPartitions(r, "k=a"), func(string, int) error { return syscall.EACCES })
	r.AppendTo(r.AddPartition(r.Topic, 1), "k=secret")
	size, err := m.Size(t.Context())
	WantError(t, err, syscall.EACCES)
	WantEqual(t, "the size", size, 2)
}

// The order of arrival dies with the process, so what the merge had not taken in by then goes by date.
func TestARestoredMergeKeepsItsBytesAndGrowsOn(t *testing.T) {
	t.Parallel()
	r := NewRigWithHandover(t, nil)
	shares := addPartitions(r, "k=b@20", "k=a@10")
	m := openGrowing(r, shares, anyMayJoin)
	r.AppendTo(shares[1].Partition, "k=c@9")
	r.AppendTo(shares[0].Partition, "k=d@8")
	r.WantFile(m, lines("a b c d"))
	r.AppendTo(shares[0].Partition, "k=f@7")
	r.AppendTo(shares[1].Partition, "k=e@6")

	r.TakeOver()
	restored, err := merge.Restore(r.Topic, m.Name(), anyMayJoin)
	Must(t, err)
	r.AppendTo(r.Partition, "k=g@5")
	r.WantFile(restored, lines("a b c d e f g"))

	r.Handover.Resumed() // No file has it open, so it is forgotten.
	again, err := merge.Restore(r.Topic, m.Name(), anyMayJoin)
	Must(t, err)
	WantEqual(t, "it is still saved", again != nil, false)
}

// losingTopic removes partition 1 just as it is asked for.
type losingTopic struct{ *engine.Topic }

func (t losingTopic) MergedTopic(string) (merge.Topic, bool) { return t, true }

func (t losingTopic) Partition(ctx context.Context, number int) (*partition.Partition, error) {
	if number == 1 {
		if err := t.DropPartition(1); err != nil {
			return nil, err
		}
	}
	return t.Topic.Partition(ctx, number)
}

func TestAMergeIsRestoredThoughAPartitionIsRemovedMeanwhile(t *testing.T) {
	t.Parallel()
	r := NewRigWithHandover(t, nil)
	m := openGrowing(r, addPartitions(r, "k=a@1", "k=b@2"), anyMayJoin)
	r.TakeOver()
	restored, err := merge.Restore(losingTopic{r.Topic}, m.Name(), anyMayJoin)
	Must(t, err)
	r.AppendTo(r.Partition, "k=c@3")
	size, err := restored.Size(t.Context())
	Must(t, err)
	WantEqual(t, "the size", size, int64(len(lines("a b c"))))
}

func TestSplitCountsRecordsInTheOrderOfAMerge(t *testing.T) {
	t.Parallel()
	r := NewRig(t, nil)
	shares := addPartitions(r, "k=a@1 k=c@3 k=d@3", "k=b@2 k=e@3 k=f@4")
	for count, want := range map[int64][]int64{
		0: {0, 0}, 1: {1, 0}, 2: {1, 1}, 3: {2, 1}, 4: {3, 1}, 5: {3, 2}, 6: {3, 3}, 9: {3, 3},
		-1: {3, 2}, -4: {1, 1}, -9: {0, 0},
	} {
		got, err := merge.SplitFromEnd(t.Context(), shares, -count)
		if count >= 0 {
			got, err = merge.Split(t.Context(), r.Topic, shares, record.AllTime, count)
		}
		Must(t, err)
		WantSlice(t, fmt.Sprint("the offsets after ", count), got, want)
	}
}

func TestShareMayEndWithinABatchOfLines(t *testing.T) {
	t.Parallel()
	r := NewRig(t, nil)
	other := r.AddPartition(r.Topic, 1)
	for _, p := range []*partition.Partition{r.Partition, other} {
		_, _, err := p.AppendLines([]byte(Numbered(0, 70)))
		Must(t, err)
		r.Clock.Advance(time.Millisecond)
	}
	const end = 60
	shares := []merge.Share{{Partition: r.Partition, To: end}, {Partition: other, To: end}}
	m, err := merge.New(t.Context(), r.Topic, "text", shares, record.AllTime, nil)
	Must(t, err)
	r.WantFile(m, Numbered(0, end)+Numbered(0, end))
}
