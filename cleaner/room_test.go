package cleaner

import (
	"errors"
	"fmt"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"time"

	"topicfs/engine"
	"topicfs/engine/partition"
	"topicfs/engine/view"
	"topicfs/internal/data/record"
)

func (r *rig) wantWithinQuota() {
	r.t.Helper()
	if used, limit := r.store.DiskUse(); used > limit {
		r.t.Fatalf("the directory has %d bytes, and its limit is %d", used, limit)
	}
}

func (r *rig) isOverQuota() bool {
	used, limit := r.store.DiskUse()
	return used > limit
}

func manyKeys(from, count int, value string) (records []record.Record) {
	for i := range count {
		records = append(records, record.Record{Key: fmt.Appendf(nil, "%d", from+i), Value: []byte(value)})
	}
	return records
}

func TestCompactedPartitionsWithLittleThatIsLiveNeverFillTheQuota(t *testing.T) {
	r := newRig(t).start(engine.Options{MaxBytes: 8 << 20}, 0)
	partitions := r.createWith(64, "cleanup.policy=compact")
	other := r.create("u", "")
	_, err := other.Append(manyKeys(0, 1000, strings.Repeat("x", 1000))...)
	must(t, err)
	for range 30 {
		for _, p := range partitions {
			for range 4 {
				_, err := p.Append(manyKeys(0, 4, strings.Repeat("x", 1000))...)
				must(t, err)
			}
		}
		r.wantWithinQuota()
	}
	wantEqual(t, "the start of a topic that allows deletion", other.Start(), 0)
}

func TestAMountOverItsQuotaCompactsBeforeItCuts(t *testing.T) {
	r := started(t)
	table, other := r.create("t", "cleanup.policy=compact"), r.create("u", "")
	for range 30 {
		_, err := table.Append(manyKeys(0, 100, strings.Repeat("x", 1000))...)
		must(t, err)
	}
	r.write(other, "a=1 | b=1")
	_, err := other.Append(manyKeys(0, 900, strings.Repeat("x", 1000))...)
	must(t, err)
	r.stop()

	r.start(engine.Options{MaxBytes: 4 << 20}, 0)
	for began := time.Now(); r.isOverQuota(); runtime.Gosched() {
		if time.Since(began) > time.Minute {
			t.Fatal("the mount makes no room")
		}
	}
	other, err = r.store.Topics()[1].Partition(t.Context(), 0)
	must(t, err)
	wantEqual(t, "the start of a topic that allows deletion", other.Start(), 0)
}

func TestCompactionUnderAReaderStaysWithinTheQuota(t *testing.T) {
	r := newRig(t).start(engine.Options{MaxBytes: 4 << 20}, 0)
	p := r.create("t", "cleanup.policy=compact")
	for round := range 30 {
		_, err := p.Append(manyKeys(round*70, 100, strings.Repeat("x", 1000))...)
		must(t, err)
	}
	reader, err := view.NewRecordReader(p, record.Offsets(0, record.NoEnd))
	must(t, err)
	defer reader.Close()
	r.clean(p)
	r.wantWithinQuota()
}

func TestTombstonesFreeATopicThatHasFilledTheQuota(t *testing.T) {
	r := newRig(t).start(engine.Options{MaxBytes: 4 << 20}, 0)
	p := r.create("t", "cleanup.policy=compact")
	value := strings.Repeat("x", 1000)
	for keys := 0; ; keys += 10 {
		if _, err := p.Append(manyKeys(keys, 10, value)...); errors.Is(err, syscall.ENOSPC) {
			break
		} else {
			must(t, err)
		}
	}
	tombstones := manyKeys(0, 2000, "")
	for i := range tombstones {
		tombstones[i].Value = nil
	}
	_, err := p.Append(tombstones...)
	must(t, err)
	must(t, p.Roll())
	_, err = p.Append(manyKeys(0, 100, value)...)
	must(t, err)
	r.wantWithinQuota()
}

func TestReadsCostNoRecordUnderAQuota(t *testing.T) {
	// starts returns the start of a topic that allows deletion after each of some writes.
	starts := func(reads bool) (starts []int64) {
		r := newRig(t).start(engine.Options{MaxBytes: 8 << 20}, 0)
		table, other := r.create("t", "retention.ms=-1"), r.create("u", "")
		for from := 0; from < 100_000; from += 1000 {
			_, err := table.Append(manyKeys(from, 1000, "")...)
			must(t, err)
		}
		for round := range 100 {
			_, err := other.Append(manyKeys(0, 100, strings.Repeat("x", 1000))...)
			must(t, err)
			must(t, r.store.Sync())
			if reads && round%25 == 0 {
				must(t, r.store.Keys().Latest(t.Context(), r.partitions(), []byte("7"), func(*partition.Partition, *record.Record) error { return nil }))
				_, err := view.New(t.Context(), other, "jsonl", record.Offsets(other.Start(), record.NoEnd))
				must(t, err)
			}
			r.wantWithinQuota()
			starts = append(starts, other.Start())
		}
		return starts
	}
	without := starts(false)
	wantEqual(t, "the quota has cut some", without[len(without)-1] > 0, true)
	wantEqual(t, "starts", starts(true), without)
}

func TestCompactionBelowItsRatioComesBeforeDeletion(t *testing.T) {
	r := newRig(t).start(engine.Options{MaxBytes: 8 << 20}, 0)
	table, other := r.create("t", "cleanup.policy=compact"), r.create("u", "")
	value := strings.Repeat("x", 1000)
	for from := 0; from < 3000; from += 100 {
		_, err := table.Append(manyKeys(from, 100, value)...)
		must(t, err)
		_, err = other.Append(manyKeys(from, 75, value)...)
		must(t, err)
	}
	must(t, table.Roll())
	r.clean(table)
	for range 500 {
		_, err := table.Append(manyKeys(0, 10, value)...)
		must(t, err)
	}
	wantEqual(t, "the start of a topic that allows deletion", other.Start(), 0)
}
