package cleaner

import (
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"topicfs/engine"
	"topicfs/engine/keys"
	"topicfs/engine/partition"
	"topicfs/internal/data/record"
	"topicfs/internal/kafka/wiretest"
)

func (r *rig) createWith(partitions int, settings string) []*partition.Partition {
	r.t.Helper()
	r.create("t", settings)
	for number := 1; number < partitions; number++ {
		_, err := r.store.Topics()[0].CreatePartition(number)
		must(r.t, err)
	}
	return r.partitions()
}

func (r *rig) partitions() (all []*partition.Partition) {
	r.t.Helper()
	topic := r.store.Topics()[0]
	for _, number := range topic.Partitions() {
		p, err := topic.Partition(r.t.Context(), number)
		must(r.t, err)
		all = append(all, p)
	}
	return all
}

func (r *rig) cleanAll() {
	r.t.Helper()
	for _, p := range r.partitions() {
		must(r.t, p.Roll())
		r.clean(p)
	}
}

// wantTable checks the table, and each of the keys a to c alone. want is in order of key.
func (r *rig) wantTable(want string) {
	r.t.Helper()
	var found []string
	for _, key := range []string{"a", "b", "c"} {
		err := r.store.Keys().Latest(r.t.Context(), r.partitions(), []byte(key), func(_ *partition.Partition, rec *record.Record) error {
			found = append(found, fmt.Sprintf("%s=%s", rec.Key, rec.Value))
			return nil
		})
		if !errors.Is(err, keys.ErrNoKey) {
			must(r.t, err)
		}
	}
	wantEqual(r.t, "the keys", strings.Join(found, " "), want)

	_, reader, err := r.store.Topics()[0].OpenTable(r.t.Context(), "kv", r.partitions())
	must(r.t, err)
	defer reader.Close()
	text := make([]byte, 1000)
	n, err := reader.ReadAt(r.t.Context(), text, 0)
	wantEqual(r.t, "the table's end", err, io.EOF)
	lines := strings.Fields(strings.ReplaceAll(string(text[:n]), "\t", "="))
	wantEqual(r.t, "the table", strings.Join(slices.Sorted(slices.Values(lines)), " "), want)
}

// wantTableEverywhere checks the table now, after a restart, and in a snapshot, where the rig then stays.
func (r *rig) wantTableEverywhere(opts engine.Options, want string) {
	r.t.Helper()
	r.wantTable(want)
	snapshot := filepath.Join(r.t.TempDir(), "snapshot")
	must(r.t, r.store.Snapshot(r.t.Context(), snapshot))
	for _, dir := range []string{r.dir, snapshot} {
		r.stop()
		r.dir = dir
		r.start(opts, 0).wantTable(want)
	}
}

func TestCompactionKeepsRecordsWithNoKey(t *testing.T) {
	r := started(t)
	p := r.create("t", "delete.retention.ms=0")
	_, err := p.Append(record.Record{Value: []byte("line")}, record.Record{})
	must(t, err)
	r.write(p, "a=1 a=2 |")
	r.first("cleanup.policy=compact")
	for range 2 {
		r.clean(p)
		r.want(p, "=line  a=2")
	}
}

func TestATombstoneStaysWhileItHidesAValueInAnotherPartition(t *testing.T) {
	r := started(t)
	p := r.createWith(3, "cleanup.policy=compact delete.retention.ms=1h")
	r.write(p[2], "a=1 b=1")
	r.write(p[0], "c=1")
	r.time.Advance(time.Millisecond)
	r.write(p[0], "a c")
	for range 2 {
		r.cleanAll()
		r.time.Advance(time.Hour)
	}
	r.want(p[0], "a")
	rewrites := r.disk.rewrites.Load()
	r.time.Advance(time.Hour)
	wantEqual(t, "passes in an hour", r.disk.rewrites.Load()-rewrites, 1)
	r.wantTableEverywhere(engine.Options{}, "b=1")

	// Once the value has gone, so does the tombstone.
	p = r.partitions()
	r.write(p[2], "a")
	for range 3 {
		r.cleanAll()
		r.time.Advance(time.Hour)
	}
	r.want(p[0], "")
	r.want(p[2], "b=1")
}

func TestRetentionTakesATombstoneOnlyAfterTheValueThatItHides(t *testing.T) {
	r := started(t)
	p := r.createWith(2, "")
	r.write(p[1], "a=1")
	r.write(p[0], "c=1")
	r.time.Advance(time.Second)
	r.write(p[0], "a")
	r.pass(3 * day)
	r.write(r.partitions()[1], "b=1")

	r.want(r.pass(5*day), "a")
	r.wantTable("b=1")
	r.pass(3 * day)
	r.cleanAll()
	r.cleanAll()
	r.want(r.partitions()[0], "")
	r.wantTable("")
}

func TestTombstonesThatHideEachOthersValuesExpireInTheEnd(t *testing.T) {
	r := started(t)
	p := r.createWith(2, "")
	r.write(p[0], "a")
	r.write(p[1], "b")
	r.writeDated(p[0], "b", r.time.Now().Add(-day))
	r.writeDated(p[1], "a", r.time.Now().Add(-day))
	r.want(r.pass(21*day), "a b=v")
	r.want(r.pass(time.Second), "")
}

func TestATombstoneThatIsGoneHidesNothing(t *testing.T) {
	for _, reads := range []string{"Latest", "a table"} {
		r := started(t)
		p := r.createWith(2, "cleanup.policy=compact delete.retention.ms=0")
		r.write(p[0], "a b=1")
		r.wantTable("b=1")
		r.write(p[0], "b")
		for range 2 {
			must(t, p[0].Roll())
			r.clean(p[0])
		}
		r.want(p[0], "")
		r.writeDated(p[1], "a", r.time.Now().Add(-day))
		r.writeDated(p[1], "b", r.time.Now().Add(-day))
		if reads == "a table" {
			table, reader, err := r.store.Topics()[0].OpenTable(t.Context(), "kv", p)
			must(t, err)
			size, err := table.Size(t.Context())
			must(t, err)
			reader.Close()
			wantEqual(t, "the table's size", size, int64(len("a\tv\nb\tv\n")))
		}
		r.wantTableEverywhere(engine.Options{}, "a=v b=v")
	}
}

func TestAnAbortedRecordThatIsGoneLosesToNothing(t *testing.T) {
	for _, reads := range []string{"Latest", "a table"} {
		uncommitted := engine.Options{ReadUncommitted: true}
		r := newRig(t).start(uncommitted, 0)
		p := r.createWith(2, "cleanup.policy=compact")
		r.writeDated(p[1], "a", r.time.Now().Add(-day))
		r.write(p[0], "a")
		backdated := record.Record{Key: []byte("a"), Value: []byte("aborted"), Timestamp: r.time.Now().Add(-2 * day).UnixMilli()}
		_, _, err := p[0].AppendReplica(wiretest.Batch{Offset: 1, Records: []record.Record{backdated}, Transactional: true}.Encode())
		must(t, err)
		must(t, p[0].AbortTransactions())
		r.wantTable("a=v")

		r.cleanAll()
		if reads == "a table" {
			table, reader, err := r.store.Topics()[0].OpenTable(t.Context(), "kv", p)
			must(t, err)
			size, err := table.Size(t.Context())
			must(t, err)
			reader.Close()
			wantEqual(t, "the table's size", size, 0)
		}
		r.wantTableEverywhere(uncommitted, "")
	}
}
