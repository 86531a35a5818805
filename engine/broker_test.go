package engine

import (
	"bytes"
	"encoding/binary"
	"hash/crc32"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"topicfs/internal/data/datadir"
	"topicfs/internal/data/record"
	"topicfs/internal/sys/vfs"
)

// appendOne appends a record, and returns it as it should read back.
func (b brokerRig) appendOne() record.Record {
	r := record.Record{Offset: b.p.End(), Timestamp: b.clock.Now().UnixMilli(), Key: []byte("k"), Value: []byte("ours")}
	_, err := b.p.Append(r)
	must(b.t, err)
	return r
}

func TestAdopt(t *testing.T) {
	eachGoldenCase(t, func(t *testing.T, b brokerRig) {
		before := b.contents()
		_, err := Open(b.dir, Options{})
		wantError(t, err, syscall.EINVAL)
		wantEqual(t, "a refused directory is untouched", maps.Equal(b.contents(), before), true)

		b.reopen(Options{Adopt: true})
		wantEqual(t, "the end, with no transaction open", b.p.End(), b.p.LogEnd())
		ours := b.appendOne()
		b.kill()
		for _, opts := range []Options{{}, {ReadUncommitted: true}, {ReadOnly: true}, {}, {Adopt: true}} {
			want := b.committed()
			if opts.ReadUncommitted {
				want = b.uncommitted()
			}
			b.reopen(opts)
			wantEqual(t, "retention.ms", b.topic.Config()["retention.ms"], "-1")
			b.wantRecords(append(b.withLaterCommits(want), ours), 101)
		}
		b.stop()
		wantEqual(t, "reports", b.takeReports(), "")
		wantEqual(t, "damage", b.problems(), "")
	})
}

// The broker's work is staged by swapping its files in under the state of a store that held other records.
func TestDirectoryThatABrokerHasUsedSinceMustBeAdoptedAgain(t *testing.T) {
	eachGoldenCase(t, func(t *testing.T, b brokerRig) {
		theirs := b.contents()
		b.removeAll("*")
		b.create(datadir.StartCheckpoint, "")
		b.reopen(Options{Adopt: true})
		b.appendOne()
		must(t, b.topic.Configure(map[string]string{"retention.ms": "7777777777777"}))
		must(t, b.p.SetCursor("kept", 1))
		b.stop()
		b.removeAll("*.log")
		b.create(datadir.StartCheckpoint, "")
		for path, content := range theirs {
			if info, err := os.Stat(path); err != nil || !info.IsDir() {
				must(t, os.WriteFile(path, []byte(content), 0o600))
			}
		}
		if _, err := os.Stat(filepath.Join(b.dir, datadir.RecoveryCheckpoint)); err != nil {
			b.create(datadir.RecoveryCheckpoint, "") // a broker makes it as it starts
		}

		before := b.contents()
		_, err := Open(b.dir, Options{})
		wantError(t, err, datadir.ErrBrokerDir)
		b.reopen(Options{ReadOnly: true})
		b.wantRecords(b.committed(), 101)
		wantEqual(t, "it is untouched until then", maps.Equal(b.contents(), before), true)

		for _, opts := range []Options{{Adopt: true}, {}} {
			b.reopen(opts)
			b.wantRecords(b.withLaterCommits(b.committed()), 101)
			wantEqual(t, "retention.ms", b.topic.Config()["retention.ms"], "7777777777777")
			b.wantCursor("kept", 1)
		}
		b.stop()
		wantEqual(t, "damage", b.problems(), "")
	})
}

func TestAppendsCarryTheBrokersLeaderEpochOn(t *testing.T) {
	b := newBrokerRig(t, "unclean")
	for _, opts := range []Options{{Adopt: true}, {}} {
		b.reopen(opts)
		b.appendOne()
		stored := b.storedBatches(filepath.Join(b.dir, b.partition))
		wantEqual(t, "the leader epoch", stored[len(stored)-1].LeaderEpoch(), 3)
	}
}

