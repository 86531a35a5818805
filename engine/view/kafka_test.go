package view_test

import (
	"maps"
	"testing"

	"topicfs/engine"
	. "topicfs/engine/enginetest"
)

func TestReadsWhatKafkaWrote(t *testing.T) {
	t.Parallel()
	EachGoldenCase(t, func(t *testing.T, b BrokerRig) {
		before := b.Contents()
		b.Reopen(engine.Options{ReadOnly: true})
		b.WantLookups(b.Committed())
		b.WantRecords(b.Committed(), Sized[int64](1, 23))
		b.Reopen(engine.Options{ReadOnly: true, ReadUncommitted: true})
		b.WantRecords(b.Uncommitted(), Sized[int64](13, 97))
		b.WantLookups(b.Uncommitted())
		b.Stop()
		WantEqual(t, "reports", b.TakeReports(), "")
		WantEqual(t, "damage", b.Problems(), "")
		WantEqual(t, "the files are unchanged", maps.Equal(b.Contents(), before), true)
	})
}
