package partition_test

import (
	"encoding/binary"
	"hash/crc32"
	"path/filepath"
	"strings"
	"testing"

	"topicfs/engine"
	. "topicfs/engine/enginetest"
	"topicfs/internal/data/datadir"
)

func TestAppendsGetTheEpochAfterTheBrokers(t *testing.T) {
	t.Parallel()
	b := NewBrokerRig(t, "unclean")
	for _, opts := range []engine.Options{{Adopt: true}, {}} {
		b.Reopen(opts)
		b.AppendOne()
		stored := b.StoredBatches(filepath.Join(b.Dir, b.PartitionName))
		WantEqual(t, "the leader epoch", stored[len(stored)-1].LeaderEpoch(), 4)
	}
}

func padded(data []byte) []byte { return append(data, make([]byte, 300_000)...) }

func TestBrokersOddities(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		spoil  func(BrokerRig)
		report string // and damage, for a verifier
	}{
		"torn tail": {func(b BrokerRig) {
			b.EditFile(b.Last("*.log"), func(data []byte) []byte { return append(data, data[:70]...) })
		}, "torn tail"},
		"preallocated log": {func(b BrokerRig) { b.EditFile(b.Last("*.log"), padded) }, ""},
		"all logs padded":  {func(b BrokerRig) { b.EditAll("*.log", padded) }, ""},
		"padded indexes": {func(b BrokerRig) {
			b.EditAll("*.index", padded)
			b.EditAll("*.timeindex", padded)
		}, ""},
		"no indexes":        {func(b BrokerRig) { b.RemoveAll("*index") }, ""},
		"no snapshots":      {func(b BrokerRig) { b.RemoveAll("*.snapshot") }, ""},
		"empty snapshots":   {func(b BrokerRig) { b.EditAll("*.snapshot", func([]byte) []byte { return nil }) }, ""},
		"empty new segment": {func(b BrokerRig) { b.Create(b.PartitionName+"/"+datadir.SegmentName(210)+datadir.LogSuffix, "") }, ""},
		"garbled checkpoints": {func(b BrokerRig) {
			b.Create(datadir.StartCheckpoint, "0\n2\npayments 0 100\n")
			b.Create(datadir.RecoveryCheckpoint, "\x00\x00\x00")
		}, "garbled"},
		"leftovers": {func(b BrokerRig) {
			for _, suffix := range []string{".log.deleted", ".log.cleaned", ".snapshot.deleted"} {
				b.Create(b.PartitionName+"/"+datadir.SegmentName(7)+suffix, "junk")
			}
		}, ""},
	} {
		t.Run(name, func(t *testing.T) {
			b := NewBrokerRig(t, "transactional")
			c.spoil(b)
			b.Reopen(engine.Options{ReadOnly: true})
			WantEqual(t, "the end", b.Partition.End(), 206)
			b.WantLookups(b.Committed())
			b.WantRecords(b.Committed(), 41)
			for _, said := range []string{b.TakeReports(), b.Problems()} {
				if !strings.Contains(said, c.report) || c.report == "" && said != "" {
					t.Errorf("got the reports %q, want %q", said, c.report)
				}
			}
			b.Reopen(engine.Options{Adopt: true})
			ours := b.AppendOne()
			b.Reopen(engine.Options{})
			b.WantRecords(append(b.WithLaterCommits(b.Committed()), ours), 41)
			WantEqual(t, "a torn tail is kept", len(b.Glob("*"+datadir.TornSuffix)) > 0, c.report == "torn tail")
		})
	}
}

func TestTransactionWithNoMarkerHidesNothingIfTheProducerStateHasItClosed(t *testing.T) {
	t.Parallel()
	b := NewBrokerRig(t, "transactional")
	noProducers := []byte{0, 0, 0, 0}
	header := binary.BigEndian.AppendUint32([]byte{0, 1}, crc32.Checksum(noProducers, crc32.MakeTable(crc32.Castagnoli)))
	b.Create(b.PartitionName+"/"+datadir.SegmentName(210)+datadir.ProducerStateSuffix, string(header)+string(noProducers))
	b.Create(b.PartitionName+"/"+datadir.SegmentName(210)+datadir.LogSuffix, "")
	b.Reopen(engine.Options{ReadOnly: true})
	b.WantRecords(append(b.Committed(), Log(b.Uncommitted()).Between(206, 210)...), 41)
}

func TestProducerStateOfLostRecordsIsNotBelieved(t *testing.T) {
	t.Parallel()
	b := NewBrokerRig(t, "transactional")
	b.EditFile(b.Last("*.log"), func([]byte) []byte { return nil })
	b.Reopen(engine.Options{Adopt: true})
	for b.Partition.End() < 210 {
		b.AppendOne()
	}
	Must(t, b.Partition.Roll())
	b.Reopen(engine.Options{})
	WantEqual(t, "the end", b.Partition.End(), 210)
}

func TestNewPartitionIgnoresTheBrokersCheckpoint(t *testing.T) {
	t.Parallel()
	b := NewBrokerRig(t, "v2-none")
	b.Create(datadir.StartCheckpoint, "0\n2\nevents 1 50\nevents 2 50\n")
	for i, opts := range []engine.Options{{Adopt: true}, {}} {
		b.Reopen(opts)
		p, err := b.Topic.CreatePartition(i + 1)
		Must(t, err)
		WantEqual(t, "the end", p.End(), 0)
	}
}
