package tree

import (
	"context"
	"errors"
	"syscall"
	"time"

	"topicfs/internal/backend"
)

// cursorsDir lists a partition's cursors, the only files that can be made and removed. It never changes.
type cursorsDir struct {
	t         *Tree
	p         backend.Partition
	partition string // as TOPIC/N
}

var _ directory = (*cursorsDir)(nil)

func (*cursorsDir) mode() uint32 { return modeDir }

func (d *cursorsDir) stat(context.Context) (int64, time.Time, error) {
	if changed, ok := d.t.cursorsChanged.Load(d.partition); ok {
		return 0, changed.(time.Time), nil
	}
	return 0, d.t.started, nil
}

// changed moves the directory's mtime, unless the change failed.
func (d *cursorsDir) changed(err error) error {
	if err == nil {
		d.t.cursorsChanged.Store(d.partition, time.Now())
	}
	return err
}

func (d *cursorsDir) list(context.Context) ([]DirEntry, error) {
	var entries []DirEntry
	names, err := d.p.Cursors()
	for _, name := range names {
		entries = append(entries, fileEntry(name))
	}
	return entries, err
}

func (d *cursorsDir) lookup(_ context.Context, name string, old node) (node, error) {
	if _, err := d.p.Cursor(name); errors.Is(err, syscall.ENOENT) {
		return nil, errNotFound
	} else if err != nil {
		return nil, err
	}
	if same, ok := old.(*cursorFile); ok && same.p == d.p && !same.isRemoved() {
		return same, nil
	}
	return &cursorFile{p: d.p, name: name}, nil
}

func (d *cursorsDir) create(name string) error {
	log, err := d.p.Records(context.Background())
	if err != nil {
		return err
	}
	return d.changed(d.p.SetCursor(name, log.Start()))
}

// remove removes a cursor, and marks its node. Files that are still open on that node must
// not move a new cursor of the same name, since their flock does not cover it.
func (d *cursorsDir) remove(name string, old node) error {
	err := d.p.RemoveCursor(name)
	if f, ok := old.(*cursorFile); ok && (err == nil || errors.Is(err, syscall.ENOENT)) {
		f.mu.Lock()
		defer f.mu.Unlock()
		f.removed = true
	}
	return d.changed(err)
}