func TestAdoptionLeavesTheBrokersMetadataAlone(t *testing.T) {
	b := newBrokerRig(t, "unclean")
	const metadata = "__cluster_metadata"
	b.create(datadir.BrokerIdentityFile, "version=1\n")
	dir := filepath.Join(b.dir, metadata+"-0")
	must(t, os.CopyFS(dir, os.DirFS(filepath.Join(b.dir, b.partition))))
	its := func() map[string]string {
		files := b.contents()
		maps.DeleteFunc(files, func(path, _ string) bool { return !strings.Contains(path, metadata) })
		return files
	}
	before := its()
	for _, opts := range []Options{{Adopt: true}, {}} {
		b.reopen(opts)
		_, err := b.store.Topic(metadata)
		wantError(t, err, ErrNoTopic)
		_, err = b.store.CreateTopic(metadata)
		wantError(t, err, syscall.EINVAL)
	}
	b.stop()
	wantEqual(t, "its files are untouched", len(before) > 0 && maps.Equal(its(), before), true)
}

// withLaterCommits adds the records outside transactions that an open one held back.
func (b brokerRig) withLaterCommits(visible []record.Record) []record.Record {
	all := &model{log: b.uncommitted()}
	for _, batch := range b.storedBatches(filepath.Join(b.golden, b.partition)) {
		if batch.FirstOffset() > visible[len(visible)-1].Offset && !batch.Transactional() {
			visible = append(visible, all.between(batch.FirstOffset(), batch.LastOffset()+1)...)
		}
	}
	return visible
}

func (b brokerRig) removeAll(pattern string) {
	for _, path := range b.glob(pattern) {
		must(b.t, os.Remove(path))
	}
}

func (b brokerRig) editAll(pattern string, edit func([]byte) []byte) {
	for _, path := range b.glob(pattern) {
		b.editFile(path, edit)
	}
}

func padded(data []byte) []byte { return append(data, make([]byte, 300_000)...) }

func TestBrokersOddities(t *testing.T) {
	for name, c := range map[string]struct {
		spoil  func(brokerRig)
		report string // and damage, for a verifier
	}{
		"torn tail": {func(b brokerRig) {
			b.editFile(b.last("*.log"), func(data []byte) []byte { return append(data, data[:70]...) })
		}, "torn tail"},
		"preallocated log":  {func(b brokerRig) { b.editFile(b.last("*.log"), padded) }, ""},
		"all logs padded":   {func(b brokerRig) { b.editAll("*.log", padded) }, ""},
		"padded indexes":    {func(b brokerRig) { b.editAll("*.index", padded); b.editAll("*.timeindex", padded) }, ""},
		"no indexes":        {func(b brokerRig) { b.removeAll("*index") }, ""},
		"no snapshots":      {func(b brokerRig) { b.removeAll("*.snapshot") }, ""},
		"empty snapshots":   {func(b brokerRig) { b.editAll("*.snapshot", func([]byte) []byte { return nil }) }, ""},
		"empty new segment": {func(b brokerRig) { b.create(b.partition+"/"+datadir.SegmentName(210)+datadir.LogSuffix, "") }, ""},
		"garbled checkpoints": {func(b brokerRig) {
			b.create(datadir.StartCheckpoint, "0\n2\npayments 0 100\n")
			b.create(datadir.RecoveryCheckpoint, "\x00\x00\x00")
		}, "garbled"},
		"leftovers": {func(b brokerRig) {
			for _, suffix := range []string{".log.deleted", ".log.cleaned", ".snapshot.deleted"} {
				b.create(b.partition+"/"+datadir.SegmentName(7)+suffix, "junk")
			}
		}, ""},
	} {
		t.Run(name, func(t *testing.T) {
			b := newBrokerRig(t, "transactional")
			c.spoil(b)
			b.reopen(Options{ReadOnly: true})
			wantEqual(t, "the end", b.p.End(), 206)
			b.wantLookups(b.committed())
			b.wantRecords(b.committed(), 41)
			for _, said := range []string{b.takeReports(), b.problems()} {
				if !strings.Contains(said, c.report) || c.report == "" && said != "" {
					t.Errorf("got the reports %q, want %q", said, c.report)
				}
			}
			b.reopen(Options{Adopt: true})
			ours := b.appendOne()
			b.reopen(Options{})
			b.wantRecords(append(b.withLaterCommits(b.committed()), ours), 41)
			wantEqual(t, "a torn tail is kept", len(b.glob("*"+datadir.TornSuffix)) > 0, c.report == "torn tail")
		})
	}
}

