package crash

import (
	"topicfs/cleaner"
	"topicfs/engine/partition"
	"topicfs/internal/data/record"
)

const (
	// budget leaves about 200 KiB for records, beside the reserve and the headroom.
	budget = 512 << 10
	// largeValueSize makes a record fill a block, so that records and not files use the budget up.
	largeValueSize = 4000
)

func (w *world) writeLarge(partition, keys string) {
	w.writeRecords(partition, w.newRecords(keys, largeValueSize))
}

// openWithBudget holds for each later mount too. The budget may cut events/0 below an offset. A failing
// disk can keep other ways of making room from working, so there it may cut all.
func (w *world) openWithBudget(mayCutBefore int64) {
	if w.failing {
		mayCutBefore = record.NoEnd
	}
	w.maxBytes, w.log(events).deleting = budget, mayCutBefore
	w.open()
}

// noteCuts requires that events/0 has been cut, for good.
func (w *world) noteCuts() {
	w.with(events, func(p *partition.Partition, log *log) error {
		log.deleted = p.Start()
		if log.deleted == 0 && !w.failing {
			w.breaks("the budget has cut nothing")
		}
		return nil
	})
}

// compactingForRoom runs do, which must have the budget compact a partition.
func (w *world) compactingForRoom(path string, do func()) {
	w.with(path, func(p *partition.Partition, log *log) error {
		c := cleaner.Start(w.store, cleaner.Options{Clock: w.clock})
		defer c.Close()
		log.compacting = true
		do()
		if w.failing { // later mounts have no cleaner to finish the work, and would rightly refuse writes
			w.maxBytes = 0
		} else if p.Compacted() == 0 {
			w.breaks("the budget has not compacted %s", path)
		}
		return nil
	})
}

func (w *world) checkBudget() {
	if used, limit := w.store.DiskUse(); used > limit && !w.failing {
		w.breaks("writes leave %d bytes in use, of %d", used, limit)
	}
}
