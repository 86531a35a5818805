package engine_test

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"topicfs/engine"
	. "topicfs/engine/enginetest"
	"topicfs/internal/data/datadir"
	"topicfs/internal/data/record"
)

func TestAdopt(t *testing.T) {
	t.Parallel()
	EachGoldenCase(t, func(t *testing.T, b BrokerRig) {
		before := b.Contents()
		_, err := engine.Open(b.Dir, engine.Options{})
		WantError(t, err, syscall.EINVAL)
		WantEqual(t, "a refused directory is untouched", maps.Equal(b.Contents(), before), true)

		b.Reopen(engine.Options{Adopt: true})
		WantEqual(t, "the end, with no transaction open", b.Partition.End(), b.Partition.LogEnd())
		ours := b.AppendOne()
		b.Kill()
		for _, opts := range []engine.Options{{}, {ReadUncommitted: true}, {ReadOnly: true}, {}, {Adopt: true}} {
			want := b.Committed()
			if opts.ReadUncommitted {
				want = b.Uncommitted()
			}
			b.Reopen(opts)
			WantEqual(t, "retention.ms", b.Topic.Config()["retention.ms"], "-1")
			b.WantRecords(append(b.WithLaterCommits(want), ours), 101)
		}
		b.Stop()
		WantEqual(t, "reports", b.TakeReports(), "")
		WantEqual(t, "damage", b.Problems(), "")
	})
}

// The broker's work is staged by swapping its files in under the state of a store that held other records.
func TestDirectoryThatABrokerHasUsedSinceMustBeAdoptedAgain(t *testing.T) {
	t.Parallel()
	EachGoldenCase(t, func(t *testing.T, b BrokerRig) {
		theirs := b.Contents()
		b.RemoveAll("*")
		b.Create(datadir.StartCheckpoint, "")
		b.Reopen(engine.Options{Adopt: true})
		b.AppendOne()
		Must(t, b.Topic.Configure(map[string]string{"retention.ms": "7777777777777"}))
		Must(t, b.Partition.SetCursor("kept", 1))
		b.Stop()
		b.RemoveAll("*.log")
		b.Create(datadir.StartCheckpoint, "")
		for path, content := range theirs {
			if info, err := os.Stat(path); err != nil || !info.IsDir() {
				Must(t, os.WriteFile(path, []byte(content), 0o600))
			}
		}
		if _, err := os.Stat(filepath.Join(b.Dir, datadir.RecoveryCheckpoint)); err != nil {
			b.Create(datadir.RecoveryCheckpoint, "") // a broker makes it as it starts
		}

		before := b.Contents()
		_, err := engine.Open(b.Dir, engine.Options{})
		WantError(t, err, datadir.ErrBrokerDir)
		b.Reopen(engine.Options{ReadOnly: true})
		b.WantRecords(b.Committed(), 101)
		WantEqual(t, "it is untouched until then", maps.Equal(b.Contents(), before), true)

		for _, opts := range []engine.Options{{Adopt: true}, {}} {
			b.Reopen(opts)
			b.WantRecords(b.WithLaterCommits(b.Committed()), 101)
			WantEqual(t, "retention.ms", b.Topic.Config()["retention.ms"], "7777777777777")
			b.WantCursor("kept", 1)
		}
		b.Stop()
		WantEqual(t, "damage", b.Problems(), "")
	})
}

func TestAdoptionLeavesTheBrokersMetadataAlone(t *testing.T) {
	t.Parallel()
	b := NewBrokerRig(t, "unclean")
	const metadata = "__cluster_metadata"
	b.Create(datadir.BrokerIdentityFile, "version=1\n")
	dir := filepath.Join(b.Dir, metadata+"-0")
	Must(t, os.CopyFS(dir, os.DirFS(filepath.Join(b.Dir, b.PartitionName))))
	its := func() map[string]string {
		files := b.Contents()
		maps.DeleteFunc(files, func(path, _ string) bool { return !strings.Contains(path, metadata) })
		return files
	}
	before := its()
	for _, opts := range []engine.Options{{Adopt: true}, {}} {
		b.Reopen(opts)
		_, err := b.Store.Topic(metadata)
		WantError(t, err, engine.ErrNoTopic)
		_, err = b.Store.CreateTopic(metadata)
		WantError(t, err, syscall.EINVAL)
	}
	b.Stop()
	WantEqual(t, "its files are untouched", len(before) > 0 && maps.Equal(its(), before), true)
}