func (b brokerRig) create(name, content string) {
	path := filepath.Join(b.dir, name)
	must(b.t, os.MkdirAll(filepath.Dir(path), 0o777))
	must(b.t, os.WriteFile(path, []byte(content), 0o600))
}

func TestBrokersOtherDirectories(t *testing.T) {
	b := newBrokerRig(t, "v2-none")
	for _, dir := range []string{"lost+found", "old-0.3f2a-delete", "events-0.3f2a-future", "lone-1.3f2a-stray"} {
		b.create(dir+"/"+datadir.SegmentName(0)+datadir.LogSuffix, "junk")
	}
	leaderChange := rewritten(record.AbortMarker(record.Producer{ID: -1, Epoch: -1}, 1), func(b []byte) []byte {
		b[22], b[69] = 0x20, 2 // a control batch outside any transaction, of another type
		return b
	})
	b.create("__cluster_metadata-0/"+datadir.SegmentName(0)+datadir.LogSuffix, string(leaderChange))
	b.create("__cluster_metadata-0/"+datadir.SegmentName(0)+"-0000000000.checkpoint", "junk")
	must(t, os.Mkdir(b.dir+"/empty-4", 0o777))
	for _, opts := range []Options{{ReadOnly: true}, {Adopt: true}, {}} {
		b.reopen(opts)
		ends := map[string]int64{}
		for _, topic := range b.store.Topics() {
			for _, number := range topic.Partitions() {
				p, err := topic.Partition(t.Context(), number)
				must(t, err)
				if ends[p.dir.Name] = p.End(); topic != b.topic {
					other := brokerRig{rig: &rig{t: t, p: p}}
					other.wantRecords(nil, 1)
					at, err := p.OffsetAt(t.Context(), 0)
					must(t, err)
					wantEqual(t, "the offset at time 0", at, p.End())
				}
			}
		}
		if want := (map[string]int64{"events/0": 200, "empty/4": 0, "__cluster_metadata/0": 1}); !maps.Equal(ends, want) {
			t.Fatalf("got the ends %v, want %v", ends, want)
		}
		wantEqual(t, "reports and damage", b.takeReports()+b.problems(), "")
	}
}

// rewritten edits a copy of a v2 batch, and corrects its length and checksum.
func rewritten(batch []byte, edit func([]byte) []byte) []byte {
	batch = edit(slices.Clone(batch))
	binary.BigEndian.PutUint32(batch[8:], uint32(len(batch)-12))
	binary.BigEndian.PutUint32(batch[17:], crc32.Checksum(batch[21:], crc32.MakeTable(crc32.Castagnoli)))
	return batch
}

func TestGapsAndEmptyBatches(t *testing.T) {
	b := newBrokerRig(t, "v2-zstd")
	want, count := b.committed(), 0
	b.removeAll("*index")
	b.editAll("*.log", func(data []byte) (kept []byte) {
		for batch, ok := record.Split(data); ok; batch, ok = record.Split(data) {
			data, count = data[len(batch):], count+1
			if count%3 == 0 {
				kept = append(kept, batch...)
				continue
			}
			want = slices.DeleteFunc(want, func(r record.Record) bool { return r.Offset >= batch.FirstOffset() && r.Offset <= batch.LastOffset() })
			if count%3 == 2 {
				kept = append(kept, rewritten(batch, func(b []byte) []byte { b[22] = 0; return append(b[:57], 0, 0, 0, 0) })...)
			}
		}
		return kept
	})
	for _, opts := range []Options{{ReadOnly: true}, {Adopt: true}, {}} {
		b.reopen(opts)
		b.wantRecords(want, sized[int64](3, 97))
		wantEqual(t, "reports and damage", b.takeReports()+b.problems(), "")
	}
}

func TestTransactionWithNoMarkerHidesNothingIfTheProducerStateHasItClosed(t *testing.T) {
	b := newBrokerRig(t, "transactional")
	noProducers := []byte{0, 0, 0, 0}
	header := binary.BigEndian.AppendUint32([]byte{0, 1}, crc32.Checksum(noProducers, crc32.MakeTable(crc32.Castagnoli)))
	b.create(b.partition+"/"+datadir.SegmentName(210)+datadir.ProducerStateSuffix, string(header)+string(noProducers))
	b.create(b.partition+"/"+datadir.SegmentName(210)+datadir.LogSuffix, "")
	b.reopen(Options{ReadOnly: true})
	b.wantRecords(append(b.committed(), (&model{log: b.uncommitted()}).between(206, 210)...), 41)
}

