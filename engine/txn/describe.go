package txn

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"time"

	"topicfs/engine/partition"
	"topicfs/internal/data/record"
)

// Description is a holder as Kafka's tools show it.
type Description struct {
	Name     string
	Producer record.Producer
	State    State
	Timeout  time.Duration
	// Since is when its last transaction began or ended, or when it was last given out.
	Since time.Time
	// Began and Partitions are about its transaction, and are zero if none is open or ending.
	Began      time.Time
	Partitions []string
}

func (h *holder) describe() Description {
	d := Description{Name: h.Name, Producer: h.Producer, State: h.shownState(), Timeout: h.Timeout, Since: h.Since}
	if t := h.current; t != nil {
		d.Began, d.Partitions = t.began, t.partitionNames()
	}
	return d
}

// Describe describes the holder of a name.
func (c *Coordinator) Describe(name string) (_ Description, found bool) {
	c.Start()
	c.mu.Lock()
	defer c.mu.Unlock()
	if h := c.holders[name]; h != nil {
		return h.describe(), true
	}
	return Description{}, false
}

// Holders describes all holders, in order of name.
func (c *Coordinator) Holders() (all []Description) {
	c.Start()
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, name := range slices.Sorted(maps.Keys(c.holders)) {
		all = append(all, c.holders[name].describe())
	}
	return all
}

// IsPending reports whether a transaction that has yet to finish is to move a cursor.
func (c *Coordinator) IsPending(p *partition.Partition, cursor string) bool {
	c.Start()
	if c.checkRecovered(p.Name()) != nil {
		return true
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.pending[cursorKey{p.Name(), cursor}] > 0
}

// Open is a transaction that holds a partition's readers back.
type Open struct {
	partition.OpenTransaction
	// Name is its holder's, or for a direct transaction the path of its cursor. It and Began are zero if no
	// coordinator here will end it, as for one that a copy has left open.
	Name  string
	Began time.Time
}

// OpenIn returns the transactions that are open in a partition, oldest first.
func (c *Coordinator) OpenIn(p *partition.Partition) (all []Open) {
	inPartition := p.OpenTransactions()
	if len(inPartition) == 0 {
		return nil
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, open := range inPartition {
		described := Open{OpenTransaction: open}
		if t := c.live[open.Producer.ID]; t != nil {
			described.Name, described.Began = t.name, t.began
		}
		all = append(all, described)
	}
	return all
}

var errAbortedByHand = errors.New("an administrator asked for that")

// AbortIn durably aborts the transactions that are open in a partition, in all their partitions, and fences
// their holders. One that is being committed is finished instead.
func (c *Coordinator) AbortIn(p *partition.Partition) (failure error) {
	for _, open := range p.OpenTransactions() {
		failure = errors.Join(failure, c.AbortProducer(p, open.Producer.ID))
	}
	return cmp.Or(failure, p.Sync())
}

// AbortProducer is AbortIn for one producer's transaction, and does not wait for the disk.
func (c *Coordinator) AbortProducer(p *partition.Partition, id int64) error {
	if !(record.Producer{ID: id}).IsCoordinatedHere() {
		return p.AbortForeign(func(other int64) bool { return other == id })
	}
	if err := c.enter(); err != nil {
		return err
	}
	defer c.leave()
	c.mu.Lock()
	t := c.live[id]
	if t != nil && t.checkOpen() == nil {
		c.closeToAbort(t, errAbortedByHand, true)
	}
	isUndecided := t != nil && t.isCommitting && t.decision == nil
	c.mu.Unlock()
	switch {
	case t == nil:
		return c.checkRecovered(p.Name())
	case isUndecided:
		return ErrEnding
	}
	return c.finish(t)
}
