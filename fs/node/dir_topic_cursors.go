package node

import (
	"context"
	"errors"
	"maps"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"topicfs/fs/access"
	"topicfs/fs/tree"
	"topicfs/internal/backend"
	"topicfs/internal/syntax/name"
	"topicfs/internal/sys/fault"
)

// topicCursorsDir lists the names that a cursor has in any of a topic's partitions.
type topicCursorsDir struct{ topicRef }

var (
	_ tree.Lister    = (*topicCursorsDir)(nil)
	_ tree.FileMaker = (*topicCursorsDir)(nil)
	_ tree.Guard     = (*topicCursorsDir)(nil)
)

func (*topicCursorsDir) Traits() tree.Traits { return tree.Traits{Mode: modeDir} }

// Rights gives only what every partition's cursors directory gives.
func (d *topicCursorsDir) Rights() access.Rights {
	common := d.Policy.Dir(d.topic.Name())
	var sticky uint32
	for i, number := range d.topic.Partitions() {
		rights := d.Policy.Dir(d.partitionPath(number) + "/cursors")
		sticky |= rights.Bits & syscall.S_ISVTX
		rights.Bits &= (rights.Bits & 0o111) * 0o7 // A class that may not enter the directory can do nothing in it.
		if i == 0 {
			common = rights
		}
		common = common.LimitedBy(rights)
	}
	common.Bits |= common.AsDirectory().Bits | sticky
	return common
}

// Permit keeps out those who may not read every partition's log.
func (d *topicCursorsDir) Permit(user access.User, _ uint32) error {
	if !d.Policy.Allows(user, d.layout().rights, unix.R_OK) {
		return fault.New(syscall.EACCES, "it is only for those who may read the log of every partition")
	}
	return nil
}

func (d *topicCursorsDir) Stat(context.Context, tree.Query) (int64, time.Time, error) {
	latest := d.started
	for _, number := range d.topic.Partitions() {
		if changed, ok := d.cursorsChanged.Load(d.partitionPath(number)); ok && changed.(time.Time).After(latest) {
			latest = changed.(time.Time)
		}
	}
	return 0, latest, nil
}

func (d *topicCursorsDir) List(ctx context.Context) ([]tree.DirEntry, error) {
	all := map[string]bool{}
	err := d.eachPartition(ctx, d.topic.Partitions(), func(_ int, owner backend.Partition) error {
		names, err := owner.Cursors()
		for _, name := range names {
			all[name] = true
		}
		return err
	})
	var entries []tree.DirEntry
	for _, name := range slices.Sorted(maps.Keys(all)) {
		entries = append(entries, fileEntry(name))
	}
	return entries, err
}

func (d *topicCursorsDir) newFile(name string) *topicCursorFile {
	return &topicCursorFile{parent: d, name: name, newest: d.layout().newest}
}

func (d *topicCursorsDir) Lookup(ctx context.Context, _ access.User, name string, old tree.Node) (tree.Node, error) {
	f := d.newFile(name)
	if same, ok := old.(*topicCursorFile); ok && same.newest == f.newest && !same.removed.Load() {
		f = same
	}
	offsets, _, err := f.read(ctx)
	if err != nil {
		return nil, err
	}
	if len(offsets) == 0 {
		f.removed.Store(true) // The partitions' own files were used to remove it.
		return nil, tree.ErrNotFound
	}
	return f, nil
}

// Create makes the cursor at the start of every partition, or of none.
func (d *topicCursorsDir) Create(cursor string) error {
	if err := name.CheckCursor(cursor); err != nil {
		return err
	}
	ctx := context.Background()
	f := d.newFile(cursor)
	to, err := f.plan(ctx, "start", nil)
	if err != nil {
		return err
	}
	// A cluster's plan may have taken long, and a consumer may have made the cursor in some partitions meanwhile.
	before, err := f.locate(ctx)
	if err != nil {
		return err
	}
	for number := range before.Offsets {
		delete(to, number)
	}
	if err := f.move(ctx, to); err != nil {
		return errors.Join(err, f.undoMove(before))
	}
	if len(before.Offsets) > 0 {
		return errMadeMeanwhile
	}
	return nil
}

func (d *topicCursorsDir) Unlink(name string, old tree.Node) error {
	if err := d.newFile(name).remove(); err != nil {
		return err
	}
	if f, ok := old.(*topicCursorFile); ok {
		f.removed.Store(true)
	}
	return nil
}
