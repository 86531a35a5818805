package partition

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"topicfs/engine/segmentset"
	"topicfs/internal/data/datadir"
	"topicfs/internal/data/record"
	"topicfs/internal/syntax/name"
	"topicfs/internal/sys/fault"
)

// maxCursors bounds the cost of a change, which writes all of a partition's cursors again.
const maxCursors = 1000

// Cursor is a consumer's saved offset.
type Cursor struct {
	Offset int64     `json:"offset"`
	Saved  time.Time `json:"saved"`
	// Note is the metadata that a Kafka client committed with the offset.
	Note string `json:"note,omitempty"`
	// Group is the id of its consumer group, if that is too long for the cursor's name.
	Group string `json:"group,omitempty"`
}

// cursors owns the offsets that a partition's consumers have saved, and their file.
//
// Its invariant: a change is seen only once it is on the disk, and no cursor lies past
// the synced records.
type cursors struct {
	*common
	mu    sync.Mutex                        // held for each change
	saved atomic.Pointer[map[string]Cursor] // replaced whole under mu, and read without it
}

func newCursors(shared *common) *cursors {
	c := &cursors{common: shared}
	c.saved.Store(&map[string]Cursor{})
	return c
}

func (c *cursors) all() map[string]Cursor { return *c.saved.Load() }

// Cursors returns the names of the partition's cursors, in order.
func (p *Partition) Cursors() []string { return slices.Sorted(maps.Keys(p.cursors.all())) }

// Cursor returns the named cursor. Retention may have overtaken it.
func (p *Partition) Cursor(cursor string) (Cursor, error) {
	c, ok := p.cursors.all()[cursor]
	if !ok {
		return c, fault.Of(ErrNoCursor, "there is no cursor %q", cursor)
	}
	return c, nil
}

// CursorOffset returns the named cursor's offset.
func (p *Partition) CursorOffset(cursor string) (int64, error) {
	c, err := p.Cursor(cursor)
	return c.Offset, err
}

// SetCursor durably saves an offset from Start to End under a name. It first
// syncs the records below it, so that the cursor cannot outlive them.
func (p *Partition) SetCursor(cursor string, offset int64) error {
	if err := cmp.Or(name.CheckCursor(cursor), p.segments.CheckRange(offset, record.NoEnd)); err != nil {
		return err
	}
	return p.saveCursor(cursor, Cursor{Offset: offset, Group: p.cursors.all()[cursor].Group})
}

// Commit is SetCursor for a consumer group, whose offset may lie before the start or past an open transaction.
func (p *Partition) Commit(cursor string, saved Cursor) error {
	if end := p.LogEnd(); saved.Offset < 0 || saved.Offset > end {
		return segmentset.PastTheEnd(saved.Offset, p.Start(), end)
	}
	return p.saveCursor(cursor, saved)
}

func (p *Partition) saveCursor(cursor string, saved Cursor) error {
	if saved.Saved = p.dir.Clock.Now().UTC(); saved.Offset > p.durability.syncedEnd.Load() {
		if err := p.Sync(); err != nil {
			return err
		}
	}
	return p.cursors.change(func(cursors map[string]Cursor) error {
		if cursors[cursor] = saved; len(cursors) > maxCursors {
			return fault.Of(ErrTooManyCursors, "a partition has at most %d cursors; remove one", maxCursors)
		}
		return nil
	})
}

// RemoveCursor durably removes a cursor.
func (p *Partition) RemoveCursor(cursor string) error {
	return p.cursors.change(func(cursors map[string]Cursor) error {
		_, err := p.Cursor(cursor)
		delete(cursors, cursor)
		return err
	})
}

func (c *cursors) change(edit func(map[string]Cursor) error) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.dir.ReadOnly {
		return ErrReadOnly
	}
	cursors := maps.Clone(c.all())
	if err := errors.Join(c.dir.Readable(), edit(cursors)); err != nil {
		return err
	}
	return c.save(cursors)
}

func (c *cursors) save(cursors map[string]Cursor) error {
	err := c.dir.ReplaceFile(c.store.Reserve, datadir.CursorsFile, datadir.Envelope(cursors, 0))
	if err == nil {
		c.saved.Store(&cursors)
	}
	return err
}

// load reads the cursors of a log that ends at end. It lowers any that lies past
// that, or its consumer would skip the records that come to have those offsets.
func (c *cursors) load(end int64) error {
	cursors := map[string]Cursor{}
	c.saved.Store(&cursors)
	err := datadir.ReadEnvelope(c.dir.FS, c.dir.PathOf(datadir.CursorsFile), &cursors)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if !datadir.IsLost(err) && err != nil {
		return err
	}
	changed := err != nil
	if changed {
		c.dir.Report(fmt.Errorf("the cursors are lost (%w); consumers will start again from the start", err))
	}
	for cursor, found := range cursors {
		if found.Offset > end {
			c.dir.Report(fmt.Errorf("cursor %s was at %d, past the end, and is lowered to %d", cursor, found.Offset, end))
			cursors[cursor], changed = Cursor{Offset: end, Saved: found.Saved, Group: found.Group}, true
		}
	}
	if c.dir.ReadOnly {
		return nil
	}
	if !changed {
		// The process that saved them may have died before its sync. A failure here must not stop reads.
		if err := c.dir.FS.SyncDir(c.dir.Path); err != nil {
			c.dir.Report(fmt.Errorf("a power cut may undo the last change to a cursor; check the disk: %w", err))
		}
		return nil
	}
	if err != nil {
		_ = c.dir.FS.Link(c.dir.PathOf(datadir.CursorsFile), c.dir.PathOf(datadir.CursorsFile+datadir.DamagedSuffix)) // a copy for the user to look at
	}
	return c.save(cursors)
}
