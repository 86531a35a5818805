package engine

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"syscall"

	"topicfs/internal/fault"
	"topicfs/internal/name"
)

const (
	cursorsFile = "topicfs.cursors"
	// All of a partition's cursors are in one file, which each change writes anew.
	maxCursors = 1000
)

// Cursor is a consumer's saved Offset, and when it was Saved.
type Cursor = name.SavedOffset

func (p *Partition) allCursors() map[string]Cursor { return *p.cursors.Load() }

// Cursors returns the names of the partition's cursors, in order.
func (p *Partition) Cursors() []string { return slices.Sorted(maps.Keys(p.allCursors())) }

// Cursor returns the named cursor. Retention may have overtaken it.
func (p *Partition) Cursor(cursor string) (Cursor, error) {
	c, ok := p.allCursors()[cursor]
	if !ok {
		return c, fault.New(syscall.ENOENT, "there is no cursor %q; `touch cursors/NAME` makes one", cursor)
	}
	return c, nil
}

// SetCursor durably saves an offset from Start to End under a name. It first
// syncs the records below it, so that the cursor cannot outlive them.
func (p *Partition) SetCursor(cursor string, offset int64) error {
	if err := name.CheckCursor(cursor); err != nil {
		return err
	}
	if err := p.checkRange(offset, NoEnd); err != nil {
		return err
	}
	if offset > p.syncedEnd.Load() {
		if err := p.Sync(); err != nil {
			return err
		}
	}
	return p.changeCursors(func(cursors map[string]Cursor) error {
		if cursors[cursor] = (Cursor{Offset: offset, Saved: p.store.clock.Now().UTC()}); len(cursors) > maxCursors {
			return fault.New(syscall.ENOSPC, "a partition has at most %d cursors; remove one", maxCursors)
		}
		return nil
	})
}

// RemoveCursor durably removes a cursor.
func (p *Partition) RemoveCursor(cursor string) error {
	return p.changeCursors(func(cursors map[string]Cursor) error {
		_, err := p.Cursor(cursor)
		delete(cursors, cursor)
		return err
	})
}

func (p *Partition) changeCursors(change func(map[string]Cursor) error) error {
	p.saving.Lock()
	defer p.saving.Unlock()
	if p.store.readOnly {
		return errReadOnly
	}
	cursors := maps.Clone(p.allCursors())
	if err := errors.Join(p.readable(), change(cursors)); err != nil {
		return err
	}
	return p.saveCursors(cursors)
}

func (p *Partition) saveCursors(cursors map[string]Cursor) error {
	err := p.store.replace(p.dir, cursorsFile, envelope(cursors, 0))
	if err == nil {
		p.cursors.Store(&cursors)
	}
	return err
}

// loadCursors lowers any that is past the end, or it would skip the records that
// come to have those offsets.
func (p *Partition) loadCursors() error {
	cursors := map[string]Cursor{}
	p.cursors.Store(&cursors)
	err := readEnvelope(p.fs, p.path(cursorsFile), &cursors)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if !isLost(err) && err != nil {
		return err
	}
	changed := err != nil
	if changed {
		p.report(fmt.Errorf("the cursors are lost (%w); consumers will start again from the start", err))
	}
	for cursor, c := range cursors {
		if end := p.logEnd.Load(); c.Offset > end {
			p.report(fmt.Errorf("cursor %s was at %d, past the end, and is lowered to %d", cursor, c.Offset, end))
			cursors[cursor], changed = Cursor{Offset: end, Saved: c.Saved}, true
		}
	}
	if p.store.readOnly {
		return nil
	}
	if !changed { // their writer may have died before the sync
		if err := p.fs.SyncDir(p.dir); err != nil { // which must not stop reads
			p.report(fmt.Errorf("a power cut may undo the last change to a cursor; check the disk: %w", err))
		}
		return nil
	}
	if err != nil {
		_ = p.fs.Link(p.path(cursorsFile), p.path(cursorsFile+damagedSuffix)) // only to look at
	}
	return p.saveCursors(cursors)
}
