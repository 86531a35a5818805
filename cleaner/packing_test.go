package cleaner

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"topicfs/engine"
	"topicfs/engine/partition"
)

// lineSize is the size of each line that logLines writes. As a batch of its own it takes 68 bytes more.
const lineSize = 50

func (r *rig) logLines(p *partition.Partition, count int) {
	r.t.Helper()
	for range count {
		_, _, err := p.AppendLines(fmt.Appendf(nil, "%0*d\n", lineSize-1, p.End()))
		must(r.t, err)
	}
}

func TestAQuietLoggerIsPackedWithoutAFloodOfSegments(t *testing.T) {
	r := started(t)
	p := r.create("t", "")
	const checks, linesPerCheck = 100, 1000
	for range checks {
		r.logLines(p, linesPerCheck)
		r.time.Advance(time.Second)
		if loose := p.Set().Active().Limit().Position; loose > 2<<20 {
			t.Fatalf("%d bytes are not packed", loose)
		}
	}
	segments := p.Set().All()
	wantEqual(t, "there is about one segment for each MiB", len(segments) > 5 && len(segments) < 13, true)
	wantEqual(t, "packings", p.Set().Packings(), int64(len(segments)-1))
	wantEqual(t, "reports", r.reports, nil)
}

func TestBulkWritesAreNeitherRolledNorRewritten(t *testing.T) {
	r := started(t)
	p := r.create("t", "")
	for range 2 {
		must(t, p.Roll())
		_, _, err := p.AppendLines([]byte(strings.Repeat("a line of a large file\n", 100_000)))
		must(t, err)
		r.clean(p)
	}
	wantEqual(t, "segments", len(p.Set().All()), 2)
	wantEqual(t, "packings", p.Set().Packings(), 0)
}

func TestCleanPacksSoonerThanACheck(t *testing.T) {
	r := started(t)
	p := r.create("t", "")
	r.logLines(p, 100)
	r.clean(p)
	wantEqual(t, "segments while there is little to gain", len(p.Set().All()), 1)
	r.logLines(p, 900)
	r.time.Advance(time.Second)
	wantEqual(t, "segments after a check", len(p.Set().All()), 1)
	r.clean(p)
	wantEqual(t, "the size is near that of the lines", p.Meters().DiskBytes < 1000*lineSize*12/10, true)
}

func TestACompactedTopicIsNotRolledForPacking(t *testing.T) {
	r := started(t)
	p := r.create("t", "cleanup.policy=compact")
	r.write(p, strings.Repeat("k=v ", 2000))
	r.clean(p)
	wantEqual(t, "segments", len(p.Set().All()), 1)
}

func TestPackingComesBeforeDeletionUnderAQuota(t *testing.T) {
	const limit = 4 << 20
	for settings, topics := range map[string]int{"": 1, "segment.bytes=1GiB": 4} {
		r := newRig(t).start(engine.Options{MaxBytes: limit}, 0)
		var partitions []*partition.Partition
		for i := range topics {
			partitions = append(partitions, r.create(fmt.Sprint("t", i), settings))
		}
		// Unpacked, these lines would take more than the limit.
		for range 40_000 / topics / 50 {
			for _, p := range partitions {
				r.logLines(p, 50)
			}
			r.wantWithinQuota()
		}
		for _, p := range partitions {
			wantEqual(t, "the start", p.Start(), 0)
		}
		r.logLines(partitions[0], 30_000)
		wantEqual(t, "once all is packed, records are deleted", partitions[0].Start() > 0, true)
		r.wantWithinQuota()
	}
}
