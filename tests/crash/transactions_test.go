package crash

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"topicfs/engine"
	"topicfs/engine/partition"
	"topicfs/engine/txn"
	"topicfs/internal/data/datadir"
	"topicfs/internal/data/record"
	"topicfs/internal/kafka/wiretest"
	"topicfs/internal/sys/vfs"
	"topicfs/internal/sys/vfs/crashfs"
)

// A deal is a transaction that takes one record of pay/2, and puts a record into each of pay/0 and pay/1. Recovery
// adds markers there, so those partitions are not in the ledger by offset, as others are.
const (
	payTopic   = "pay"
	payInput   = 2
	payOutputs = 2
	payCursor  = "stage"
	// payRemoved is a partition that only one scenario has. Its second deal has a record there too.
	payRemoved = 3
)

type outcome int

const (
	mustAbort outcome = iota
	mayCommit
	mustCommit
)

type deal struct {
	value   string
	outcome outcome
	// These are for a Kafka client, which goes on after a crash from the first step that has had no answer.
	claim  txn.Claim
	offset int64
	step   int
	isOpen bool
}

func withPay(w *world) {
	filled(nil, "a")(w)
	w.createTopic(payTopic)
	w.configure(payTopic, config{"segment.bytes": "1500"})
	for number := range payInput + 1 {
		w.createPartition(fmt.Sprint(payTopic, "/", number))
	}
	w.paying(func(_ *txn.Coordinator, pay []*partition.Partition) error {
		return pay[payInput].SetCursor(payCursor, 0)
	})
}

func (w *world) paying(do func(*txn.Coordinator, []*partition.Partition) error) {
	w.withTopic(payTopic, func(t *engine.Topic) error {
		var pay []*partition.Partition
		for number := range payInput + 1 {
			p, err := t.Partition(context.Background(), number)
			if err != nil {
				return err
			}
			pay = append(pay, p)
		}
		return do(w.store.Transactions(), pay)
	})
}

// newDeal appends the record that a deal is to take, and does not sync it.
func (w *world) newDeal(c *txn.Coordinator, input *partition.Partition) error {
	if c.IsPending(input, payCursor) {
		return txn.ErrEnding
	}
	offset, err := input.CursorOffset(payCursor)
	if err != nil {
		return err
	}
	records := w.newRecords("k", usualValueSize)
	if _, err := input.Append(records...); err != nil {
		return err
	}
	w.deals = append(slices.Clone(w.deals), deal{value: string(records[0].Value), offset: offset})
	return nil
}

func (w *world) lastDeal() deal { return w.deals[len(w.deals)-1] }

func (w *world) changeDeal(change func(*deal)) {
	deals := slices.Clone(w.deals)
	change(&deals[len(deals)-1])
	w.deals = deals
}

// committing keeps the ledger around a call that commits the last deal.
func (w *world) committing(commit func() error) error {
	w.changeDeal(func(d *deal) { d.outcome = max(d.outcome, mayCommit) })
	err := commit()
	if err == nil {
		w.changeDeal(func(d *deal) { d.outcome = mustCommit })
	} else if errors.Is(err, txn.ErrAborted) {
		w.changeDeal(func(d *deal) { d.outcome = mustAbort })
	}
	return err
}

// beginDirectly begins a deal as consume does, and appends its records.
func (w *world) beginDirectly(c *txn.Coordinator, pay []*partition.Partition) (*txn.Direct, error) {
	if err := w.newDeal(c, pay[payInput]); err != nil {
		return nil, err
	}
	direct, err := c.Begin(pay[payInput], payCursor)
	if err != nil {
		return nil, err
	}
	for _, p := range pay[:payOutputs] {
		if _, err := direct.Writer(p).Append(record.Record{Value: []byte(w.lastDeal().value)}); err != nil {
			direct.Abort()
			return nil, err
		}
	}
	return direct, nil
}

// dealDirectly makes a deal as consume does. It runs meanwhile, which may be nil, before the end.
func (w *world) dealDirectly(commits bool, meanwhile func()) {
	w.paying(func(c *txn.Coordinator, pay []*partition.Partition) error {
		direct, err := w.beginDirectly(c, pay)
		if err != nil {
			return err
		}
		defer direct.Abort()
		d := w.lastDeal()
		if meanwhile != nil {
			meanwhile()
		}
		if !commits {
			return nil
		}
		return w.committing(func() error { return direct.Commit(d.offset, d.offset+1) })
	})
}

// dealDuringARemoval commits a deal when one of its partitions has been removed, but that is not synced yet.
func (w *world) dealDuringARemoval() {
	w.paying(func(c *txn.Coordinator, pay []*partition.Partition) error {
		direct, err := w.beginDirectly(c, pay)
		if err != nil {
			return err
		}
		defer direct.Abort()
		d := w.lastDeal()
		w.withTopic(payTopic, func(t *engine.Topic) error {
			p, err := t.Partition(context.Background(), payRemoved)
			if err != nil {
				return err
			}
			if _, err := direct.Writer(p).Append(record.Record{Value: []byte(d.value)}); err != nil {
				return err
			}
			before := w.disk.Before
			defer func() { w.disk.Before = before }()
			w.disk.Before = func(call crashfs.Call) error {
				if call.Op == crashfs.SyncDir && !t.HasPartition(payRemoved) {
					w.disk.Before = before
					w.ok(w.committing(func() error { return direct.Commit(d.offset, d.offset+1) }))
				}
				return before(call)
			}
			w.dropPartition(p.Name())
			return nil
		})
		return nil
	})
}

