package engine_test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"strings"
	"syscall"

	"pgregory.net/rapid"

	. "topicfs/engine/enginetest"
	"topicfs/engine/view"
	"topicfs/internal/data/datadir"
	"topicfs/internal/data/record"
)

func (m *model) render(r modelRange) []byte {
	if r.format == "batches" && m.batches == nil {
		m.batches = m.StoredBatches(m.Partition.Dir().Path)
	}
	r.to = min(r.to, m.end)
	return m.log.Render(r.format, r.records(), m.batches)
}

// probe is a way of reading that stays open while the partition changes.
type probe interface {
	// check reads some more, or with all the whole rest, and compares it with the model.
	check(t *rapid.T, m *model, random *rand.Rand, all bool)
	// freeze notes what is there to read, before the cleaner changes it.
	freeze(m *model)
	Close()
}

type modelRange struct {
	format   string
	from, to int64
	period   record.Period
}

func (r modelRange) records() record.Range {
	return record.Range{From: r.from, To: r.to, Period: r.period}
}

// modelFile is the bytes that were frozen, and then a range of today's records.
type modelFile struct {
	modelRange
	frozen string
}

func (f *modelFile) bytes(m *model) []byte {
	return append([]byte(f.frozen), m.render(f.modelRange)...)
}

func (f *modelFile) freeze(m *model) { f.frozen, f.from = string(f.bytes(m)), min(f.to, m.end) }

func (m *model) openProbes(t *rapid.T) {
	r := modelRange{
		format: rapid.SampledFrom(FormatNames).Draw(t, "format"),
		from:   m.end - rapid.Int64Range(0, m.end-m.start).Draw(t, "from, back from the end"),
		to:     record.NoEnd,
		period: record.AllTime,
	}
	if r.format != "batches" && rapid.Bool().Draw(t, "dated") {
		r.period = m.randomPeriod(drawRandom(t))
	}
	if rapid.Bool().Draw(t, "bounded") {
		r.to = rapid.Int64Range(r.from, m.end+50).Draw(t, "to")
	}
	m.dropProbes(6)
	m.probe(t, r)
}

func (m *model) probe(t *rapid.T, r modelRange) {
	v, err := view.New(t.Context(), m.Partition, r.format, r.records())
	Must(t, err)
	viewReader, err := v.Open()
	Must(t, err)
	reader, err := view.NewRecordReader(m.Partition, r.records())
	Must(t, err)
	stream, err := view.NewStream(m.Partition, r.format, r.records())
	Must(t, err)
	file := modelFile{modelRange: r}
	for _, p := range []probe{&viewProbe{viewReader, file, 0}, &readerProbe{RecordReader: reader, rest: r}, &streamProbe{stream, file, 0}} {
		m.probes = append(m.probes, &openProbe{probe: p})
	}
}

// dropProbes closes all but the newest.
func (m *model) dropProbes(keep int) {
	for ; len(m.probes) > keep; m.probes = m.probes[1:] {
		m.probes[0].Close()
	}
	if keep == 0 {
		WantSlice(m.T, "files that nobody holds", m.Files(datadir.DeletedSuffix), nil)
	}
}

// check runs after every action. It often reads nothing, since a read builds
// indexes and would hide the faults of a partition that has not been read.
func (m *model) check(t *rapid.T) {
	WantEqual(t, "start and end", [2]int64{m.Partition.Start(), m.Partition.End()}, [2]int64{m.start, m.end})
	for report := range strings.Lines(m.TakeReports()) {
		if !strings.HasPrefix(report, "rebuilding the indexes") {
			t.Fatalf("unexpected report: %s", report)
		}
	}
	random := drawRandom(t)
	for _, p := range m.probes {
		if random.IntN(2) == 0 {
			p.check(t, m, random, false)
		}
	}
	if random.IntN(3) == 0 {
		m.checkTimes(t, random, 4)
	}
}

