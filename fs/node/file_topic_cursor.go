package node

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"topicfs/fs/access"
	"topicfs/fs/tree"
	"topicfs/internal/backend"
	"topicfs/internal/syntax/name"
	"topicfs/internal/sys/fault"
)

// topicCursorFile is the cursors of one name in all of a topic's partitions. It shows a line "PARTITION OFFSET" for
// each, and takes such lines too, so that cp copies it.
type topicCursorFile struct {
	parent *topicCursorsDir
	name   string
	// newest is the highest serial number among the file's partitions. Those who have the file open were not checked
	// for their rights in any that is made later.
	newest int64

	// written means that some open file has moved the cursor.
	written, removed atomic.Bool
}

var (
	_ tree.File     = (*topicCursorFile)(nil)
	_ tree.Reopener = (*topicCursorFile)(nil)
	_ tree.Guard    = (*topicCursorFile)(nil)
	_ tree.Saver    = (*topicCursorFile)(nil)
	_ cursor        = (*topicCursorFile)(nil)
)

func (*topicCursorFile) Traits() tree.Traits {
	return tree.Traits{Mode: modeReadWrite, Listed: true, IgnoresTruncation: true}
}

func (f *topicCursorFile) Rights() access.Rights { return f.parent.Rights().Only(modeReadWrite) }

func (f *topicCursorFile) Permit(user access.User, want uint32) error {
	return f.parent.Permit(user, want)
}

func (f *topicCursorFile) Stat(ctx context.Context, _ tree.Query) (int64, time.Time, error) {
	t, err := f.current(ctx)
	return int64(len(t.Content)), t.Time.time(), err
}

func (f *topicCursorFile) Open(file *tree.OpenFile) (tree.Handle, error) { return openCursor(f, file) }

func (f *topicCursorFile) Reopen(file *tree.OpenFile, saved tree.Saved) (tree.Handle, error) {
	return reopenCursor(f, file, saved)
}

type savedTopicCursorFile struct {
	Newest  int64 `cbor:"newest,omitempty"`
	Written bool  `cbor:"written,omitempty"`
	Removed bool  `cbor:"removed,omitempty"`
}

func (f *topicCursorFile) Save() any {
	return savedTopicCursorFile{f.newest, f.written.Load(), f.removed.Load()}
}

func init() {
	tree.RegisterKind("topic cursor", func(s savedTopicCursorFile, parent *topicCursorsDir, name string) (tree.Node, error) {
		f := &topicCursorFile{parent: parent, name: name, newest: s.Newest}
		f.written.Store(s.Written)
		f.removed.Store(s.Removed)
		return f, nil
	})
}

func (f *topicCursorFile) numbers() []int {
	topic := f.parent.topic
	return slices.DeleteFunc(slices.Clone(topic.Partitions()), func(number int) bool { return topic.Serial(number) > f.newest })
}

// read returns the cursor's offsets, and when the latest of them was saved.
func (f *topicCursorFile) read(ctx context.Context) (cursorOffsets, time.Time, error) {
	offsets := cursorOffsets{}
	var latest time.Time
	err := f.parent.eachPartition(ctx, f.numbers(), func(number int, owner backend.Partition) error {
		found, err := owner.Cursor(f.name)
		if errors.Is(err, syscall.ENOENT) {
			return nil
		}
		offsets[number] = found.Offset
		if found.Saved.After(latest) {
			latest = found.Saved
		}
		return err
	})
	return offsets, latest, err
}

func (f *topicCursorFile) current(ctx context.Context) (text, error) {
	offsets, saved, err := f.read(ctx)
	var lines strings.Builder
	for _, number := range slices.Sorted(maps.Keys(offsets)) {
		fmt.Fprintln(&lines, number, offsets[number])
	}
	return newText(lines.String(), saved), err
}

