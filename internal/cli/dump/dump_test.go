package dump_test

import (
	"bytes"
	"testing"

	. "topicfs/engine/enginetest"
	"topicfs/internal/cli/dump"
	"topicfs/internal/data/format"
	"topicfs/internal/syntax/name"
)

// printWhilePacking prints a log of three segments, which its owner packs once the first has been begun.
func printWhilePacking(t *testing.T, f *format.Format) []byte {
	r := NewRig(t, nil)
	for range 3 {
		r.Fill(100)
		Must(t, r.Partition.Roll())
	}
	r.Stop() // With all summaries saved, no log is opened until it is printed.
	r.Start()
	var out bytes.Buffer
	complete, err := dump.Print(t.Context(), &out, r.PartitionDir(), dump.Options{
		Format: f, Range: name.Name{},
		Report:   func(err error) { t.Errorf("reported: %v", err) },
		Progress: func(int64, int64) { r.PackAll() },
	})
	Must(t, err)
	WantEqual(t, "the output is complete", complete, true)
	return out.Bytes()
}

func TestTextGoesOnThroughPacking(t *testing.T) {
	t.Parallel()
	WantEqual(t, "the text", string(printWhilePacking(t, format.Text)), Numbered(0, 300))
}

func TestDescriptionsGoOnThroughPacking(t *testing.T) {
	t.Parallel()
	lines := bytes.Split(bytes.TrimSpace(printWhilePacking(t, nil)), []byte("\n"))
	WantEqual(t, "lines: 100 loose batches, and two for each packed segment", len(lines), 104)
	WantEqual(t, "the last reaches the end", bytes.HasPrefix(lines[len(lines)-1], []byte("first=201 last=299 ")), true)
}

func TestBatchesGoOnThroughPacking(t *testing.T) {
	t.Parallel()
	copied := NewRig(t, nil)
	_, _, err := copied.Partition.AppendBatches(printWhilePacking(t, format.Batches)) // This would store a repeated batch twice.
	Must(t, err)
	copied.WantText(0, 300, Numbered(0, 300))
	copied.WantBounds(0, 300)
}
