package engine_test

import (
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"topicfs/engine"
	. "topicfs/engine/enginetest"
	"topicfs/internal/data/datadir"
	"topicfs/internal/data/record"
)

// TestModel does random things to a partition and to a plain slice, and compares
// every way of reading them. To search further:
//
//	go test ./engine -run Model -rapid.seed=7 -rapid.checks=5000
func TestModel(t *testing.T) {
	setUpModel(t)
	t.Parallel()
	root := t.TempDir()
	rapid.Check(t, func(t *rapid.T) {
		dir, err := os.MkdirTemp(root, "")
		Must(t, err)
		t.Cleanup(func() { _ = os.RemoveAll(dir) })
		settings := Config{"retention.ms": "-1", "file.delete.delay.ms": "20s", "delete.retention.ms": "1s"}
		for _, key := range slices.Sorted(maps.Keys(modelSettings)) {
			settings[key] = rapid.SampledFrom(modelSettings[key]).Draw(t, key)
		}
		m := &model{Rig: NewRigIn(t, dir, engine.Options{}, settings), horizons: map[int64]int64{}}
		t.Repeat(map[string]func(*rapid.T){
			"append":         m.appendRecords,
			"append singly":  m.appendSingly,
			"append lines":   m.appendLines,
			"append batches": m.appendBatches,
			"roll":           func(t *rapid.T) { Must(t, m.Partition.Roll()) },
			"sync":           func(t *rapid.T) { Must(t, m.Partition.Sync()) },
			"configure":      m.configure,
			"pass time":      m.passTime,
			"restart":        m.restart,
			"delete":         m.deleteBefore,
			"compact":        m.compact,
			"pack":           m.pack,
			"open":           m.openProbes,
			"":               m.check,
		})
		m.checkEverything(t)
	})
}

// modelSettings has the values that each setting is tried with. "" is the default.
var modelSettings = map[string][]string{
	"segment.bytes":        {"1024", "5000", "65536", ""},
	"segment.ms":           {"", "20000"},
	"segment.index.bytes":  {"", "24", "120"},
	"index.interval.bytes": {"0", "200", "", "1000000"},
	"compression.type":     {"", "uncompressed", "gzip", "snappy", "lz4", "zstd"},
	"flush.ms":             {"", "0", "1h"},
	"flush.messages":       {"", "7"},
}

// model is what the partition should hold. Nothing assumes that the offsets in
// log start at zero or have no gaps.
type model struct {
	*Rig
	log        Log
	start, end int64
	// appendTime is that of the last append, and lastStamp the last one given to a record.
	appendTime, lastStamp int64
	// stampUnsure means that a recovery may have taken a writer's timestamp for its own.
	stampUnsure bool
	latestTime  int64 // of any append or record
	spoiled     bool  // a restart has spoiled derived files, and some may still be wrong
	probes      []*openProbe
	history     []record.Record // every record, by offset
	deleted     Log             // those that DeleteBefore took from log
	horizons    map[int64]int64 // when the tombstone at an offset may go
	elapsed     time.Duration   // whatever the wall clock says
	batches     []record.Batch  // as last read from the files, or nil
}

func (m *model) offsetAt(timestamp int64) int64 {
	for _, r := range m.log {
		if r.Timestamp >= timestamp {
			return r.Offset
		}
	}
	return m.end
}

// stored notes records that the partition has just taken in one call.
func (m *model) stored(t *rapid.T, records []record.Record) {
	m.batches = nil
	if now := m.Clock.Now().UnixMilli(); now > m.appendTime || now < m.appendTime-60_000 {
		m.appendTime = now
	}
	m.latestTime = max(m.latestTime, m.appendTime)
	for _, r := range records {
		if !r.Stamped {
			r.Timestamp = m.stamp(t)
		}
		r.Offset = m.end
		m.latestTime = max(m.latestTime, r.Timestamp)
		m.log = append(m.log, r)
		m.history = append(m.history, r)
		m.end++
	}
}

// stamp returns the time of the append that stored the record at m.end.
func (m *model) stamp(t *rapid.T) int64 {
	if m.stampUnsure {
		got, err := m.Records(m.end, m.end+1)
		Must(t, err)
		WantEqual(t, "records just appended", len(got), 1)
		if got[0].Timestamp < m.appendTime {
			t.Fatalf("the time of append went back from %d to %d", m.appendTime, got[0].Timestamp)
		}
		if got[0].Timestamp > m.latestTime {
			t.Fatalf("the time of append, %d, is later than any the partition has seen", got[0].Timestamp)
		}
		m.appendTime = got[0].Timestamp
		m.stampUnsure = false
	}
	m.lastStamp = m.appendTime
	return m.lastStamp
}

// drawRandom stands in for thousands of draws, which would be slow to make and to shrink.
func drawRandom(t *rapid.T) *rand.Rand {
	return rand.New(rand.NewPCG(rapid.Uint64().Draw(t, "seed"), 0))
}

func randomText(random *rand.Rand, longest int) []byte {
	text := make([]byte, random.IntN(longest+1))
	next := byte(random.Uint32())
	for i := range text {
		next += 7
		if next != '\n' {
			text[i] = next
		}
	}
	return text
}

func randomField(random *rand.Rand, longest int) []byte {
	switch random.IntN(8) {
	case 0:
		return nil
	case 1:
		return append(randomText(random, longest), '\n')
	}
	return randomText(random, longest)
}

