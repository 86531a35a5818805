package tree

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"topicfs/engine/segment"
	"topicfs/engine/view"
	"topicfs/internal/backend"
	"topicfs/internal/data/datadir"
)

// segmentsDir shows a partition as rotated logs, for programs that remember an inode number and
// a byte position. Under one number, a file's bytes never move. Its fields never change.
type segmentsDir struct {
	t      *Tree
	owner  backend.Partition
	format string
	path   string
}

var _ directory = (*segmentsDir)(nil)

// segmentsFormat returns the format of a directory called segments or segments.FORMAT.
func segmentsFormat(name string) (string, bool) {
	if name == "segments" {
		return "text", true
	}
	suffix, ok := strings.CutPrefix(name, "segments.")
	return suffix, ok && slices.Contains(suffixes, suffix)
}

func (*segmentsDir) mode() uint32 { return syscall.S_IFDIR | 0o755 }

// stat gives the time of the last write, which is no earlier than the last roll.
func (d *segmentsDir) stat(context.Context) (int64, time.Time, error) {
	log, err := d.owner.StoredRecords()
	if err != nil {
		return 0, time.Time{}, err
	}
	return 0, log.Modified(), nil
}

func (d *segmentsDir) inodeOf(id segment.ID) uint64 {
	return inodeNumber(fmt.Sprint(d.path, "/", id.Base, "/", id.Version))
}

func (d *segmentsDir) list(ctx context.Context) ([]DirEntry, error) {
	log, err := d.owner.Records(ctx)
	if err != nil {
		return nil, err
	}
	ids, err := view.SegmentIDs(log, 0)
	entries := make([]DirEntry, len(ids))
	for i, id := range ids {
		entries[i] = DirEntry{Name: datadir.SegmentName(id.Base), Mode: syscall.S_IFREG, Ino: d.inodeOf(id)}
	}
	return entries, err
}

// basesFrom returns the bases of the segment that has an offset and of those after it, or nothing after an error.
func (d *segmentsDir) basesFrom(offset int64) (bases []int64) {
	if log, err := d.owner.StoredRecords(); err == nil {
		ids, _ := view.SegmentIDs(log, offset)
		for _, id := range ids {
			bases = append(bases, id.Base)
		}
	}
	return bases
}

func (d *segmentsDir) lookup(ctx context.Context, name string, old node) (node, error) {
	base, err := strconv.ParseInt(name, 10, 64)
	if err != nil || base < 0 || name != datadir.SegmentName(base) {
		return nil, errNotFound
	}
	p, err := recordsOf(ctx, d.owner)
	if err != nil {
		return nil, err
	}
	var oldView *view.View
	if same, ok := old.(*viewFile); ok && same.p == p {
		oldView = same.view.Load()
	}
	view, id, err := view.OfSegment(ctx, p.Partition, d.format, base, oldView)
	if errors.Is(err, syscall.ENOENT) {
		return nil, errNotFound
	} else if err != nil || view == oldView {
		return old, err
	}
	f := &viewFile{p: p, format: d.format, inode: d.inodeOf(id)}
	f.view.Store(view)
	return f, nil
}
