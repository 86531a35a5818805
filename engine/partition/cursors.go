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

	"topicfs/internal/data/datadir"
	"topicfs/internal/data/record"
	"topicfs/internal/syntax/name"
	"topicfs/internal/sys/fault"
)

// maxCursors bounds the cost of saving a cursor, which writes all of the partition's cursors again.
const maxCursors = 1000

// Cursor is a consumer's saved offset.
type Cursor struct {
	Offset int64     `json:"offset" cbor:"offset,omitempty"`
	Saved  time.Time `json:"saved" cbor:"saved,omitempty"`
	// Note is the metadata that a Kafka client committed with the offset.
	Note string `json:"note,omitempty" cbor:"note,omitempty"`
	// Group is the id of the cursor's consumer group, if that is too long to be the cursor's name.
	Group string `json:"group,omitempty" cbor:"group,omitempty"`
	// Outside is the offset that a Kafka client committed, if that was negative or past the end. Offset is then
	// the start or the end of that moment, so a reader of the files skips no record that comes later.
	Outside int64 `json:"outside,omitempty" cbor:"outside,omitempty"`
	// Epoch is the leader epoch that a Kafka client committed with the offset, if HasEpoch is set.
	Epoch    int32 `json:"epoch,omitempty" cbor:"epoch,omitempty"`
	HasEpoch bool  `json:"has_epoch,omitempty" cbor:"has_epoch,omitempty"`
}

// Committed returns the offset that Kafka's clients are told.
func (c Cursor) Committed() int64 { return cmp.Or(c.Outside, c.Offset) }

// cursors owns the offsets that a partition's consumers have saved, and their file. A change is seen only
// once it is on the disk, and no cursor lies past the synced records.
type cursors struct {
	*common
	mu    sync.Mutex                        // held for each change
	saved atomic.Pointer[map[string]Cursor] // replaced whole under mu, and read without it
}

func (c *cursors) all() map[string]Cursor { return *c.saved.Load() }

// Cursors returns the names of the partition's cursors, in order.
func (p *Partition) Cursors() []string { return slices.Sorted(maps.Keys(p.cursors.all())) }

// AllCursors returns the partition's cursors by name. The map never changes, and the caller must not change it.
func (p *Partition) AllCursors() map[string]Cursor { return p.cursors.all() }

// Cursor returns the named cursor. Its offset may be below Start, if retention has deleted those records since.
func (p *Partition) Cursor(cursor string) (Cursor, error) {
	c, found := p.cursors.all()[cursor]
	if !found {
		return c, fault.Of(ErrNoCursor, "there is no cursor %q", cursor)
	}
	return c, nil
}

// CursorOffset returns the named cursor's offset.
func (p *Partition) CursorOffset(cursor string) (int64, error) {
	c, err := p.Cursor(cursor)
	return c.Offset, err
}

// SetCursor durably saves an offset under a name. The offset must lie from Start to End.
func (p *Partition) SetCursor(cursor string, offset int64) error {
	if err := name.CheckCursor(cursor); err != nil {
		return err
	}
	if err := p.segments.CheckRange(offset, record.NoEnd); err != nil {
		return err
	}
	return p.saveCursor(cursor, Cursor{Offset: offset, Group: p.cursors.all()[cursor].Group})
}

// withinLog returns the cursor for an offset that a Kafka client has committed.
func (p *Partition) withinLog(committed Cursor) Cursor {
	if end := p.LogEnd(); committed.Offset > end {
		committed.Outside = committed.Offset
		committed.Offset = end
	} else if committed.Offset < 0 {
		committed.Outside = committed.Offset
		committed.Offset = p.Start()
	}
	return committed
}

// AdoptOffsets durably saves, by group, the offsets that were committed to a broker. A cursor that was saved
// later stays. If there are too many, the most recent are kept.
func (p *Partition) AdoptOffsets(offsets map[string]Cursor) error {
	if len(offsets) == 0 {
		return nil
	}
	if err := p.Sync(); err != nil {
		return err
	}
	groups := slices.SortedFunc(maps.Keys(offsets), func(a, b string) int { return offsets[b].Saved.Compare(offsets[a].Saved) })
	return p.cursors.change(func(cursors map[string]Cursor) error {
		for _, group := range groups {
			cursor, committed := CursorFor(group, p.withinLog(offsets[group]))
			old, found := cursors[cursor]
			if !found && len(cursors) >= maxCursors {
				p.dir.Report(fault.Of(ErrTooManyCursors, "a partition has at most %d cursors, so group %.200q gets none", maxCursors, group))
			} else if !found || old.Saved.Before(committed.Saved) {
				cursors[cursor] = committed
			}
		}
		return nil
	})
}

// CursorFor returns the name of a group's cursor, and what to save there for an offset that the group has committed.
func CursorFor(group string, committed Cursor) (string, Cursor) {
	cursor := name.CursorOf(group)
	if _, isReversible := name.GroupOf(cursor); !isReversible {
		committed.Group = group
	}
	return cursor, committed
}

