package engine_test

import (
	"fmt"
	"slices"
	"time"

	"pgregory.net/rapid"

	"topicfs/engine/partition"
	"topicfs/internal/data/record"
	"topicfs/internal/kafka/wiretest"
	"topicfs/internal/testenv"
)

// commonKeys are few, so that they meet in every partition.
var commonKeys = []string{"a", "b", "c", "d", "e", "f"}

func (m *topicModel) drawRecords() []record.Record {
	// A bulk has more keys than an index keeps in memory, and is a batch large enough for readers to share.
	const bulkCount, bulkLongest = 8300, 250
	if !m.hasBulk && m.maxBytes == 0 && !testenv.Race && m.oneIn(150) {
		m.hasBulk = true
		return m.randomRecords(bulkCount, bulkLongest, 300)
	}
	shape := oneOf(m, []struct{ most, longest int }{{1, 10}, {4, 10}, {20, 40}, {20, 1000}}...)
	return m.randomRecords(1+m.random.IntN(shape.most), shape.longest, 10)
}

// randomRecords have the common keys, or so many rarer ones.
func (m *topicModel) randomRecords(count, longest, rareKeys int) []record.Record {
	skew := oneOf[int64](m, 0, 0, 3, 20_000)
	records := make([]record.Record, count)
	for i := range records {
		r := &records[i]
		r.Stamped = true
		r.Timestamp = m.randomDate(skew)
		switch {
		case !m.compacts() && m.oneIn(8):
		case m.oneIn(4):
			r.Key = fmt.Append(nil, "rare", m.random.IntN(rareKeys))
		default:
			r.Key = []byte(oneOf(m, commonKeys...))
		}
		if !m.oneIn(4) {
			r.Value = m.newValue(m.random.IntN(longest))
		}
	}
	m.t.Logf("%d records, dated within %d ms", count, skew)
	return records
}

func (m *topicModel) newValue(padding int) []byte {
	m.serial++
	return fmt.Appendf(nil, "%d%*s", m.serial, padding, "")
}

func (m *topicModel) randomDate(skew int64) int64 {
	const none, backfill = -1, 40 * 24 * time.Hour
	if skew > 0 && m.oneIn(25) {
		return oneOf(m, none, m.now()-backfill.Milliseconds())
	}
	return m.now() + m.between(-skew, skew)
}

// write runs an append, which should store the records at the end, and reports whether it has.
func (m *topicModel) write(l *modelLog, records []record.Record, do func() error) bool {
	err := m.underBudget(sizeOf(records), do)
	if refusal := m.refusalOf(l); refusal != nil && !isOverBudget(err) {
		m.wantError(err, refusal)
	} else if err == nil {
		m.stored(l, l.end, records, committed, wiretest.NoProducer)
	} else {
		m.require(isOverBudget(err), "an append fails: %v", err)
	}
	m.checkWhatMadeRoom()
	return err == nil
}

// refusalOf returns the error for an append that a copied transaction would hide, or nil if there is none.
func (m *topicModel) refusalOf(l *modelLog) error {
	isLeftOpen := func(e entry) bool { return e.fate == undecided && e.producer != ownProducer }
	if m.level == readCommitted && slices.ContainsFunc(l.entries, isLeftOpen) {
		return partition.ErrOpenTransaction
	}
	return nil
}

func (m *topicModel) stored(l *modelLog, offset int64, records []record.Record, outcome fate, producer int64) {
	m.change(l, func() {
		for _, r := range records {
			r.Offset = offset
			r.Topic = l.topic
			r.Partition = int32(l.number)
			l.entries = append(l.entries, entry{Record: r, fate: outcome, producer: producer, arrived: m.elapsed})
			offset++
		}
		l.end = offset
	})
}

// change runs an edit of the model that may let readers see more, and tells the open files of that.
func (m *topicModel) change(l *modelLog, edit func()) {
	shownBefore := l.shownEnd(m.level)
	edit()
	l.lastWrite = m.elapsed
	arrived := within(l.shown(m.level), record.Offsets(shownBefore, record.NoEnd))
	for _, f := range m.files {
		f.arrive(l, arrived)
	}
}

func (m *topicModel) appendTo(l *modelLog, records []record.Record) {
	m.write(l, records, func() error {
		_, err := l.partition.Append(records...)
		return err
	})
}

func (m *topicModel) appendRecords() { m.appendTo(m.drawLog(), m.drawRecords()) }

// appendToEach interleaves small batches, which gives merges and date indexes many places to cut.
func (m *topicModel) appendToEach() {
	for range m.random.IntN(20) {
		m.appendTo(oneOf(m, m.logs...), m.randomRecords(1+m.random.IntN(2), 200, 10))
		m.advance(oneOf(m, 0, time.Millisecond))
	}
}

func (m *topicModel) appendAt() {
	l := m.drawLog()
	records := m.randomRecords(1+m.random.IntN(20), 400, 10)
	end := l.end
	if !m.write(l, records, func() error { return l.partition.AppendAt(end, records...) }) {
		return
	}
	wrongEnd := oneOf(m, end, l.end-1, l.end+1)
	err := m.underBudget(sizeOf(records), func() error { return l.partition.AppendAt(wrongEnd, records...) })
	if !isOverBudget(err) {
		m.wantError(err, partition.ErrEndMoved)
	}
	m.checkWhatMadeRoom()
}