func (m *model) checkEverything(t *rapid.T) {
	random := drawRandom(t)
	for _, format := range FormatNames {
		from := m.start + random.Int64N(m.end-m.start+1)
		m.probe(t, modelRange{format, from, from + random.Int64N(m.end-from+1), record.AllTime})
		m.probe(t, modelRange{format, m.start, record.NoEnd, record.AllTime})
		if format != "batches" {
			m.probe(t, modelRange{format, m.start, record.NoEnd, m.randomPeriod(random)})
		}
	}
	for _, p := range m.probes {
		p.check(t, m, random, true)
	}
	m.dropProbes(0)
	m.checkTimes(t, random, 30)
	for _, outside := range []int64{m.start - 1, m.end + 1} {
		_, err := view.NewRecordReader(m.Partition, record.Offsets(outside, record.NoEnd))
		WantError(t, err, syscall.ERANGE)
	}
	stats, err := m.Partition.Stats(t.Context())
	Must(t, err)
	Must(t, errors.Join(stats.Damage, stats.Failure))
	WantEqual(t, "segments", stats.Segments, len(m.Bases()))
	m.Stop()
	for problem := range strings.Lines(m.Problems()) {
		if !m.spoiled || strings.Contains(problem, datadir.LogSuffix) {
			t.Fatalf("the verifier found: %s", problem)
		}
	}
}

func (m *model) checkTimes(t *rapid.T, random *rand.Rand, count int) {
	for range count {
		timestamp := m.Clock.Now().UnixMilli()
		if len(m.log) > 0 {
			timestamp = max(0, m.log[random.IntN(len(m.log))].Timestamp+random.Int64N(3)-1)
		}
		got, err := m.Partition.OffsetAt(t.Context(), timestamp)
		Must(t, err)
		WantEqual(t, fmt.Sprintf("the offset at time %d", timestamp), got, m.offsetAt(timestamp))

		after, err := m.Partition.OffsetAfterEarlier(t.Context(), timestamp, got)
		Must(t, err)
		WantEqual(t, "earlier records that are left over", len(m.log.InRange(record.Range{From: after, To: record.NoEnd, Period: record.Before(timestamp)})), 0)
	}
	m.checkBatchesOfPeriod(t, random)
}

// randomPeriod has bounds that are at or next to the dates of records, or none.
func (m *model) randomPeriod(random *rand.Rand) record.Period {
	date := func() int64 {
		if len(m.log) == 0 {
			return m.Clock.Now().UnixMilli()
		}
		return m.log[random.IntN(len(m.log))].Timestamp + random.Int64N(3) - 1
	}
	a, b := date(), date()
	switch random.IntN(4) {
	case 0:
		return record.Period{Since: a, Until: record.AllTime.Until}
	case 1:
		return record.Before(b)
	}
	return record.Period{Since: min(a, b), Until: max(a, b)}
}

// checkBatchesOfPeriod wants the batches that have a record of the period. One that compaction has
// thinned may come too.
func (m *model) checkBatchesOfPeriod(t *rapid.T, random *rand.Rand) {
	wanted := record.Range{From: m.start, To: m.end, Period: m.randomPeriod(random)}
	v, err := view.New(t.Context(), m.Partition, "batches", wanted)
	Must(t, err)
	size, err := v.Size(t.Context())
	Must(t, err)
	reader, err := v.Open()
	Must(t, err)
	defer reader.Close()
	viewed := make([]byte, size)
	for position := 0; position < len(viewed); {
		n, err := reader.ReadAt(t.Context(), viewed[position:min(position+100*randomReadSize(random), len(viewed))], int64(position))
		Must(t, err)
		position += n
	}
	stream, err := view.NewStream(m.Partition, "batches", wanted)
	Must(t, err)
	defer stream.Close()
	streamed, err := io.ReadAll(streamReader{t, stream})
	Must(t, err)

	for _, got := range [][]byte{viewed, streamed} {
		for _, b := range m.StoredBatches(m.Partition.Dir().Path) {
			rest, isShown := bytes.CutPrefix(got, b)
			got = rest
			isWanted := len(m.log.InRange(record.Range{From: b.FirstOffset(), To: b.LastOffset() + 1, Period: wanted.Period})) > 0
			isThinned := len(m.log.Between(b.FirstOffset(), b.LastOffset()+1)) <= int(b.LastOffset()-b.FirstOffset())
			if isShown != isWanted && (isWanted || !isThinned) {
				t.Fatalf("the batch at offset %d is shown in %v: %t", b.FirstOffset(), wanted, isShown)
			}
		}
		WantEqual(t, "bytes that are no batch of the log", len(got), 0)
	}
}

