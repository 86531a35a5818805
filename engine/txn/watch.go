package txn

import (
	"topicfs/engine/partition"
	"topicfs/internal/sys/fault"
)

// Watcher is told of each partition that a commit is about to change. A snapshot notes the partition as it is at
// that moment, unless it has done so already. So it has all of each commit from before the watch, and none of a later one.
type Watcher struct {
	c      *Coordinator
	before func(*partition.Partition)
}

// Watch waits for the commits that are half way, and then has before called until Close. It fails if a disk
// error has stopped a commit half way.
func (c *Coordinator) Watch(before func(*partition.Partition)) (*Watcher, error) {
	c.Start()
	if err := c.checkNoneLeft(); err != nil {
		return nil, err
	}
	c.completing.Lock()
	defer c.completing.Unlock()
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, t := range c.live {
		if t.isHalfDone {
			return nil, fault.Of(ErrUnfinished, "transaction %.200q is committed, but a disk error has kept it from some of its partitions", t.name)
		}
	}
	w := &Watcher{c, before}
	c.watchers[w] = true
	return w, nil
}

// checkNoneLeft fails if a commit from before the start may be missing from a partition that is loaded.
func (c *Coordinator) checkNoneLeft() error {
	for _, p := range c.store.Partitions() {
		if err := c.checkRecovered(p.Name()); err != nil && p.IsLoaded() {
			return err
		}
	}
	return nil
}

// Close ends the watch. No call of before is under way once it returns.
func (w *Watcher) Close() {
	w.c.completing.Lock()
	defer w.c.completing.Unlock()
	delete(w.c.watchers, w)
}

// tellWatchers is called with completing held.
func (c *Coordinator) tellWatchers(names []string) {
	for w := range c.watchers {
		for _, name := range names {
			if p := c.store.Partition(name); p != nil && p.IsLoaded() {
				w.before(p)
			}
		}
	}
}