// Commit durably saves a consumer group's offset. That may be any number, as in Kafka.
func (p *Partition) Commit(cursor string, saved Cursor) error {
	saved = p.withinLog(saved)
	old, found := p.cursors.all()[cursor]
	saved.Saved = old.Saved
	if found && saved == old {
		return nil // Idle consumers commit the same offset again and again, and each save costs a sync.
	}
	return p.saveCursor(cursor, saved)
}

// saveCursor first syncs the records below the offset, so that a power cut cannot leave the cursor past the end.
func (p *Partition) saveCursor(cursor string, saved Cursor) error {
	saved.Saved = p.dir.Clock.Now().UTC()
	if err := p.SyncTo(saved.Offset); err != nil {
		return err
	}
	return p.moveCursor(cursor, func(cursors map[string]Cursor) error {
		cursors[cursor] = saved
		return p.CheckRoomForCursor(cursor)
	})
}

// moveCursor saves an edit of one cursor. If that moves it back, its consumer is told as if records had arrived.
func (p *Partition) moveCursor(cursor string, edit func(map[string]Cursor) error) error {
	var movesBack bool
	err := p.cursors.change(func(cursors map[string]Cursor) error {
		before := cursors[cursor].Offset
		err := edit(cursors)
		movesBack = cursors[cursor].Offset < before
		return err
	})
	if err == nil && movesBack {
		p.topic.Grew(p.dir.Name, p.dir.Number, p.End())
	}
	return err
}

// CheckRoomForCursor fails if a cursor would be new, and the partition has too many.
func (p *Partition) CheckRoomForCursor(cursor string) error {
	cursors := p.cursors.all()
	if _, exists := cursors[cursor]; !exists && len(cursors) >= maxCursors {
		return fault.Of(ErrTooManyCursors, "a partition has at most %d cursors; remove one", maxCursors)
	}
	return nil
}

// Version returns just what tells this save of a cursor from any other.
func (c Cursor) Version() Cursor { return Cursor{Offset: c.Offset, Saved: c.Saved} }

// CommitDecided is Commit for a transaction that has been committed, so it is never refused for the number of
// cursors. It leaves a cursor alone that no longer has the version which the transaction was to replace: either
// this has been done before, or somebody has moved the cursor since the commit.
func (p *Partition) CommitDecided(cursor string, replaces, saved Cursor) error {
	saved = p.withinLog(saved)
	saved.Saved = p.dir.Clock.Now().UTC()
	if err := p.SyncTo(saved.Offset); err != nil {
		return err
	}
	// The file is written either way, since an earlier attempt may have failed before its sync.
	return p.moveCursor(cursor, func(cursors map[string]Cursor) error {
		if found := cursors[cursor]; found.Offset == replaces.Offset && found.Saved.Equal(replaces.Saved) {
			cursors[cursor] = saved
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

// change gives edit a copy of the cursors, and saves that unless edit fails.
func (c *cursors) change(edit func(map[string]Cursor) error) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.dir.ReadOnly {
		return ErrReadOnly
	}
	if err := c.dir.Readable(); err != nil {
		return err
	}
	cursors := maps.Clone(c.all())
	if err := edit(cursors); err != nil {
		return err
	}
	return c.save(cursors)
}

func (c *cursors) save(cursors map[string]Cursor) error {
	if err := c.dir.ReplaceFile(c.store.Reserve, datadir.CursorsFile, datadir.Envelope(cursors, 0)); err != nil {
		return err
	}
	c.saved.Store(&cursors)
	return nil
}

// load reads the cursors of a log that ends at the offset end. It lowers any cursor that lies past that,
// or its consumer would skip the new records that get those offsets.
func (c *cursors) load(end int64) error {
	cursors := map[string]Cursor{}
	c.saved.Store(&cursors)
	path := c.dir.PathOf(datadir.CursorsFile)
	err := datadir.ReadEnvelope(c.dir.FS, path, &cursors)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil
	case datadir.IsLost(err):
		c.dir.Report(fmt.Errorf("the cursors are lost (%w); consumers will start again from the start", err))
	case err != nil:
		return err
	}
	isDamaged := err != nil
	isLowered := false
	for cursor, found := range cursors {
		if found.Offset > end {
			c.dir.Report(fmt.Errorf("cursor %s was at %d, past the end, and is lowered to %d", cursor, found.Offset, end))
			cursors[cursor] = Cursor{Offset: end, Saved: found.Saved, Group: found.Group}
			isLowered = true
		}
	}
	if c.dir.ReadOnly {
		return nil
	}
	if isDamaged {
		_ = c.dir.FS.Link(path, path+datadir.DamagedSuffix) // The copy is only for the user to look at.
	}
	if isDamaged || isLowered {
		return c.save(cursors)
	}
	// The process that saved the cursors may have died before its sync. A failure here must not stop reads.
	if err := c.dir.FS.SyncDir(c.dir.Path); err != nil {
		c.dir.Report(fmt.Errorf("a power cut may undo the last change to a cursor; check the disk: %w", err))
	}
	return nil
}
