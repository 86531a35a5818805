package node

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
	"topicfs/fs/access"
	"topicfs/fs/tree"
	"topicfs/fs/watch"
	"topicfs/internal/backend"
	"topicfs/internal/data/datadir"
	"topicfs/internal/data/format"
)

const segmentsName = "segments"

// segmentsDir is segments or segments.FORMAT. It shows a partition as rotated logs, for programs that remember
// an inode number and a position. Under one inode number, a file's bytes never move.
type segmentsDir struct {
	dir    *partitionDir
	owner  backend.Partition
	name   string
	format string
}

var (
	_ tree.Lister        = (*segmentsDir)(nil)
	_ tree.UnlinkAdviser = (*segmentsDir)(nil)
	_ tree.Saver         = (*segmentsDir)(nil)
)

func (d *partitionDir) lookupSegments(ctx context.Context, owner backend.Partition, name string, old tree.Node) (tree.Node, error) {
	_, formatName, hasSuffix := strings.Cut(name, ".")
	if !hasSuffix {
		formatName = format.Text.Name
	} else if !slices.Contains(suffixes, formatName) {
		return nil, tree.ErrNotFound
	}
	_, err := owner.Records(ctx) // On a cluster, this starts the fetching that watchers wait for.
	return reuse(old, segmentsDir{d, owner, name, formatName}), err
}

func (d *segmentsDir) Traits() tree.Traits {
	return tree.Traits{Mode: syscall.S_IFDIR | 0o755, Watch: watch.Interest{Source: d.dir.path, Segments: d.basesFrom}}
}

// basesFrom returns the base of the segment that has an offset and the bases of those after it, or nothing after an error.
func (d *segmentsDir) basesFrom(offset int64) (bases []int64) {
	if log, err := d.owner.StoredRecords(); err == nil {
		ids, _ := view.SegmentIDs(log, d.format, offset)
		for _, id := range ids {
			bases = append(bases, id.Base)
		}
	}
	return bases
}

// Rights lets the owner write, or the kernel would keep the nudger from announcing a new segment.
func (d *segmentsDir) Rights() access.Rights {
	rights := d.dir.recordsRights().AsDirectory()
	rights.Bits |= 0o200
	return rights
}

// Stat gives the time of the last append, which is no earlier than that of the last new segment.
func (d *segmentsDir) Stat(context.Context, tree.Query) (int64, time.Time, error) {
	log, err := d.owner.StoredRecords()
	if err != nil {
		return 0, time.Time{}, err
	}
	return 0, log.Modified(), nil
}

type savedSegmentsDir struct {
	Format string `cbor:"format,omitempty"`
}

func (d *segmentsDir) Save() any { return savedSegmentsDir{d.format} }

func init() {
	tree.RegisterKind("segments", func(s savedSegmentsDir, dir *partitionDir, name string) (tree.Node, error) {
		p, err := dir.storedRecords(dir.number)
		return &segmentsDir{dir, p.owner, name, s.Format}, err
	})
}

// inodeOf gives a segment a new inode number whenever compaction rewrites it.
func (d *segmentsDir) inodeOf(id segment.ID) uint64 {
	return tree.InodeNumber(fmt.Sprintf("%s/%s/%v/%v", d.dir.path, d.name, id.Base, id.Version))
}

func (d *segmentsDir) List(ctx context.Context) ([]tree.DirEntry, error) {
	log, err := d.owner.Records(ctx)
	if err != nil {
		return nil, err
	}
	ids, err := view.SegmentIDs(log, d.format, 0)
	entries := make([]tree.DirEntry, len(ids))
	for i, id := range ids {
		entries[i] = tree.DirEntry{Name: datadir.SegmentName(id.Base), Mode: syscall.S_IFREG, Ino: d.inodeOf(id)}
	}
	return entries, err
}

func (d *segmentsDir) Lookup(ctx context.Context, _ access.User, name string, old tree.Node) (tree.Node, error) {
	base, err := strconv.ParseInt(name, 10, 64)
	if err != nil || base < 0 || name != datadir.SegmentName(base) {
		return nil, tree.ErrNotFound
	}
	p, err := recordsOf(ctx, d.owner)
	if err != nil {
		return nil, err
	}
	var oldView *view.View
	if same, ok := old.(*segmentFile); ok && same.records == p {
		oldView = same.view
	}
	v, id, err := view.OfSegment(ctx, p.Partition, d.format, base, oldView)
	if errors.Is(err, syscall.ENOENT) {
		return nil, tree.ErrNotFound
	}
	if err != nil || v == oldView {
		return old, err
	}
	return &segmentFile{d, p, v, base, d.inodeOf(id)}, nil
}

func (d *segmentsDir) UnlinkAdvice(string) string { return d.dir.deleteOlderAdvice() }
