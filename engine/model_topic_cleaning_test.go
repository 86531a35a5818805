package engine_test

import (
	"slices"

	"pgregory.net/rapid"

	"topicfs/engine/segment"
	"topicfs/internal/data/record"
	"topicfs/internal/kafka/wiretest"
)

// The model does not say where segments end, so it cannot foretell what a cleaning takes. It looks at
// what has gone, and requires a reason for each record. Then it requires that what is overdue has gone.

func (m *topicModel) deleteBefore() {
	l := m.drawLog()
	offset := rapid.Int64Range(l.start, l.stable()).Draw(m.t, "offset")
	m.joinNewPartitions()
	m.must(l.partition.DeleteBefore(offset))
	m.startDelays()
	l.moveStart(offset)
}

// moveStart returns the records that it takes.
func (l *modelLog) moveStart(offset int64) []entry {
	taken := within(l.entries, record.Offsets(0, offset))
	l.start = offset
	l.entries = l.entries[len(taken):]
	return taken
}

func (m *topicModel) cleanOne() { m.clean(m.drawLog(), rapid.Bool().Draw(m.t, "roll first")) }

// cleanAllAndWait leaves the tombstones due for the next cleaning.
func (m *topicModel) cleanAllAndWait() {
	for _, l := range m.logs {
		m.clean(l, true)
	}
	m.advance(tombstoneTime)
}

func (m *topicModel) clean(l *modelLog, rollsFirst bool) {
	if rollsFirst {
		m.must(l.partition.Roll())
	}
	m.joinNewPartitions()
	m.settled(func() { m.must(m.cleaner.Clean(m.t.Context(), l.partition)) })
	m.startDelays()
	if m.maxBytes > 0 { // what a compaction writes may take the room of the files that are held for readers
		m.endDelays()
	}
	m.checkRetention(l)
	m.checkCompaction(l)
	if m.compacts() && rollsFirst && l.stable() == l.end {
		m.checkAllCompacted(l)
	}
}

func (m *topicModel) committedWinners() map[string]entry {
	var partitions [][]entry
	for _, l := range m.logs {
		partitions = append(partitions, l.committed())
	}
	return winners(partitions)
}

// keepingKeysDeleted runs a removal from the model, which must bring back no deleted key.
func (m *topicModel) keepingKeysDeleted(remove func()) {
	before := m.committedWinners()
	remove()
	for key, winner := range m.committedWinners() {
		if before[key].isTombstone() && !winner.isTombstone() {
			m.t.Fatalf("%v is back, as the tombstone %v has gone", winner, before[key])
		}
	}
}

func (m *topicModel) checkRetention(l *modelLog) {
	start := l.partition.Start()
	m.require(start == l.start || m.expires() && start > l.start, "the start of partition %d went from %d to %d", l.number, l.start, start)
	m.keepingKeysDeleted(func() {
		for _, e := range l.moveStart(start) {
			hasBeenHereLong := m.elapsed-e.arrived > retentionTime
			isDatedLongAgo := m.hasStepped || m.now()-e.Timestamp > retentionTime.Milliseconds()
			if !hasBeenHereLong || !isDatedLongAgo || e.fate == undecided {
				m.t.Fatalf("retention took %v, %v after it arrived", e, m.elapsed-e.arrived)
			}
		}
	})
	isIdle := m.elapsed-l.lastWrite >= 2*retentionTime
	mayBeHeld := m.hasStepped || l.stable() < l.end || slices.ContainsFunc(l.entries, entry.isTombstone)
	if m.expires() && isIdle && !mayBeHeld {
		m.require(l.start == l.end, "retention left offsets %d to %d of partition %d", l.start, l.end, l.number)
	}
}

// checkCompaction takes out of the model what a consumer is no longer given.
func (m *topicModel) checkCompaction(l *modelLog) {
	left, err := wiretest.Consume(m.t.Context(), l.partition, m.disk, segment.Want{Offset: l.start, Bytes: 1 << 20})
	m.must(err)
	last := lastOfEachKey(l.shown(readCommitted))
	var kept []entry
	for _, e := range l.entries {
		if len(left) == 0 || left[0].Offset != e.Offset {
			m.checkMayBeCompacted(e, last)
			continue
		}
		left = left[1:]
		if e.keptSince == nil && e.Offset < l.partition.Compacted() {
			e.keptSince = new(m.elapsed)
		}
		kept = append(kept, e)
	}
	m.require(len(left) == 0, "partition %d has %d records that it should not", l.number, len(left))
	m.keepingKeysDeleted(func() { l.entries = kept })

	for key, e := range lastOfEachKey(l.shown(readCommitted)) {
		if e.Offset != last[key].Offset {
			m.t.Fatalf("compaction took %v, but left %v", last[key], e)
		}
	}
}

func (m *topicModel) checkMayBeCompacted(e entry, last map[string]entry) {
	isDisplaced := e.Key != nil && last[string(e.Key)].Offset > e.Offset
	isSpent := e.fate == aborted || e.fate == committed && (isDisplaced || m.isExpiredTombstone(e))
	if !m.compacts() || !isSpent {
		m.t.Fatalf("%v is gone", e)
	}
}

func (m *topicModel) isExpiredTombstone(e entry) bool {
	return e.isTombstone() && e.keptSince != nil && m.elapsed-*e.keptSince >= tombstoneTime
}

// checkAllCompacted is for a partition whose records were all within a compaction's reach.
func (m *topicModel) checkAllCompacted(l *modelLog) {
	last := lastOfEachKey(l.entries)
	for _, e := range l.entries {
		isDisplaced := e.Key != nil && last[string(e.Key)].Offset != e.Offset
		isOverdue := m.isExpiredTombstone(e) && !m.hasStepped && !m.mayHideAValue(e)
		if e.fate == aborted || isDisplaced || isOverdue {
			m.t.Fatalf("compaction left %v", e)
		}
	}
}

func (m *topicModel) mayHideAValue(tombstone entry) bool {
	for _, other := range m.logs {
		if other.number == int(tombstone.Partition) {
			continue
		}
		// An open transaction may yet commit a value, and an aborted record that is shown may stand in front of one.
		if other.stable() < other.end || m.level == readUncommitted {
			return true
		}
		last, hasKey := lastOfEachKey(other.committed())[string(tombstone.Key)]
		if hasKey && !last.isTombstone() && beats(tombstone, last) {
			return true
		}
	}
	return false
}

// logAndPack appends records one at a time, and packs each segment. No file may notice, so it starts no delay.
func (m *topicModel) logAndPack() {
	l := m.drawLog()
	for _, r := range m.drawRecords() {
		m.appendTo(l, []record.Record{r})
	}
	if m.oneIn(2) {
		m.check()
	}
	m.settled(func() {
		for _, seg := range l.partition.Set().All() {
			_, err := l.partition.Pack(m.t.Context(), seg.Base)
			m.must(err)
		}
	})
}
