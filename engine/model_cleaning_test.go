package engine_test

import (
	"errors"
	"io"
	"math/rand/v2"
	"slices"
	"syscall"
	"time"

	"pgregory.net/rapid"

	. "topicfs/engine/enginetest"
	"topicfs/engine/view"
	"topicfs/internal/data/record"
	"topicfs/internal/sys/clock"
)

// openProbe must not notice the cleaner until file.delete.delay.ms is over.
type openProbe struct {
	probe
	lapsesAt time.Duration // zero until the cleaner has run
}

func (p *openProbe) check(t *rapid.T, m *model, random *rand.Rand, all bool) {
	if p.lapsesAt == 0 || m.elapsed < p.lapsesAt {
		p.probe.check(t, m, random, all)
		return
	}
	switch p := p.probe.(type) { // a stream is only a reader that renders
	case *viewProbe:
		p.checkLapsed(t, m, random)
	case *readerProbe:
		p.checkLapsed(t, m, random, all)
	}
}

// checkLapsed allows ESTALE, but no wrong byte and no early end.
func (p *viewProbe) checkLapsed(t *rapid.T, m *model, random *rand.Rand) {
	whole := p.bytes(m)
	position := random.IntN(len(whole) + 1)
	buf := make([]byte, randomReadSize(random))
	want := whole[position:min(position+len(buf), len(whole))]
	n, err := p.ReadAt(t.Context(), buf, int64(position))
	if errors.Is(err, syscall.ESTALE) {
		want = want[:min(n, len(want))]
	} else if !errors.Is(err, io.EOF) {
		Must(t, err)
	}
	WantEqual(t, "a read after the delay", string(buf[:n]), string(want))
}

// checkLapsed lets a reader miss only what compaction removed, and fail only behind the start.
func (p *readerProbe) checkLapsed(t *rapid.T, m *model, random *rand.Rand, all bool) {
	uncompacted := slices.Concat(m.deleted, m.log)
	for all || random.IntN(20) > 0 {
		from := p.Offset()
		got, err := p.Next(t.Context())
		reached := min(p.rest.to, m.end)
		switch {
		case err == nil:
			reached = got.Offset
			WantEqual(t, "the reader went back", reached < from, false)
			WantEqual(t, "the next record", Spell(got), Spell(&m.history[reached]))
		case errors.Is(err, syscall.ESTALE) && p.Offset() < m.start:
			reached = p.Offset()
		case !errors.Is(err, io.EOF):
			Must(t, err)
		}
		WantEqual(t, "records skipped", len(uncompacted.InRange(record.Range{From: from, To: reached, Period: p.rest.period})), 0)
		if err != nil {
			return
		}
	}
}

func (m *model) advance(d time.Duration) {
	m.elapsed += d
	m.Clock.Advance(d)
}

func (m *model) freezeProbes() {
	for _, p := range m.probes {
		p.freeze(m)
		if p.lapsesAt == 0 {
			p.lapsesAt = m.elapsed + clock.Millis(m.Partition.Dir().Settings().FileDeleteDelayMs)
		}
	}
	m.batches = nil
}

func (m *model) deleteBefore(t *rapid.T) {
	offset := rapid.Int64Range(m.start-1, m.end).Draw(t, "offset")
	m.freezeProbes()
	WantError(t, m.Partition.DeleteBefore(m.end+1), syscall.ERANGE)
	Must(t, m.Partition.DeleteBefore(offset))
	m.start = max(m.start, offset)
	m.deleted = append(m.deleted, m.log.Between(0, m.start)...)
	m.log = m.log.Between(m.start, record.NoEnd)
}

func (m *model) compact(t *rapid.T) {
	if rapid.Bool().Draw(t, "roll first") {
		Must(t, m.Partition.Roll())
	}
	m.freezeProbes()
	batches := m.StoredBatches(m.Partition.Dir().Path)
	now := m.Clock.Now().UnixMilli()
	keys := rapid.SampledFrom([]int{1 << 20, 10, 1}).Draw(t, "keys")
	until, err := CompactOnce(t.Context(), m.Partition, keys, rapid.IntRange(1, 4).Draw(t, "merge"))
	Must(t, err)
	WantEqual(t, "compacted", m.Partition.Compacted() >= until, true)

	last := map[string]int64{}
	for _, r := range m.log.Between(0, until) {
		if r.Key != nil {
			last[string(r.Key)] = r.Offset
		}
	}
	m.log = slices.DeleteFunc(m.log, func(r record.Record) bool {
		if r.Offset >= until || r.Key == nil {
			return false
		} else if last[string(r.Key)] != r.Offset {
			return true
		}
		for batches[0].LastOffset() < r.Offset {
			batches = batches[1:]
		}
		if r.Value != nil || batches[0].LastOffset() >= until { // a horizon is a whole batch's
			return false
		}
		horizon, known := m.horizons[r.Offset]
		if !known {
			m.horizons[r.Offset] = now + m.Partition.Dir().Settings().DeleteRetentionMs
		}
		return known && horizon <= now
	})
}

// pack must change nothing but the stored batches, so it starts no delay.
func (m *model) pack(t *rapid.T) {
	for _, p := range m.probes {
		p.freeze(m)
	}
	m.batches = nil
	gaps := m.Partition.Dir().Gaps()
	before, err := view.SegmentIDs(m.Partition, "text", 0)
	Must(t, err)
	for _, id := range before {
		if rapid.IntRange(0, 3).Draw(t, "skip") > 0 {
			_, err := m.Partition.Pack(t.Context(), id.Base)
			Must(t, err)
		}
	}
	after, err := view.SegmentIDs(m.Partition, "text", 0)
	Must(t, err)
	WantSlice(t, "the segments' identities", after[:len(before)], before)
	WantEqual(t, "where offsets may be missing", m.Partition.Dir().Gaps(), gaps)
}