type streamReader struct {
	t      TB
	stream *view.Stream
}

func (r streamReader) Read(dst []byte) (int, error) { return r.stream.Read(r.t.Context(), dst) }

func randomReadSize(random *rand.Rand) int { return 1 + random.IntN(1<<random.IntN(16)) }

type viewProbe struct {
	*view.Reader
	modelFile
	position int // where the last read ended
}

func (p *viewProbe) check(t *rapid.T, m *model, random *rand.Rand, all bool) {
	want := p.bytes(m)
	for range random.IntN(5) {
		if random.IntN(2) == 0 {
			p.position = random.IntN(len(want) + 2)
		}
		p.read(t, want, randomReadSize(random))
	}
	if all {
		p.position = 0
		p.read(t, want, len(want)+1)
	}
	size, err := p.View().Size(t.Context())
	Must(t, err)
	WantEqual(t, fmt.Sprintf("the size of %v", p.modelRange), size, int64(len(want)))
}

func (p *viewProbe) read(t *rapid.T, whole []byte, size int) {
	what := fmt.Sprintf("%d bytes at %d of %v", size, p.position, p.modelRange)
	want := whole[min(p.position, len(whole)):min(p.position+size, len(whole))]
	buf := make([]byte, size)
	n, err := p.ReadAt(t.Context(), buf, int64(p.position))
	if len(want) < size {
		WantError(t, err, io.EOF)
	} else {
		Must(t, err)
	}
	WantEqual(t, what, string(buf[:n]), string(want))
	p.position += n
}

type readerProbe struct {
	*view.RecordReader
	rest   modelRange
	frozen []record.Record // to be read before rest
}

func (p *readerProbe) freeze(m *model) {
	p.frozen = append(p.frozen, m.log.InRange(p.rest.records())...)
	p.rest.from = min(p.rest.to, m.end)
}

func (p *readerProbe) check(t *rapid.T, m *model, random *rand.Rand, all bool) {
	p.freeze(m)
	want := p.frozen
	all = all || random.IntN(2) == 0
	if !all {
		want = want[:random.IntN(len(want)+1)]
	}
	for i := range want {
		got, err := p.Next(t.Context())
		Must(t, err)
		WantEqual(t, "the next record", Spell(got), Spell(&want[i]))
		p.frozen = p.frozen[1:]
	}
	if all {
		_, err := p.Next(t.Context())
		WantError(t, err, io.EOF)
		WantEqual(t, "the offset to go on from", p.Offset(), min(p.rest.to, m.end))
	}
}

type streamProbe struct {
	*view.Stream
	modelFile
	position int
}

func (p *streamProbe) check(t *rapid.T, m *model, random *rand.Rand, all bool) {
	whole := p.bytes(m)
	for all || random.IntN(4) > 0 {
		buf := make([]byte, randomReadSize(random))
		want := whole[p.position:min(p.position+len(buf), len(whole))]
		n, err := p.Read(t.Context(), buf)
		if len(want) == 0 && p.to <= m.end {
			WantError(t, err, io.EOF)
		} else {
			Must(t, err)
		}
		WantEqual(t, fmt.Sprintf("the stream of %v at %d", p.modelRange, p.position), string(buf[:n]), string(want))
		p.position += n
		if n == 0 {
			return
		}
	}
}
