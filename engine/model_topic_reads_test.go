package engine_test

import (
	"bytes"
	"errors"
	"io"
	"slices"

	"topicfs/engine/keys"
	"topicfs/engine/merge"
	"topicfs/engine/partition"
	"topicfs/engine/segment"
	"topicfs/engine/verify"
	"topicfs/engine/view"
	"topicfs/internal/data/record"
	"topicfs/internal/kafka/wiretest"
)

// check runs after every action. It often reads nothing, since a read builds indexes and would hide the
// faults of a partition that has not been read.
func (m *topicModel) check() {
	for _, read := range []func(){m.checkKeys, m.checkSplit, m.checkFetch, m.checkReader, m.checkNewFile} {
		if m.oneIn(5) {
			read()
		}
	}
	for _, f := range m.files {
		if m.oneIn(3) {
			f.check()
		}
	}
	m.checkBounds()
	m.checkDiskUse()
	m.checkReports()
}

func (m *topicModel) checkEverything() {
	for _, f := range m.files {
		f.checkWhole()
	}
	m.checkKeys()
	m.checkFetch()
	m.check()
	m.close()
	verifier := verify.Verifier{FS: m.disk, Found: func(problem error, _ bool) { m.report("verify", problem) }}
	m.must(verifier.Verify(m.t.Context(), m.dir))
	m.checkReports()
}

func (m *topicModel) checkReports() {
	select {
	case err := <-m.reports:
		m.t.Fatalf("unexpected report: %v", err)
	default:
	}
}

func (m *topicModel) checkBounds() {
	for _, l := range m.allLogs() {
		got, want := l.partition.Bounds(), partition.Bounds{Start: l.start, Stable: l.stable(), End: l.end}
		m.require(got == want, "%s has the bounds %+v, want %+v", l.partition.Name(), got, want)
		m.require(l.partition.End() == l.shownEnd(m.level), "readers of %s stop at %d", l.partition.Name(), l.partition.End())
	}
}

func isSame(got *record.Record, want entry) bool {
	isSameField := func(a, b []byte) bool { return bytes.Equal(a, b) && (a == nil) == (b == nil) }
	return got.Offset == want.Offset && got.Timestamp == want.Timestamp && isSameField(got.Key, want.Key) && isSameField(got.Value, want.Value)
}

func (m *topicModel) wantRecord(what string, got *record.Record, want entry) {
	if !isSame(got, want) {
		m.t.Fatalf("%s gives %v, want %v", what, entry{Record: *got}, want)
	}
}

func (m *topicModel) shown() (partitions [][]entry) {
	for _, l := range m.logs {
		partitions = append(partitions, l.shown(m.level))
	}
	return partitions
}

func (m *topicModel) partitions() (all []*partition.Partition) {
	for _, l := range m.logs {
		all = append(all, l.partition)
	}
	return all
}

// checkKeys takes turns at which way of reading comes first, since either may put an index right for the other.
func (m *topicModel) checkKeys() {
	if m.oneIn(2) {
		m.checkEachKey()
	}
	table := m.openTable()
	defer table.close()
	table.checkWhole()
	m.checkEachKey()
}

func (m *topicModel) checkEachKey() {
	counts := winners(m.shown())
	for _, key := range slices.Concat(commonKeys, []string{"rare0", "rare1", "unknown"}) {
		want := counts[key]
		err := m.store.Keys().Latest(m.t.Context(), m.partitions(), []byte(key), func(p *partition.Partition, got *record.Record) error {
			m.wantRecord("a key", got, want)
			m.require(p.Number() == int(want.Partition), "a key is found in %s, want %v", p.Name(), want)
			return nil
		})
		if want.Value == nil {
			m.wantError(err, keys.ErrNoKey)
		} else {
			m.require(err == nil, "a key gives %v, want %v", err, want)
		}
	}
}

func (m *topicModel) checkFetch() {
	l := oneOf(m, m.allLogs()...)
	level := isolation(m.oneIn(2))
	want := segment.Want{Offset: m.between(l.start, l.end), Bytes: oneOf(m, 1, 500, 1<<20), Committed: level == readCommitted}
	got, err := wiretest.Consume(m.t.Context(), l.partition, m.disk, want)
	m.must(err)
	entries := within(l.shown(level), record.Offsets(want.Offset, record.NoEnd))
	m.require(len(got) == len(entries), "fetching %+v from %s gives %d records, want %d", want, l.partition.Name(), len(got), len(entries))
	for i, e := range entries {
		m.wantRecord("a fetch", &got[i], e)
	}
}