func TestBrokersOtherDirectories(t *testing.T) {
	t.Parallel()
	b := NewBrokerRig(t, "v2-none")
	for _, dir := range []string{"lost+found", "old-0.3f2a-delete", "events-0.3f2a-future", "lone-1.3f2a-stray"} {
		b.Create(dir+"/"+datadir.SegmentName(0)+datadir.LogSuffix, "junk")
	}
	leaderChange := Rewritten(record.NewMarker(record.Producer{ID: -1, Epoch: -1}, false, 1), func(b []byte) []byte {
		b[22], b[69] = 0x20, 2 // a control batch outside any transaction, of another type
		return b
	})
	b.Create("__cluster_metadata-0/"+datadir.SegmentName(0)+datadir.LogSuffix, string(leaderChange))
	b.Create("__cluster_metadata-0/"+datadir.SegmentName(0)+"-0000000000.checkpoint", "junk")
	Must(t, os.Mkdir(b.Dir+"/empty-4", 0o777))
	for _, opts := range []engine.Options{{ReadOnly: true}, {Adopt: true}, {}} {
		b.Reopen(opts)
		ends := map[string]int64{}
		for _, topic := range b.Store.Topics() {
			for _, number := range topic.Partitions() {
				p, err := topic.Partition(t.Context(), number)
				Must(t, err)
				ends[p.Name()] = p.End()
				if topic != b.Topic {
					other := &Rig{T: t, Partition: p}
					other.WantRecords(nil, 1)
					at, err := p.OffsetAt(t.Context(), 0)
					Must(t, err)
					WantEqual(t, "the offset at time 0", at, p.End())
				}
			}
		}
		if want := (map[string]int64{"events/0": 200, "empty/4": 0, "__cluster_metadata/0": 1}); !maps.Equal(ends, want) {
			t.Fatalf("got the ends %v, want %v", ends, want)
		}
		WantEqual(t, "reports and damage", b.TakeReports()+b.Problems(), "")
	}
}

func TestAdoptionTurnsTheGroupsOffsetsIntoCursors(t *testing.T) {
	r := NewRig(t, nil)
	r.Fill(5)
	Must(t, r.Partition.SetCursor("newer", 1))
	Must(t, r.Partition.SetCursor("older", 1))
	commits := r.AddPartition(r.AddTopic("__consumer_offsets", nil), 7)
	commit := func(group string, value *kmsg.OffsetCommitValue) {
		key := kmsg.OffsetCommitKey{Version: 1, Group: group, Topic: "events"}
		logged := record.Record{Key: key.AppendTo(nil)}
		if value != nil {
			logged.Value = value.AppendTo(nil)
		}
		Must(t, ErrorOf(commits.Append(logged)))
	}
	now := Epoch.UnixMilli()
	commit("my app", &kmsg.OffsetCommitValue{Version: 1, Offset: 2})
	commit("my app", &kmsg.OffsetCommitValue{Version: 4, Offset: 3, LeaderEpoch: 2, Metadata: "note"})
	commit("deleted", &kmsg.OffsetCommitValue{Version: 3, Offset: 4})
	commit("deleted", nil)
	commit("ahead", &kmsg.OffsetCommitValue{Offset: 9})
	commit("newer", &kmsg.OffsetCommitValue{Offset: 4, CommitTimestamp: now - 1})
	commit("older", &kmsg.OffsetCommitValue{Offset: 4, CommitTimestamp: now + 1})
	Must(t, ErrorOf(commits.Append(record.Record{Key: []byte("\x00\x02\x00\x01g"), Value: []byte("members")})))
	r.Stop()
	Must(t, os.WriteFile(filepath.Join(r.Dir, datadir.RecoveryCheckpoint), nil, 0o600))

	r.StartWith(engine.Options{Adopt: true})
	var got []string
	for _, name := range r.Partition.Cursors() {
		c, err := r.Partition.Cursor(name)
		Must(t, err)
		got = append(got, fmt.Sprintf("%s %d %d %d %s", name, c.Offset, c.Committed(), c.Epoch, c.Note))
	}
	WantSlice(t, "the cursors", got, []string{"ahead 5 9 0 ", "my%20app 3 3 2 note", "newer 1 1 0 ", "older 4 4 0 "})
}