func (f *topicCursorFile) locate(ctx context.Context) (cursorMark, error) {
	if f.removed.Load() {
		return cursorMark{}, errCursorRemoved
	}
	offsets, _, err := f.read(ctx)
	return cursorMark{offsets, f.written.Load()}, err
}

// cutPartition splits a line that starts with a partition's number. It returns wholeTopic for any other line.
func cutPartition(line string) (number int, point string) {
	blank := strings.IndexAny(line, " \t")
	if blank < 0 {
		return wholeTopic, line
	}
	number, err := parsePartition(line[:blank])
	if err != nil {
		return wholeTopic, line
	}
	return number, strings.TrimLeft(line[blank:], " \t")
}

func (f *topicCursorFile) plan(ctx context.Context, line string, from cursorOffsets) (cursorOffsets, error) {
	only, pointText := cutPartition(line)
	point, err := name.ParseMove(pointText, time.Now())
	numbers := f.numbers()
	switch {
	case err != nil:
		return nil, err
	case len(numbers) == 0:
		return nil, fault.New(syscall.EINVAL, "the topic has no partition to keep a cursor in; mkdir %s makes one", f.parent.partitionPath(0))
	case only == wholeTopic && point.Kind == name.Offset && len(numbers) > 1:
		return nil, fault.New(syscall.EINVAL, "each partition has offsets of its own; write start, end, ts=TIME, cursor=NAME, +COUNT or -COUNT, or lines of PARTITION OFFSET")
	case only != wholeTopic && !slices.Contains(numbers, only):
		return nil, fault.New(syscall.EINVAL, "the topic has no partition %d", only)
	case only != wholeTopic:
		numbers = []int{only}
	}
	to := cursorOffsets{}
	err = f.parent.eachPartition(ctx, numbers, func(number int, owner backend.Partition) (err error) {
		offset, found := from[number]
		if !found && point.Kind == name.Ahead {
			offset, err = cursorTarget(ctx, owner, name.Point{Kind: name.Start}, 0)
		}
		if err == nil {
			to[number], err = cursorTarget(ctx, owner, point, offset)
		}
		return err
	})
	return to, err
}

func (f *topicCursorFile) canBeMended(ctx context.Context, line string, err error) bool {
	if _, err := parsePartition(line); err == nil { // The rest of the line may follow a partition's number.
		return true
	}
	number, point := cutPartition(line)
	if number == wholeTopic {
		return name.BeginsMove(point)
	}
	owner, ownerErr := f.parent.topic.Partition(ctx, number)
	return ownerErr == nil && canBecomePoint(ctx, owner, point, err)
}

func (f *topicCursorFile) move(ctx context.Context, to cursorOffsets) error {
	f.written.Store(true)
	return f.parent.eachPartition(ctx, slices.Sorted(maps.Keys(to)), func(number int, owner backend.Partition) error {
		f.parent.touchCursors(number)
		return owner.SetCursor(f.name, to[number])
	})
}

func (f *topicCursorFile) undoMove(before cursorMark) error {
	if f.removed.Load() {
		return nil
	}
	f.written.Store(before.Written)
	return f.restore(before.Offsets)
}

// restore gives the cursor the wanted offsets, and removes it from the other partitions.
func (f *topicCursorFile) restore(wanted cursorOffsets) error {
	ctx := context.Background()
	now, _, err := f.read(ctx)
	if err != nil {
		return err
	}
	return f.parent.eachPartition(ctx, slices.Sorted(maps.Keys(now)), func(number int, owner backend.Partition) error {
		offset, isWanted := wanted[number]
		switch {
		case !isWanted:
			f.parent.touchCursors(number)
			return owner.RemoveCursor(f.name)
		case offset != now[number]:
			return owner.SetCursor(f.name, offset)
		}
		return nil
	})
}

func (f *topicCursorFile) remove() error { return f.restore(nil) }

func (f *topicCursorFile) undoCreation() error {
	if f.written.Load() || f.removed.Load() {
		return nil
	}
	err := f.remove()
	f.removed.Store(err == nil)
	return err
}