// randomPeriod has bounds that are at or next to the dates of records, or none.
func (m *topicModel) randomPeriod() record.Period {
	date := func() int64 {
		entries := oneOf(m, m.logs...).entries
		if len(entries) == 0 {
			return m.now()
		}
		return oneOf(m, entries...).Timestamp + m.between(-1, 1)
	}
	a, b := date(), date()
	return oneOf(m,
		record.AllTime,
		record.Period{Since: a, Until: record.AllTime.Until},
		record.Before(a),
		record.Period{Since: min(a, b), Until: max(a, b)},
	)
}

// randomOffsets returns a range that has an end, and is often the whole partition.
func (m *topicModel) randomOffsets(l *modelLog) (from, to int64) {
	end := l.shownEnd(m.level)
	from = oneOf(m, l.start, m.between(l.start, end))
	return from, oneOf(m, end, m.between(from, end))
}

func (m *topicModel) checkReader() {
	l := oneOf(m, m.logs...)
	wanted := record.Range{Period: m.randomPeriod()}
	wanted.From, wanted.To = m.randomOffsets(l)
	reader, err := view.NewRecordReader(l.partition, wanted)
	m.must(err)
	defer reader.Close()
	for _, e := range within(l.shown(m.level), wanted) {
		got, err := reader.Next(m.t.Context())
		m.require(err == nil, "a reader of %+v gives %v, want %v", wanted, err, e)
		m.wantRecord("a reader", got, e)
	}
	_, err = reader.Next(m.t.Context())
	m.require(errors.Is(err, io.EOF), "a reader of %+v in partition %d goes on past its end: %v", wanted, l.number, err)
}

func (m *topicModel) randomShares(logs []*modelLog) (shares []merge.Share) {
	for _, l := range logs {
		from, to := m.randomOffsets(l)
		shares = append(shares, merge.Share{Partition: l.partition, From: from, To: to})
	}
	return shares
}

func (m *topicModel) merged(logs []*modelLog, shares []merge.Share, period record.Period) []entry {
	partitions := make([][]entry, len(logs))
	for i, share := range shares {
		partitions[i] = within(logs[i].shown(m.level), record.Range{From: share.From, To: share.To, Period: period})
	}
	return mergeByDate(partitions)
}

// checkSplit wants so many offsets before the split, and their records first in the merge.
func (m *topicModel) checkSplit() {
	scope := m.randomScope()
	logs := m.logsIn(scope)
	shares := m.randomShares(logs)
	period := m.randomPeriod()
	isFromEnd := m.between(0, 1) == 0
	if isFromEnd {
		period = record.AllTime
		for i, share := range shares {
			shares[i].From, shares[i].To = share.Partition.Start(), share.Partition.End()
		}
	}
	var total int64
	for _, share := range shares {
		total += share.To - share.From
	}
	count := m.between(0, total+1)
	want := min(count, total)
	offsets, err := merge.Split(m.t.Context(), m.realScope(scope), shares, period, count)
	m.must(err)
	if isFromEnd {
		want = total - want
		offsets, err = merge.SplitFromEnd(m.t.Context(), shares, count)
		m.must(err)
	}
	var before int64
	for i, share := range shares {
		m.require(share.From <= offsets[i] && offsets[i] <= share.To, "a split at %v leaves the range of partition %d", offsets, i)
		before += offsets[i] - share.From
	}
	m.require(before == want, "a split at %d of %d has %d offsets before it", count, total, before)
	isPast := false
	for _, e := range m.merged(logs, shares, period) {
		home := slices.IndexFunc(logs, func(l *modelLog) bool { return l.isHomeOf(e) })
		isBefore := e.Offset < offsets[home]
		if isBefore && isPast {
			m.t.Fatalf("a split at %v of %+v is no place in the merge, by %v", offsets, period, e)
		}
		isPast = !isBefore
	}
}
