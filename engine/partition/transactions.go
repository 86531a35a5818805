package partition

import (
	"cmp"
	"time"

	"topicfs/internal/data/record"
	"topicfs/internal/syntax/settings"
)

// This file is a partition's side of the transactions that package txn coordinates.

// Transaction is what an append needs of the transaction that it is part of.
type Transaction interface {
	// Join is called before each append, with no lock held. From then on, the partition is sure to get the transaction's marker.
	Join(p *Partition) error
	// CheckOpen is called under the lock that writing the marker takes too. It fails once the transaction is ending.
	CheckOpen() error
	Producer() record.Producer
}

// Within returns a writer whose appends are part of a transaction.
func (p *Partition) Within(t Transaction) Writer { return Writer{p: p, transaction: t} }

// enterTransaction checks that a batch of t may be written now. The caller holds the appender's mu.
func (a *appender) enterTransaction(t Transaction) error {
	if err := t.CheckOpen(); err != nil {
		return err
	}
	return a.durability.allow(features{transactions: true})
}

// OpenTransaction is a transaction that has records in a partition, and no marker yet.
type OpenTransaction struct {
	Producer record.Producer
	// First is the offset of its first record.
	First int64
}

// OpenTransactions returns the partition's open transactions, oldest first. It never waits for an append. The
// caller must not change the slice.
func (p *Partition) OpenTransactions() []OpenTransaction { return *p.producers.openInOrder.Load() }

func byFirstOffset(a, b OpenTransaction) int { return cmp.Compare(a.First, b.First) }

// TransactionOf waits for any append under way, and then returns where a producer's open transaction begins.
func (p *Partition) TransactionOf(producer int64) (first int64, isOpen bool) {
	p.appender.mu.Lock()
	defer p.appender.mu.Unlock()
	open, isOpen := p.producers.open[producer]
	return open.First, isOpen
}

// SyncTo puts the records below an offset on the disk, unless they are there already.
func (p *Partition) SyncTo(offset int64) error {
	if offset <= p.durability.syncedEnd.Load() {
		return nil
	}
	return p.Sync()
}

// EndTransaction appends the marker that commits or aborts a producer's transaction. It does not wait for
// the disk, and works on a full disk too.
func (p *Partition) EndTransaction(producer record.Producer, commits bool) error {
	return p.appender.whileIdle(func() error { return p.appender.writeMarker(producer, commits) })
}

func (a *appender) writeMarker(producer record.Producer, commits bool) error {
	if err := a.Writable(); err != nil {
		return err
	}
	if err := a.durability.allow(features{transactions: true}); err != nil {
		return err
	}
	now := a.dir.Clock.Now()
	buf, batches := markerAt(producer, commits, now)
	a.assignOffsets(buf, batches)
	return a.store.Reserve.Spend(func() error {
		_, err := a.writeUsingReserve(buf, batches, a.dir.Settings(), now)
		return err
	})
}

func markerAt(producer record.Producer, commits bool, now time.Time) ([]byte, []record.Built) {
	marker := record.NewMarker(producer, commits, now.UnixMilli())
	built := record.Built{Size: len(marker), Span: 1}
	built.Dates.Add(now.UnixMilli())
	return marker, []record.Built{built}
}

// AbortForeign aborts open transactions that no coordinator of this store will end, because a copy or a Kafka
// broker has left them. isWanted chooses among them by producer id. It does not wait for the disk.
func (p *Partition) AbortForeign(isWanted func(producer int64) bool) error {
	return p.appender.run(Need{}, func(*settings.Settings, time.Time) error {
		for _, open := range p.OpenTransactions() {
			if open.Producer.IsCoordinatedHere() || !isWanted(open.Producer.ID) {
				continue
			}
			if err := p.appender.writeMarker(open.Producer, false); err != nil {
				return err
			}
			p.appender.noteResult(0, nil) // Appends were refused for this transaction.
		}
		return nil
	})
}

// AbortTransactions durably aborts every open transaction that no coordinator of this store will end. Its
// records stay hidden, and those after them become visible.
func (p *Partition) AbortTransactions() error {
	return cmp.Or(p.AbortForeign(func(int64) bool { return true }), p.Sync())
}
