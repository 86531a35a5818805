package txn

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"topicfs/engine/partition"
	"topicfs/internal/data/datadir"
	"topicfs/internal/data/record"
	"topicfs/internal/sys/fault"
	"topicfs/internal/sys/handover"
)

// Load reads the coordinator's log, once the partitions of a writable store have been loaded. It changes no
// partition: that is left to Start.
func (c *Coordinator) Load() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	isTakenOver := c.stash.Get(wholeLogKey) != nil
	hasHoles, err := c.log.load(c.apply, !isTakenOver)
	if err == nil { // The version is raised before the log is made, so it can be high with no log.
		c.isInUse, err = c.log.hasVersion(datadir.VersionUntidy)
	}
	if err != nil {
		return fmt.Errorf("cannot read the log of transactions: %w", err)
	}
	if hasHoles {
		c.report("", fmt.Errorf("a part of %s is damaged, or was lost in a power cut; the transactions that were open are aborted", c.log.path()))
	}
	if !isTakenOver || hasHoles {
		c.fenceOpen(hasHoles)
	}
	c.refusal = nil
	return nil
}

// fenceOpen fences the holders that have a transaction open, since some of its records may be lost. Those
// transactions are then aborted like any that nobody owns. The caller holds mu.
func (c *Coordinator) fenceOpen(hasHoles bool) {
	c.stash.Apply(handover.Delete(wholeLogKey))
	for _, name := range slices.Sorted(maps.Keys(c.holders)) {
		if h := c.holders[name]; h.State == Ongoing {
			h.current = nil
			h.holderState = c.nextState(h, CompleteAbort, true)
			c.logOrCatchUp(entry{Holder: &h.holderState})
		}
	}
	if hasHoles {
		_ = c.rewriteLog() // If the holes stay, the next process only fences again.
	} else if c.log.file != nil && !c.log.isBroken.Load() {
		c.stash.Apply(handover.Put(wholeLogKey, true))
	}
}

// Start ends the transactions that the last process left, but for those that can go on. The first use of the
// coordinator does so too. It must wait until a restart has restored the open files, since they take
// whatever follows their last append for their own records.
func (c *Coordinator) Start() {
	if c.enter() == nil {
		c.leave()
	}
}

func (c *Coordinator) start() {
	c.recovering.Lock()
	defer c.recovering.Unlock()
	if !c.hasStarted {
		c.hasStarted = true
		c.takeOverHolders()
		c.findUnrecovered()
		c.recoverAllLocked()
	}
}

// takeOverHolders goes on with the holders' open transactions.
func (c *Coordinator) takeOverHolders() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, h := range c.holders {
		if h.State == Ongoing {
			c.makeLive(h.current, min(h.Timeout, h.Timeout-c.clock.Now().Sub(h.Since)))
		}
	}
}

// findUnrecovered lists the partitions that recovery must look at. The caller holds recovering.
func (c *Coordinator) findUnrecovered() {
	for _, p := range c.store.Partitions() {
		if !p.IsLoaded() || len(p.OpenTransactions()) > 0 {
			c.unrecovered[p.Name()] = true
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, d := range c.decisions {
		for _, cursor := range d.Cursors {
			c.unrecovered[cursor.Partition] = true
		}
	}
}

func (c *Coordinator) recoverAll() {
	c.recovering.Lock()
	defer c.recovering.Unlock()
	c.recoverAllLocked()
}

// recoverAllLocked recovers each partition that is loaded. After a disk error it has that done again later.
func (c *Coordinator) recoverAllLocked() {
	var failure error
	for _, name := range slices.Sorted(maps.Keys(c.unrecovered)) {
		if err := c.recoverLocked(name); err != nil && !errors.Is(err, errNotLoaded) {
			failure = errors.Join(failure, err)
		}
	}
	c.isRecovered.Store(len(c.unrecovered) == 0)
	if failure == nil {
		return
	}
	if c.recoveryTimer == nil {
		c.report("", fmt.Errorf("transactions from before the start cannot be ended yet: %w", failure))
	} else {
		c.recoveryTimer.Stop()
	}
	c.recoveryTimer = c.later(retryDelay, c.recoverAll)
}

// PartitionLoaded must be called when a partition is loaded after the store has opened.
func (c *Coordinator) PartitionLoaded() {
	c.recovering.Lock()
	hasStarted := c.hasStarted
	c.recovering.Unlock()
	if hasStarted && c.enter() == nil {
		defer c.leave()
		c.recoverAll()
	}
}

func (c *Coordinator) hasRecovered(name string) bool {
	c.recovering.Lock()
	defer c.recovering.Unlock()
	return !c.unrecovered[name]
}

// checkRecovered fails if a partition may still have an earlier transaction open, which a new one must not join.
func (c *Coordinator) checkRecovered(name string) error {
	if c.isRecovered.Load() || c.hasRecovered(name) {
		return nil
	}
	return fault.Of(ErrEnding, "%s has a transaction from before the start that cannot be ended yet", name)
}

// recoverLocked ends the transactions that the last process left open in a partition, and saves the cursors
// there that it had committed. The caller holds recovering.
func (c *Coordinator) recoverLocked(name string) error {
	err := c.withPartition(name, func(p *partition.Partition) error {
		for _, open := range p.OpenTransactions() {
			if err := c.endLeftOpen(p, open); err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		return err
	}
	for _, d := range c.finishedDecisions() {
		if err := c.saveLeftCursors(d, name); err != nil {
			return err
		}
	}
	delete(c.unrecovered, name)
	return nil
}

func (c *Coordinator) endLeftOpen(p *partition.Partition, open partition.OpenTransaction) error {
	c.mu.Lock()
	goesOn := false
	if t := c.live[open.Producer.ID]; t != nil {
		goesOn = t.partitions[p.Name()]
	}
	var committed *record.Producer
	for _, d := range c.decisions {
		if first, found := d.Firsts[p.Name()]; found && first == open.First && d.Producer.ID == open.Producer.ID {
			committed = &d.Producer
		}
	}
	c.mu.Unlock()
	switch {
	case goesOn || !open.Producer.IsCoordinatedHere():
		return nil
	case committed == nil:
		return p.EndTransaction(open.Producer, false)
	}
	if err := c.syncLog(); err != nil {
		return err
	}
	return p.EndTransaction(*committed, true)
}

func (c *Coordinator) saveLeftCursors(d *decision, name string) error {
	c.mu.Lock()
	cursors := slices.DeleteFunc(slices.Clone(d.Cursors), func(cursor savedCursor) bool { return cursor.Partition != name })
	c.mu.Unlock()
	if len(cursors) == 0 {
		return nil
	}
	if err := c.syncLog(); err != nil {
		return err
	}
	return c.saveCursors(d, cursors)
}