func TestProducerStateOfLostRecordsIsNotBelieved(t *testing.T) {
	b := newBrokerRig(t, "transactional")
	b.editFile(b.last("*.log"), func([]byte) []byte { return nil })
	b.reopen(Options{Adopt: true})
	for b.p.End() < 210 {
		b.appendOne()
	}
	must(t, b.p.Roll())
	b.reopen(Options{})
	wantEqual(t, "the end", b.p.End(), 210)
}

func TestNewPartitionIgnoresTheBrokersCheckpoint(t *testing.T) {
	b := newBrokerRig(t, "v2-none")
	b.create(datadir.StartCheckpoint, "0\n2\nevents 1 50\nevents 2 50\n")
	for i, opts := range []Options{{Adopt: true}, {}} {
		b.reopen(opts)
		p, err := b.topic.CreatePartition(i + 1)
		must(t, err)
		wantEqual(t, "the end", p.End(), 0)
	}
}

// largeBrokerRig has sealed segments of 4 MB, with only Kafka's files. Each
// record's timestamp is its offset after testEpoch.
func largeBrokerRig(t *testing.T) brokerRig {
	r := newRig(t, config{"segment.bytes": "4000000"})
	for i := range int64(900) {
		_, err := r.p.Append(record.Record{Timestamp: testEpoch.UnixMilli() + i, Value: make([]byte, 10_000)})
		must(t, err)
	}
	r.stop()
	b := brokerRig{rig: r, partition: "events-0"}
	for _, pattern := range []string{"*" + datadir.SummarySuffix, "*" + datadir.PositionSuffix, datadir.StateFile} {
		b.removeAll(pattern)
	}
	header := binary.BigEndian.AppendUint32([]byte{0, 1}, crc32.Checksum(make([]byte, 4), crc32.MakeTable(crc32.Castagnoli)))
	b.create("events-0/"+datadir.SegmentName(slices.Max(r.bases()))+datadir.ProducerStateSuffix, string(header)+"\x00\x00\x00\x00")
	return b
}

func TestTimeLookupPassesOverABrokersSegments(t *testing.T) {
	b := largeBrokerRig(t)
	wantOffset := func(offset int64) {
		got, err := b.p.OffsetAt(t.Context(), testEpoch.UnixMilli()+offset)
		must(t, err)
		wantEqual(t, "the offset", got, offset)
	}
	b.reopen(Options{ReadOnly: true})
	before := b.disk.logs().bytesRead
	wantOffset(890)
	if read := b.disk.logs().bytesRead - before; read > 500_000 {
		t.Fatalf("passing over two segments read %d bytes", read)
	}
	wantOffset(300)

	b.editAll("*"+datadir.TimesSuffix, func(data []byte) []byte { return data[:24] })
	b.reopen(Options{ReadOnly: true})
	wantOffset(700)
	wantOffset(300)
}

// slowFS makes time pass with every read.
type slowFS struct {
	vfs.OS
	pass func()
}

type slowFile struct {
	vfs.File
	pass func()
}

func (s slowFS) OpenFile(path string, flag int) (vfs.File, error) {
	f, err := s.OS.OpenFile(path, flag)
	return slowFile{f, s.pass}, err
}

func (f slowFile) ReadAt(p []byte, position int64) (int, error) {
	f.pass()
	return f.File.ReadAt(p, position)
}

func TestLongReadsLogTheirProgress(t *testing.T) {
	b := largeBrokerRig(t)
	for delay, want := range map[time.Duration]bool{0: false, 100 * time.Millisecond: true, time.Second: true} {
		var log bytes.Buffer
		b.reopen(Options{ReadOnly: true, Logger: slog.New(slog.NewTextHandler(&log, nil)), FS: slowFS{pass: func() { b.clock.Advance(delay) }}})
		_, err := b.text(0, record.NoEnd)
		must(t, err)
		for _, what := range []string{"indexing", "measuring text"} {
			wantEqual(t, what+" is logged when reads take "+delay.String(), strings.Contains(log.String(), what), want)
		}
	}
}
