package node

import (
	"cmp"
	"context"
	"errors"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"topicfs/fs/access"
	"topicfs/fs/tree"
	"topicfs/internal/backend"
	"topicfs/internal/syntax/name"
	"topicfs/internal/sys/fault"
)

// cursorsDir lists a partition's cursors, the only files that can be made and removed.
type cursorsDir struct {
	dir   *partitionDir
	owner backend.Partition
}

var (
	_ tree.Lister    = (*cursorsDir)(nil)
	_ tree.FileMaker = (*cursorsDir)(nil)
	_ tree.Guard     = (*cursorsDir)(nil)
)

func (d *cursorsDir) path() string          { return d.dir.path + "/cursors" }
func (d *cursorsDir) Traits() tree.Traits   { return d.dir.dirTraits(d.path()) }
func (d *cursorsDir) Rights() access.Rights { return d.dir.Policy.Dir(d.path()) }

// Permit lets only the readers of the log make and remove cursors.
func (d *cursorsDir) Permit(user access.User, want uint32) error {
	if want&unix.W_OK == 0 {
		return nil
	}
	return d.dir.permitReader(user)
}

func (d *cursorsDir) Stat(context.Context, tree.Query) (int64, time.Time, error) {
	if changed, ok := d.dir.cursorsChanged.Load(d.dir.path); ok {
		return 0, changed.(time.Time), nil
	}
	return d.dir.statEmpty()
}

func (d *cursorsDir) touch() { d.dir.touchCursors(d.dir.number) }

func (r topicRef) touchCursors(number int) {
	r.cursorsChanged.Store(r.partitionPath(number), time.Now())
}

func (d *cursorsDir) List(context.Context) ([]tree.DirEntry, error) {
	var entries []tree.DirEntry
	names, err := d.owner.Cursors()
	for _, name := range names {
		entries = append(entries, fileEntry(name))
	}
	return entries, err
}

func (d *cursorsDir) Lookup(_ context.Context, _ access.User, entry string, old tree.Node) (tree.Node, error) {
	if cursor, found := strings.CutPrefix(entry, name.TransactionPrefix); found {
		return d.lookupTransaction(cursor, old)
	}
	_, err := d.owner.Cursor(entry)
	if errors.Is(err, syscall.ENOENT) {
		return nil, tree.ErrNotFound
	}
	if err != nil {
		return nil, err
	}
	if same, ok := old.(*cursorFile); ok && !same.isRemoved() {
		return same, nil
	}
	return &cursorFile{parent: d, name: entry}, nil
}

var errMadeMeanwhile = fault.New(syscall.EEXIST, "someone else has just made the cursor")

func (d *cursorsDir) Create(name string) error {
	log, err := d.owner.Records(context.Background())
	if err != nil {
		return err
	}
	// A cluster's records may have taken long to come, and another host may have made the cursor meanwhile.
	if _, err := d.owner.Cursor(name); !errors.Is(err, syscall.ENOENT) {
		return cmp.Or(err, errMadeMeanwhile)
	}
	if err := d.owner.SetCursor(name, log.Start()); err != nil {
		return err
	}
	d.touch()
	return nil
}

// Unlink also marks the cursor's node as removed. Files that are still open on that node must
// not move a new cursor of the same name, since their flock does not cover it.
func (d *cursorsDir) Unlink(name string, old tree.Node) error {
	err := d.owner.RemoveCursor(name)
	if f, ok := old.(*cursorFile); ok && (err == nil || errors.Is(err, syscall.ENOENT)) {
		f.markRemoved()
	}
	if err == nil {
		d.touch()
	}
	return err
}