// These are the steps of a Kafka client's deal. Those before offsetStep each write to a partition.
const (
	offsetStep = payOutputs + iota
	endStep
)

// beginDeal has a Kafka client begin a deal, and stop before a step.
func (w *world) beginDeal(until int) {
	w.paying(func(c *txn.Coordinator, pay []*partition.Partition) error {
		producer, err := c.Init("client", time.Minute, nil)
		if err != nil {
			return err
		}
		if err := w.newDeal(c, pay[payInput]); err != nil {
			return err
		}
		if err := pay[payInput].Sync(); err != nil { // After a power cut, the client could otherwise commit an offset that is lost.
			return err
		}
		w.changeDeal(func(d *deal) { d.claim, d.isOpen = txn.Claim{Name: "client", Producer: producer}, true })
		return w.stepDeal(c, pay, until)
	})
}

func (w *world) stepDeal(c *txn.Coordinator, pay []*partition.Partition, until int) (err error) {
	for d := w.lastDeal(); d.step < until && err == nil; d = w.lastDeal() {
		switch d.step {
		case endStep:
			err = w.committing(func() error {
				_, err := c.End(d.claim, txn.Ending{Commits: true, Bumps: true})
				return err
			})
		case offsetStep:
			err = c.AddOffsets(d.claim, txn.MayJoin, txn.Offset{Partition: pay[payInput], Cursor: payCursor, To: partition.Cursor{Offset: d.offset + 1}})
		default:
			err = w.produceDeal(c, pay[d.step], d)
		}
		w.changeDeal(func(d *deal) {
			d.step++
			d.isOpen = err == nil && d.step <= endStep
		})
	}
	return err
}

func (w *world) produceDeal(c *txn.Coordinator, p *partition.Partition, d deal) error {
	admitted, err := c.Admit(d.claim, txn.MayJoin, p)
	if err != nil {
		return err
	}
	records := []record.Record{{Value: []byte(d.value), Timestamp: 1}}
	b := record.Batch(wiretest.Batch{Transactional: true, Records: records}.Encode())
	b.SetProducer(d.claim.Producer, 0)
	_, err = p.Within(admitted).Produce(context.Background(), b)
	return err
}

func (w *world) hasOpenDeal() bool { return len(w.deals) > 0 && w.lastDeal().isOpen }

// finishDeal has the client go on to its commit, and returns why that failed.
func (w *world) finishDeal() (err error) {
	if w.hasOpenDeal() {
		w.paying(func(c *txn.Coordinator, pay []*partition.Partition) error {
			err = w.stepDeal(c, pay, endStep+1)
			return nil
		})
	}
	return err
}

// abortDeal has the client abort. It first makes the coordinator's log grow by so many bytes.
func (w *world) abortDeal(padding int) {
	if !w.hasOpenDeal() {
		return
	}
	w.changeDeal(func(d *deal) { d.isOpen = false })
	w.paying(func(c *txn.Coordinator, pay []*partition.Partition) error {
		claim := w.lastDeal().claim
		note := partition.Cursor{Note: strings.Repeat("x", padding)}
		err := c.AddOffsets(claim, txn.MayJoin, txn.Offset{Partition: pay[payInput], Cursor: payCursor, To: note})
		_, endErr := c.End(claim, txn.Ending{Bumps: true})
		return errors.Join(err, endErr)
	})
}

// appendPlainly durably appends a record to pay/0 that is part of no deal.
func (w *world) appendPlainly() {
	w.paying(func(_ *txn.Coordinator, pay []*partition.Partition) error {
		records := w.newRecords("plain", 10)
		_, err := pay[0].Append(records...)
		if err == nil {
			err = pay[0].Sync()
		}
		if err == nil {
			w.plainPay = append(slices.Clip(w.plainPay), string(records[0].Value))
		}
		return err
	})
}

// checkDealsInNextWorker requires that a client's open transaction goes on through the death of a worker.
func (w *world) checkDealsInNextWorker() {
	if w.left == nil || len(w.deals) == 0 {
		return
	}
	next := w.killed(0)
	next.openWithStash()
	next.memory.Resumed()
	next.ok(next.finishDeal())
	next.clock.Advance(time.Minute) // A client that was about to abort leaves its transaction to the time-out.
	next.checkDeals()
	if next.close(); next.verdict() != nil {
		w.breaks("in the next worker: %w", next.verdict())
	}
}