func (m *model) drawRecords(t *rapid.T) []record.Record {
	shape := rapid.SampledFrom([]struct{ most, longest int }{{3, 3}, {30, 40}, {30, 600}, {2, 20000}}).Draw(t, "shape")
	records := make([]record.Record, rapid.IntRange(1, shape.most).Draw(t, "count"))
	skew := rapid.SampledFrom([]int64{0, 5, 30000}).Draw(t, "skew")
	random := drawRandom(t)
	for i := range records {
		r := &records[i]
		r.Key = randomField(random, 5)
		r.Value = randomField(random, shape.longest)
		if random.IntN(2) == 0 {
			r.Key = []byte{'a' + byte(random.IntN(6))}
		}
		for range random.IntN(5) - 2 {
			r.Headers = append(r.Headers, record.Header{Key: randomText(random, 4), Value: randomField(random, 4)})
		}
		r.Stamped = skew > 0 && random.IntN(8) > 0
		if r.Stamped {
			r.Timestamp = m.Clock.Now().UnixMilli() + random.Int64N(2*skew) - skew
			if random.IntN(30) == 0 {
				r.Timestamp = -random.Int64N(2) // none, or the epoch itself
			}
		}
	}
	return records
}

func (m *model) appendAll(t *rapid.T, records ...record.Record) {
	n, err := m.Partition.Append(records...)
	Must(t, err)
	WantEqual(t, "records stored", n, len(records))
	m.stored(t, records)
}

func (m *model) appendRecords(t *rapid.T) { m.appendAll(t, m.drawRecords(t)...) }

func (m *model) appendSingly(t *rapid.T) {
	for _, r := range m.drawRecords(t) {
		m.appendAll(t, r)
		m.advance(time.Millisecond)
	}
}

func (m *model) appendLines(t *rapid.T) {
	records := make([]record.Record, rapid.IntRange(1, 200).Draw(t, "count"))
	random := drawRandom(t)
	var lines []byte
	for i := range records {
		records[i].Value = randomText(random, 100)
		lines = append(append(lines, records[i].Value...), '\n')
	}
	size, count, err := m.Partition.AppendLines(append(lines, randomText(random, 2)...))
	Must(t, err)
	WantEqual(t, "bytes and records stored", [2]int{size, count}, [2]int{len(lines), len(records)})
	m.stored(t, records)
}

func (m *model) appendBatches(t *rapid.T) {
	var b record.Builder
	b.Reset(record.Limits{
		Target: rapid.SampledFrom([]int{1, 700, 50000}).Draw(t, "batch size"), Max: record.MaxSize,
		Codec: record.CodecNamed(rapid.SampledFrom(modelSettings["compression.type"]).Draw(t, "codec")),
	})
	records := m.drawRecords(t)
	for i := range records {
		r := &records[i]
		if !r.Stamped {
			r.Timestamp = m.Clock.Now().UnixMilli()
			r.Stamped = true
		}
		Must(t, b.Add(r, r.Timestamp))
	}
	raw, built := b.Finish()
	size, count, err := m.Partition.AppendBatches(raw)
	Must(t, err)
	WantEqual(t, "bytes and batches stored", [2]int{size, count}, [2]int{len(raw), len(built)})
	appendTime := m.appendTime // batches take no time of append
	m.stored(t, records)
	m.appendTime = appendTime

	stored := m.StoredBatches(m.Partition.Dir().Path)
	for _, batch := range stored[len(stored)-count:] {
		WantEqual(t, "a batch, but for its offset", string(batch[8:]), string(raw[8:len(batch)]))
		raw = raw[len(batch):]
	}
}

func (m *model) configure(t *rapid.T) {
	key := rapid.SampledFrom(slices.Sorted(maps.Keys(modelSettings))).Draw(t, "key")
	Must(t, m.Topic.Configure(Config{key: rapid.SampledFrom(modelSettings[key]).Draw(t, "value")}))
}

func (m *model) passTime(t *rapid.T) {
	d := time.Duration(rapid.SampledFrom([]int{1000, 3, 25000, -4000}).Draw(t, "ms")) * time.Millisecond
	if d < 0 {
		m.Clock.Step(d)
	} else {
		m.advance(d)
	}
}

func (m *model) restart(t *rapid.T) {
	m.dropProbes(0)
	settings := m.Topic.Config()
	if rapid.Bool().Draw(t, "crash") {
		m.Kill()
		m.appendTime = m.lastStamp
		m.stampUnsure = true
	} else {
		m.Stop()
	}

	if rapid.Bool().Draw(t, "spoil indexes") {
		m.spoilDerivedFiles(drawRandom(t))
		m.stampUnsure = true
		m.spoiled = true
	}
	m.Start()
	if !maps.Equal(m.Topic.Config(), settings) {
		t.Fatalf("the settings went from %v to %v", settings, m.Topic.Config())
	}
}

func (m *model) spoilDerivedFiles(random *rand.Rand) {
	for _, suffix := range []string{datadir.OffsetsSuffix, datadir.TimesSuffix, datadir.GapsSuffix, datadir.DatesSuffix, datadir.PositionSuffix, datadir.SummarySuffix} {
		for _, path := range m.Files(suffix) {
			switch random.IntN(8) {
			case 0, 1:
				Must(m.T, os.Remove(path))
			case 2:
				m.EditFile(path, func(b []byte) []byte { return b[:len(b)/2] })
			case 3:
				m.EditFile(path, func(b []byte) []byte { return make([]byte, len(b)) })
			}
		}
	}
}
