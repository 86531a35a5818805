package txn

import (
	"maps"

	"topicfs/engine/partition"
)

// This file has what deleting a group needs of the offsets that are pending in transactions.

// HasOffsets reports whether a transaction that has yet to finish is to move a cursor of this name, in any partition.
func (c *Coordinator) HasOffsets(cursor string) bool {
	c.Start()
	c.mu.Lock()
	defer c.mu.Unlock()
	for key := range c.pending {
		if key.Name == cursor {
			return true
		}
	}
	return false
}

// DropOffsets durably takes the cursors of a name out of the open transactions, in the partitions that isWanted
// chooses. Their commits then do not bring back an offset that has been deleted.
func (c *Coordinator) DropOffsets(cursor string, isWanted func(partition string) bool) error {
	if !c.HasOffsets(cursor) {
		return nil
	}
	if err := c.enter(); err != nil {
		return err
	}
	defer c.leave()
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, t := range c.live {
		if t.checkOpen() == nil {
			c.countPending(t, -1)
			maps.DeleteFunc(t.cursors, func(key cursorKey, _ partition.Cursor) bool { return key.Name == cursor && isWanted(key.Partition) })
			c.countPending(t, +1)
		}
	}
	c.noteLogIsBehind()
	return c.prepareLog()
}