// producer is an idempotent producer's dealings with one partition.
type producer struct {
	sequence int32
	// recent is the batches whose answers may have been lost, with the offsets that they got.
	recent []wiretest.Batch
}

func (m *topicModel) send(l *modelLog, b wiretest.Batch) (int64, error) {
	b.Offset = 0
	receipt, err := l.partition.Produce(m.t.Context(), b.Encode())
	return receipt.Offset, err
}

func (m *topicModel) produce() {
	const inFlight = 5
	l := m.drawLog()
	id := wiretest.FirstProducer - m.between(0, 1) // The lower one is a broker's id.
	if l.producers[id] == nil {
		l.producers[id] = &producer{}
	}
	p := l.producers[id]
	for range 1 + m.random.IntN(3) {
		b := wiretest.Batch{Offset: l.end, Records: m.drawRecords(), Producer: id, Sequence: p.sequence, Compressed: m.mayCompress()}
		var offset int64
		isStored := m.write(l, b.Records, func() (err error) {
			offset, err = m.send(l, b)
			return err
		})
		if !isStored {
			return
		}
		m.require(offset == b.Offset, "a batch is told offset %d, not %d", offset, b.Offset)
		p.sequence += int32(len(b.Records))
		p.recent = append(p.recent[max(0, len(p.recent)-inFlight+1):], b)
	}
	if m.maxBytes == 0 { // making room could seal the last batch, after which a gap may be compaction's
		_, err := m.send(l, wiretest.Batch{Records: m.randomRecords(1, 10, 10), Producer: id, Sequence: p.sequence + 1})
		m.wantError(err, partition.ErrOutOfOrder)
	}
}

func (m *topicModel) mayCompress() bool { return m.maxBytes == 0 && m.oneIn(2) }

// produceAgain repeats each recent batch that the log still has a record of.
func (m *topicModel) produceAgain() {
	for _, l := range m.logs {
		for _, id := range []int64{wiretest.FirstProducer, wiretest.FirstProducer - 1} {
			if l.producers[id] == nil {
				continue
			}
			for _, b := range l.producers[id].recent {
				m.repeat(l, b)
			}
		}
	}
}

func (m *topicModel) repeat(l *modelLog, b wiretest.Batch) {
	isRetained := len(within(l.entries, record.Offsets(b.Offset, b.Offset+int64(len(b.Records))))) > 0
	isTakenNow := !slices.ContainsFunc(b.Records, func(r record.Record) bool {
		return r.Key == nil && m.compacts() || r.Timestamp > m.now()+time.Hour.Milliseconds()
	})
	if isRetained && isTakenNow {
		offset, err := m.send(l, b)
		m.must(err)
		m.require(offset == b.Offset, "a repeat of the batch at %d@%d is told offset %d", l.number, b.Offset, offset)
	}
}

// transactionalProducers write to the partitions that are copied here.
var transactionalProducers = []int64{7, 8}

// copyBatches copies from a partition that has gaps, and transactions that interleave.
func (m *topicModel) copyBatches() {
	l := m.drawLog()
	for range 1 + m.random.IntN(5) {
		id := oneOf(m, transactionalProducers...)
		b := wiretest.Batch{Offset: l.end + oneOf[int64](m, 0, 0, 3), Records: m.drawRecords(), Producer: wiretest.NoProducer, Compressed: m.mayCompress()}
		outcome := committed
		if !m.oneIn(4) {
			b.Producer = id
			b.Transactional = true
			outcome = undecided
		}
		m.copyBatch(l, b, func() { m.stored(l, b.Offset, b.Records, outcome, b.Producer) })
		if m.oneIn(2) {
			m.endTransaction(l, id)
		}
	}
	if !m.oneIn(3) {
		m.endTransactionsOf(l)
	}
}

func (m *topicModel) copyBatch(l *modelLog, b wiretest.Batch, noteStored func()) {
	err := m.underBudget(sizeOf(b.Records), func() error {
		_, _, err := l.partition.AppendReplica(b.Encode())
		return err
	})
	if !isOverBudget(err) {
		m.must(err)
		noteStored()
	}
	m.checkWhatMadeRoom()
}

func (m *topicModel) endTransactions() {
	for _, l := range m.logs {
		m.endTransactionsOf(l)
	}
}

func (m *topicModel) endTransactionsOf(l *modelLog) {
	for _, id := range transactionalProducers {
		m.endTransaction(l, id)
	}
}

func (m *topicModel) endTransaction(l *modelLog, id int64) {
	isOpen := func(e entry) bool { return e.producer == id && e.fate == undecided }
	if !slices.ContainsFunc(l.entries, isOpen) {
		return
	}
	outcome := rapid.SampledFrom([]fate{committed, aborted}).Draw(m.t, "outcome")
	decide := func() {
		for i, e := range l.entries {
			if isOpen(e) {
				l.entries[i].fate = outcome
			}
		}
		l.end++
	}
	m.copyBatch(l, wiretest.Marker(l.end, m.now(), id, outcome == committed), func() { m.change(l, decide) })
}
