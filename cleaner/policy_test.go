package cleaner

import (
	"math"
	"math/rand/v2"
	"strconv"
	"strings"
	"testing"

	"topicfs/engine/partition"
	"topicfs/internal/data/record"
	"topicfs/internal/syntax/settings"
)

// stamped makes a segment of 10 offsets and 100 bytes for each time, as it looks at the time 1000.
func stamped(times ...int64) (segments []partition.SegmentInfo) {
	for i, at := range times {
		base := int64(10 * i)
		segments = append(segments, partition.SegmentInfo{Base: base, End: base + 10, Bytes: 100, FirstAgeMs: 1000 - at, AgeMs: 1000 - at})
	}
	return segments
}

func second(change func(*partition.SegmentInfo)) []partition.SegmentInfo {
	segments := stamped(0, 0, 0, 0)
	change(&segments[1])
	return segments
}

func parse(assignments string) config {
	c := config{}
	for assignment := range strings.FieldsSeq(assignments) {
		key, value, _ := strings.Cut(assignment, "=")
		c[key] = value
	}
	return c
}

func resolve(assignments string) settings.Settings { return settings.Resolve(nil, parse(assignments)) }

func TestPlanRetention(t *testing.T) {
	for _, c := range []struct {
		name, settings string
		segments       []partition.SegmentInfo
		want           int64
	}{
		{"no limits", "retention.ms=-1", stamped(0, 0), 0},
		{"just young enough", "retention.ms=100", stamped(899, 900, 1000), 10},
		{"a young one shields later ones", "retention.ms=100", stamped(0, 950, 0, 1000), 10},
		{"the active one too", "retention.ms=100", stamped(0, 0), 20},
		{"from the future", "retention.ms=0", stamped(2000, 0), 0},
		{"exactly the size stays", "retention.bytes=200", stamped(0, 0, 0), 10},
		{"never below the size", "retention.bytes=201", stamped(0, 0, 0), 0},
		{"size, then age", "retention.bytes=300 retention.ms=100", stamped(1000, 0, 1000, 1000), 20},
		{"compact only", "cleanup.policy=compact retention.ms=1", stamped(0, 0), 0},
		{"both policies", "cleanup.policy=compact,delete retention.ms=1", stamped(0, 1000), 10},
		{"an open transaction", "retention.ms=1", second(func(s *partition.SegmentInfo) { s.Unstable = true }), 10},
		{"an empty one shields none", "retention.ms=1", second(func(s *partition.SegmentInfo) { s.Bytes, s.AgeMs = 0, 0 }), 40},
	} {
		due := planRetention(c.segments, resolve(c.settings))
		wantEqual(t, c.name, max(due.bySize, due.byAge), c.want)
	}
}

func TestPlanCompaction(t *testing.T) {
	for _, c := range []struct {
		name, settings string
		segments       []partition.SegmentInfo
		dirtyFrom      int64
		cleanable      int
		due            bool
	}{
		{"only the active one", "", stamped(0), 0, 0, false},
		{"at the ratio", "", stamped(0, 0, 0), 10, 2, true},
		{"below the ratio", "", stamped(0, 0, 0, 0), 20, 3, false},
		{"nothing dirty", "min.cleanable.dirty.ratio=0", stamped(0, 0), 10, 1, false},
		{"the least lag", "min.compaction.lag.ms=100", stamped(900, 901, 0, 0), 0, 1, true},
		{"clean ones have no lag", "min.compaction.lag.ms=100", stamped(1000, 0, 0), 10, 2, true},
		{"from the future", "", stamped(2000, 0), 0, 1, true},
		{"past the most lag", "max.compaction.lag.ms=100", stamped(0, 0, 899, 0), 20, 3, true},
		{"at the most lag", "max.compaction.lag.ms=100", stamped(0, 0, 900, 0), 20, 3, false},
		{"at a horizon", "", second(func(s *partition.SegmentInfo) { s.HasExpiredTombstones = true }), 30, 3, true},
		{"before a horizon", "", stamped(0, 0, 0, 0), 30, 3, false},
		{"an open transaction", "", second(func(s *partition.SegmentInfo) { s.Unstable = true }), 0, 1, true},
	} {
		p := planCompaction(c.segments, c.dirtyFrom, resolve(c.settings))
		wantEqual(t, c.name, []any{len(p.cleanable), p.due}, []any{c.cleanable, c.due})
	}
}

func TestGroup(t *testing.T) {
	const far = math.MaxInt32 + 1
	four := stamped(0, 0, 0, 0)
	for _, c := range []struct {
		name              string
		segments          []partition.SegmentInfo
		until, bytes, idx int64
		want              [][2]int64
	}{
		{"all fit", four, 40, 400, 1200, [][2]int64{{0, 40}}},
		{"by size", four, 40, 399, 1200, [][2]int64{{0, 30}, {30, 40}}},
		{"each too large", four[:2], 40, 50, 1200, [][2]int64{{0, 10}, {10, 20}}},
		{"by index size", four, 40, 400, 24, [][2]int64{{0, 20}, {20, 40}}},
		{"until a boundary", four, 20, 400, 1200, [][2]int64{{0, 20}}},
		{"until inside one", four, 21, 400, 1200, [][2]int64{{0, 30}}},
		{"none", four, 0, 400, 1200, nil},
		{"by offsets", []partition.SegmentInfo{{End: 1}, {Base: 1, End: far}, {Base: far, End: far + 1}}, far + 1, 400, 1200, [][2]int64{{0, far}, {far, far + 1}}},
	} {
		set := settings.Settings{SegmentBytes: c.bytes, SegmentIndexBytes: c.idx, IndexIntervalBytes: 100}
		wantEqual(t, c.name, group(c.segments, c.until, set), c.want)
	}
}

func TestKeyMapAgreesWithAPlainMap(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for _, budget := range []int{1, 64, 1000, 1 << 20} {
		for _, keys := range []int{1, 40, 5000} {
			records := make([]record.Record, 2000)
			for i := range records {
				records[i] = record.Record{Offset: 1<<40 + 3*int64(i), Key: strconv.AppendInt(nil, int64(random.IntN(keys)), 10)}
			}
			m, err := newKeyMap(3*1500, budget)
			must(t, err)
			wantEqual(t, "within the budget", len(m.memory) <= max(budget, 64), true)
			last, until := map[string]int64{}, 500
			for ; until < len(records) && m.add(&records[until]); until++ {
				last[string(records[until].Key)] = records[until].Offset
			}
			m.insertWaiting()
			wantEqual(t, "it took some, and all if it had room", []bool{until > 500, until == len(records)}, []bool{true, budget == 1<<20})
			for _, r := range records[:until] {
				wantEqual(t, "is last", m.isLast(&r), last[string(r.Key)] <= r.Offset)
			}
			m.close()
		}
	}
}

func TestEachKeyMapHasItsOwnSecret(t *testing.T) {
	hashes := map[slot]bool{}
	for range 3 {
		m, err := newKeyMap(1, 100)
		must(t, err)
		hashes[m.hash([]byte("key"))] = true
		m.close()
	}
	wantEqual(t, "hashes of one key", len(hashes), 3)
}
