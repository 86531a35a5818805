package engine_test

import (
	"errors"
	"slices"

	"topicfs/engine/txn"
)

// ownProducer marks the entries of the transaction that the store's own coordinator has open.
const ownProducer = 1 << 62

// transact appends to some partitions within a transaction, does other things while that is open, and ends it.
func (m *topicModel) transact() {
	source := m.drawLog()
	from := source.partition.End()
	m.must(source.partition.SetCursor("stage", from))
	direct, err := m.store.Transactions().Begin(source.partition, "stage")
	m.must(err)
	m.inTransaction = map[*modelLog]bool{}
	for range 1 + m.random.IntN(4) {
		l := oneOf(m, m.logs...)
		m.appendWithin(direct, l)
		for range m.random.IntN(3) {
			oneOf(m, m.appendRecords, m.produce, m.cleanOne, m.logAndPack, m.deleteBefore, m.openFiles, m.check)()
		}
	}
	to := source.partition.End()
	switch m.random.IntN(5) {
	case 0:
		direct.Abort()
		m.endOwnTransaction(aborted, true)
		to = from
	case 1:
		m.killWith(func() { m.endOwnTransaction(aborted, false) })
		to = from
	default:
		m.settled(func() { m.must(direct.Commit(from, to)) })
		m.endOwnTransaction(committed, true)
	}
	offset, err := source.partition.CursorOffset("stage")
	m.must(err)
	m.require(offset == to, "the cursor is at %d, not at %d", offset, to)
}

func (m *topicModel) appendWithin(direct *txn.Direct, l *modelLog) {
	records := m.drawRecords()
	m.inTransaction[l] = true
	err := m.underBudget(sizeOf(records), func() error {
		_, err := direct.Writer(l.partition).Append(records...)
		return err
	})
	if err == nil {
		m.stored(l, l.end, records, undecided, ownProducer)
	}
	m.require(err == nil || isOverBudget(err) || errors.Is(err, m.refusalOf(l)), "an append in a transaction fails: %v", err)
	m.checkWhatMadeRoom()
}

// endOwnTransaction notes the markers. After a crash, only the partitions that have any of the records get one.
func (m *topicModel) endOwnTransaction(outcome fate, marksAll bool) {
	isOpen := func(e entry) bool { return e.producer == ownProducer && e.fate == undecided }
	for _, l := range m.logs {
		if !slices.ContainsFunc(l.entries, isOpen) && (!marksAll || !m.inTransaction[l]) {
			continue
		}
		m.change(l, func() {
			for i, e := range l.entries {
				if isOpen(e) {
					l.entries[i].fate = outcome
				}
			}
			l.end++
		})
	}
}
