package partition_test

import (
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	. "topicfs/engine/enginetest"
	"topicfs/engine/segment"
	"topicfs/internal/data/datadir"
	"topicfs/internal/data/record"
	"topicfs/internal/sys/vfs"
)

// allowed is what a partition's state says that its log may have.
type allowed struct {
	gaps         segment.GapRule
	transactions bool
}

func wantAllowed(r *Rig, want allowed) {
	r.T.Helper()
	WantEqual(r.T, "what the log may have", allowed{r.Partition.Dir().Gaps(), r.Partition.MayHaveTransactions()}, want)
}

func readState(r *Rig) map[string]json.RawMessage {
	r.T.Helper()
	var fields map[string]json.RawMessage
	Must(r.T, datadir.ReadEnvelope(vfs.OS{}, filepath.Join(r.PartitionDir(), datadir.StateFile), &fields))
	return fields
}

func TestGapsAndTransactionsAreAllowedApartAndForGood(t *testing.T) {
	t.Parallel()
	steps := map[string]func(*Rig){
		"append":      func(r *Rig) { r.Fill(1) },
		"gap":         func(r *Rig) { r.AppendAtOffset(r.Partition.LogEnd() + 5) },
		"leap":        func(r *Rig) { r.AppendAtOffset(1 << 40) }, // This gap is too wide for one segment.
		"transaction": func(r *Rig) { r.Transact(7, false, "k", "v") },
		"compaction": func(r *Rig) {
			r.AppendSegment("a=1 a=2")
			r.CompactAll(1)
		},
	}
	for story, want := range map[string]allowed{
		"append":           {segment.NoGaps, false},
		"gap":              {segment.GapsInsideSegments, false},
		"compaction":       {segment.GapsInsideSegments, false},
		"leap gap":         {segment.GapsAnywhere, false},
		"transaction":      {segment.NoGaps, true},
		"transaction gap":  {segment.GapsInsideSegments, true},
		"gap transaction":  {segment.GapsInsideSegments, true},
		"leap transaction": {segment.GapsAnywhere, true},
	} {
		t.Run(story, func(t *testing.T) {
			r := NewRig(t, nil)
			r.Fill(1)
			for step := range strings.FieldsSeq(story) {
				steps[step](r)
			}
			r.NowAndAfterRestarts(func() { wantAllowed(r, want) })
			// Release 2 must find this field set for either.
			isSparse := want != allowed{}
			WantEqual(t, "sparse", string(readState(r)["sparse"]), strconv.FormatBool(isSparse))
		})
	}
}

// Release 2 has one field, sparse, for both gaps and transactions. abutting rules out gaps between segments.
func TestTheStateOfRelease2AllowsBothOrNeither(t *testing.T) {
	t.Parallel()
	for fields, want := range map[string]allowed{
		`"sparse":false`:                {segment.NoGaps, false},
		`"sparse":true`:                 {segment.GapsAnywhere, true},
		`"sparse":true,"abutting":true`: {segment.GapsInsideSegments, true},
	} {
		t.Run(fields, func(t *testing.T) {
			r := NewRig(t, nil)
			r.Fill(2)
			r.Stop()
			state := json.RawMessage(`{"synced":2,"start":0,"compacted":0,"last_stamp":0,` + fields + `}`)
			r.EditFile(filepath.Join(r.PartitionDir(), datadir.StateFile), func([]byte) []byte { return datadir.Envelope(state, 512) })
			r.Start()
			r.NowAndAfterRestarts(func() {
				wantAllowed(r, want)
				r.WantText(0, record.NoEnd, Numbered(0, 2))
			})
		})
	}
}

func TestALostBatchIsDamageInALogThatHasTransactionsButNoGaps(t *testing.T) {
	t.Parallel()
	r := NewRig(t, nil)
	r.Fill(3)
	Must(t, r.Partition.Roll())
	r.Transact(7, false, "k", "v")
	r.Stop()
	Must(t, os.Remove(r.SegmentFile(0, datadir.SummarySuffix)))
	r.EditFile(r.SegmentFile(0, datadir.LogSuffix), func(log []byte) []byte {
		return slices.Delete(log, NumberedBatchSize, 2*NumberedBatchSize)
	})
	r.Start()
	text, err := r.Text(0, record.NoEnd)
	WantError(t, err, syscall.EIO)
	WantEqual(t, "the text before the damage", text, Numbered(0, 1))
}
