package txn

import (
	"errors"
	"time"

	"topicfs/engine/partition"
	"topicfs/engine/segmentset"
	"topicfs/internal/data/record"
	"topicfs/internal/sys/fault"
)

// DirectPatience is how long a direct transaction may go without an append, before it counts as abandoned.
const DirectPatience = time.Minute

// Direct is a transaction that appends records and moves one cursor, for a caller in this process. If the
// process ends before Commit has decided it, it is aborted. It is safe for concurrent use.
type Direct struct {
	c      *Coordinator
	t      *transaction
	source *partition.Partition
	cursor string
}

// Begin begins a transaction that is to move a cursor of source. It aborts an earlier one for that cursor.
func (c *Coordinator) Begin(source *partition.Partition, cursor string) (*Direct, error) {
	if err := c.enter(); err != nil {
		return nil, err
	}
	defer c.leave()
	if err := c.checkRecovered(source.Name()); err != nil {
		return nil, err
	}
	// On a full disk its commit would take from the reserve, which those that are open need in order to end.
	if err := c.log.reserve.Require(); err != nil {
		return nil, err
	}
	name := source.Name() + "/cursors/" + cursor
	c.mu.Lock()
	earlier := c.direct[name]
	c.mu.Unlock()
	if earlier != nil {
		c.abort(earlier, errors.New("a newer one has begun for its cursor"))
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.direct[name] != nil {
		return nil, ErrEnding
	}
	if err := c.checkRoomToBegin(); err != nil {
		return nil, err
	}
	producer := c.newProducer()
	if last := len(c.spareIDs) - 1; last >= 0 {
		producer.ID, c.spareIDs = c.spareIDs[last], c.spareIDs[:last]
	}
	t := newTransaction(name, producer, c.clock.Now())
	c.direct[name] = t
	c.makeLive(t, DirectPatience)
	return &Direct{c, t, source, cursor}, nil
}

// Writer returns a writer whose appends to p are part of the transaction. Once that has been aborted, they fail with ErrAborted.
func (d *Direct) Writer(p *partition.Partition) partition.Writer { return p.Within(directMember{d}) }

// directMember implements partition.Transaction, without adding those methods to Direct.
type directMember struct{ *Direct }

func (d directMember) Producer() record.Producer { return d.t.producer }
func (d directMember) CheckOpen() error          { return d.t.checkOpen() }

func (d directMember) Join(p *partition.Partition) error {
	c, t := d.c, d.t
	if err := c.checkRecovered(p.Name()); err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if err := t.checkOpen(); err != nil {
		return err
	}
	t.partitions[p.Name()] = true
	c.abortAfter(t, min(DirectPatience, MaxTimeout-c.clock.Now().Sub(t.began).Abs()))
	return nil
}

// Commit makes the records visible and moves the cursor to an offset, if that is still at from. Once it returns
// nil, both are on the disk. After ErrUnfinished both may yet take effect, and after any other error neither does.
func (d *Direct) Commit(from, to int64) error {
	c := d.c
	if err := c.enter(); err != nil {
		return err
	}
	defer c.leave()
	if err := d.close(from, to); err != nil {
		c.abort(d.t, err)
		return err
	}
	defer c.tidyIfDue()
	return c.commit(d.t, false)
}

func (d *Direct) close(from, to int64) error {
	c, t := d.c, d.t
	c.mu.Lock()
	defer c.mu.Unlock()
	if err := t.checkOpen(); err != nil {
		return err
	}
	key := cursorKey{d.source.Name(), d.cursor}
	cursor, err := d.source.Cursor(d.cursor)
	switch end := d.source.End(); {
	case err != nil:
		return err
	case cursor.Offset != from:
		return fault.Of(ErrCursorMoved, "cursor %s is at %d, not at %d, so nothing was stored", d.cursor, cursor.Offset, from)
	case c.pending[key] > 0:
		return fault.Of(ErrEnding, "another transaction is about to move cursor %s, so nothing was stored", d.cursor)
	case to < from || to > end:
		return segmentset.OutOfRange(d.source.Start(), end, "cursor %s cannot go from %d to %d; the end is %d", d.cursor, from, to, end)
	}
	if err := d.source.Dir().Readable(); err != nil {
		return err
	}
	c.addTo(t, nil, []savedCursor{{cursorKey: key, To: partition.Cursor{Offset: to, Group: cursor.Group}}})
	t.checked = cursor
	c.closeToCommit(t)
	return nil
}

// Abort aborts the transaction, unless it has ended.
func (d *Direct) Abort() {
	if d.c.enter() == nil {
		defer d.c.leave()
		d.c.abort(d.t, errors.New("its user gave it up"))
	}
}