// checkDeals lets a client go on with its transaction, and then requires that each deal is whole or absent.
func (w *world) checkDeals() {
	if len(w.deals) == 0 || w.failing { // A failing disk can keep markers waiting.
		return
	}
	_ = w.finishDeal() // It may have been fenced, but must not commit a part.
	w.paying(func(_ *txn.Coordinator, pay []*partition.Partition) error {
		shown := map[string]int{}
		for _, p := range pay[:payOutputs] {
			records, err := readRecords(p, record.Offsets(0, record.NoEnd))
			if err != nil {
				return err
			}
			for _, r := range records {
				shown[string(r.Value)]++
			}
			if p.End() < p.LogEnd() {
				w.breaks("%s still has a transaction open", p.Name())
			}
		}
		for _, value := range w.plainPay {
			if shown[value] != 1 {
				w.breaks("a plain record is shown %d times", shown[value])
			}
		}
		offset, err := pay[payInput].CursorOffset(payCursor)
		if committed := w.settleDeals(shown); err == nil && offset != committed {
			w.breaks("%d deals are committed, and the cursor is at %d", committed, offset)
		}
		return err
	})
	w.withTopic(payTopic, func(t *engine.Topic) error {
		p := t.LoadedPartition(payRemoved)
		if p == nil || len(w.deals) < 2 || w.deals[1].outcome != mustCommit {
			return nil
		}
		records, err := readRecords(p, record.Offsets(0, record.NoEnd))
		if err == nil && len(records) == 0 {
			w.breaks("%s is back without its part of a deal", p.Name())
		}
		return err
	})
}

// settleDeals checks how often each deal's value is shown, expects the same from then on, and counts those that are committed.
func (w *world) settleDeals(shown map[string]int) (committed int64) {
	deals := slices.Clone(w.deals)
	for i, d := range deals {
		switch count := shown[d.value]; {
		case count == payOutputs && d.outcome != mustAbort:
			deals[i].outcome = mustCommit
			committed++
		case count == 0 && d.outcome != mustCommit:
			deals[i].outcome = mustAbort
		default:
			w.breaks("deal %d has %d of its %d records, and its outcome was to be %d", i, count, payOutputs, d.outcome)
		}
	}
	w.deals = deals
	return committed
}

// checkOldReleasesAreKeptOut requires that a store which shows a deal in part has a version that they refuse.
func (w *world) checkOldReleasesAreKeptOut() {
	if version, _ := vfs.ReadFile(w.disk, w.dir+"/"+datadir.VersionFile); len(w.deals) == 0 || string(version) != datadir.Version {
		return
	}
	old := w.killed(0)
	if err := datadir.RemoveIfPresent(old.disk, w.dir+"/"+datadir.TransactionsFile); !w.ok(err) {
		return
	}
	old.open()
	old.checkDeals()
	if old.close(); old.verdict() != nil {
		w.breaks("with no log of transactions: %w", old.verdict())
	}
}

var transactionScenarios = []scenario{
	{name: "direct transactions", thinning: 2, setup: withPay, run: func(w *world) {
		w.open()
		w.dealDirectly(true, w.appendPlainly)
		w.dealDirectly(false, w.appendPlainly)
		w.dealDirectly(true, nil)
		w.close()
	}},
	{name: "a client's transactions", thinning: 3, setup: withPay, run: func(w *world) {
		w.openWithStash()
		w.beginDeal(endStep + 1)
		w.beginDeal(offsetStep)
		w.abortDeal(0)
		w.beginDeal(1)
		w.wait()
		w.ok(w.finishDeal())
	}},
	{name: "a transaction that is fenced or times out", thinning: 3, setup: withPay, run: func(w *world) {
		w.open()
		w.beginDeal(endStep)
		w.appendPlainly()
		w.beginDeal(endStep)
		w.clock.Advance(time.Minute)
	}},
	{name: "shortening the log of transactions", thinning: 7, setup: withPay, run: func(w *world) {
		w.open()
		w.dealDirectly(true, nil)
		w.beginDeal(0)
		w.abortDeal(1 << 20)
		if info, err := w.disk.Stat(dataDir + "/" + datadir.TransactionsFile); !w.failing && w.ok(err) && info.Size() > 1000 {
			w.breaks("the log of transactions has %d bytes", info.Size())
		}
	}},
	{name: "recovery of a commit", setup: withPay, crash: func(w *world) *world {
		return w.killedBefore("sync "+dataDir+"/"+datadir.TransactionsFile, func() { w.open(); w.dealDirectly(true, nil) })
	}, run: (*world).recover},
	{name: "a commit during a removal", thinning: 3, setup: func(w *world) {
		withPay(w)
		w.createPartition(fmt.Sprint(payTopic, "/", payRemoved))
	}, run: func(w *world) {
		w.open()
		w.dealDirectly(true, nil) // The first commit makes the log, and so syncs the data directory anyway.
		w.dealDuringARemoval()
	}},
	{name: "a snapshot in a transaction", thinning: 3, setup: withPay, run: func(w *world) {
		w.open()
		w.dealDirectly(true, nil)
		w.dealDirectly(true, func() { w.appendPlainly(); w.snapshot() })
	}},
}
