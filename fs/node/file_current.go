package node

import (
	"context"
	"errors"
	"fmt"
	"syscall"
	"time"

	"topicfs/engine/view"
	"topicfs/fs/access"
	"topicfs/fs/tree"
	"topicfs/fs/watch"
	"topicfs/internal/backend"
	"topicfs/internal/data/format"
	"topicfs/internal/data/record"
	"topicfs/internal/sys/fault"
)

const currentName = "current"

// currentFile is what the name current shows: the newest segment, like a log that gets rotated.
//
// A program that follows a name would lose the last lines before each roll, and whole segments when rolls come
// close together. So for a process that has opened it before, the name moves on only once that process has read to the
// end, and then it goes on at the very next record. followers.go keeps each such process's place.
type currentFile struct {
	dir     *partitionDir
	records records
	view    *view.View
	span
}

// span says which records a currentFile shows.
type span struct {
	Inode uint64 `cbor:"inode,omitempty"`
	From  int64  `cbor:"from,omitempty"`
	// IsSegment means that the file is that of the segment at Base. Any other file has the records before To.
	IsSegment bool  `cbor:"is_segment,omitempty"`
	Base      int64 `cbor:"base,omitempty"`
	To        int64 `cbor:"to,omitempty"`
}

// hasSuccessor reports whether new records go to another file, given the base of the newest segment.
func (s span) hasSuccessor(newest int64) bool { return s.From < newest && s.To != record.NoEnd }

var (
	_ tree.File     = (*currentFile)(nil)
	_ tree.Reopener = (*currentFile)(nil)
	_ tree.Syncer   = (*currentFile)(nil)
	_ tree.Saver    = (*currentFile)(nil)
	_ tree.Reader   = (*currentHandle)(nil)
)

// Traits has the node nudged for as long as the kernel remembers it, since fail2ban keeps watching the first one that it saw.
func (f *currentFile) Traits() tree.Traits {
	path := f.dir.path
	return tree.Traits{Mode: modeReadOnly, Inode: f.Inode, Records: path, Watch: watch.Interest{Source: path, IsFile: true}}
}

func (f *currentFile) Rights() access.Rights { return f.dir.recordsRights().Only(modeReadOnly) }
func (f *currentFile) Sync() error           { return f.records.owner.Sync() }

func (f *currentFile) Stat(ctx context.Context, _ tree.Query) (int64, time.Time, error) {
	return statView(ctx, f.view)
}

type savedCurrentFile struct {
	View view.Saved `cbor:"view,omitempty"`
	Span span       `cbor:"span,omitempty"`
}

func (f *currentFile) Save() any { return savedCurrentFile{f.view.Saved(), f.span} }

func init() {
	tree.RegisterKind("current", func(s savedCurrentFile, dir *partitionDir, _ string) (tree.Node, error) {
		p, v, err := dir.restoreView(dir.number, s.View)
		return &currentFile{dir, p, v, s.Span}, err
	})
}

// currentLookup is one look-up of the name current.
type currentLookup struct {
	dir     *partitionDir
	records records
	// old is the name's node so far, or nil.
	old *currentFile
}

var errFileChanged = fault.New(syscall.ESTALE, "the cleaner has removed or moved some of the file's bytes")

func isCleanedAway(err error) bool {
	return errors.Is(err, syscall.ESTALE) || errors.Is(err, syscall.ERANGE) || errors.Is(err, syscall.ENOENT)
}

func (d *partitionDir) lookupCurrent(ctx context.Context, user access.User, owner backend.Partition, old tree.Node) (tree.Node, error) {
	p, err := recordsOf(ctx, owner)
	if err != nil {
		return nil, err
	}
	l := currentLookup{dir: d, records: p}
	if same, ok := old.(*currentFile); ok && same.records == p {
		l.old = same
	}
	who := d.followerOf(user.Thread)
	var found *currentFile
	err = tree.RetryWhile(isCleanedAway, func() (err error) {
		found, err = l.fileFor(ctx, who)
		return err
	})
	if err != nil {
		return nil, err
	}
	return found, nil
}

// fileFor returns the file that a process is to see. It settles a follower's next file at once, and not at the
// open, or two threads on either side of a roll would get files that overlap.
func (l currentLookup) fileFor(ctx context.Context, who follower) (*currentFile, error) {
	for {
		at, isFollower := l.dir.followers.placeOf(who)
		newest := l.records.Set().Active().Base
		if !isFollower {
			return l.segment(ctx, newest)
		}
		f, err := l.resume(ctx, at, newest)
		if err != nil || f.span == at.File || l.dir.followers.moveOn(who, at, f.span) {
			return f, err
		}
	}
}

// resume returns the file that a follower was reading, if that has more for it or may yet get more. Otherwise it
// returns the file that comes next.
func (l currentLookup) resume(ctx context.Context, at place, newest int64) (*currentFile, error) {
	if at.Offset > l.records.LogEnd() { // A replica has lost its last records.
		return l.segment(ctx, newest)
	}
	f, err := l.findAgain(ctx, at)
	if isCleanedAway(err) {
		return l.startingAt(ctx, at.Offset, newest)
	}
	if err != nil {
		return nil, err
	}
	if _, err := f.view.Size(ctx); err != nil {
		return nil, err
	}
	size, sizedTo := f.view.KnownSize()
	if size > at.Position || !f.hasSuccessor(newest) {
		return f, nil
	}
	if wait := at.waitForThreads(time.Now()); wait > 0 {
		time.AfterFunc(wait, f.nudge)
		return f, nil
	}
	return l.startingAt(ctx, sizedTo, newest)
}

// findAgain returns the file that a follower was reading, if the bytes that it has read are still there.
func (l currentLookup) findAgain(ctx context.Context, at place) (*currentFile, error) {
	if at.File.IsSegment {
		f, err := l.segment(ctx, at.File.Base)
		if err == nil && f.span != at.File {
			return nil, errFileChanged
		}
		return f, err
	}
	seen, err := view.New(ctx, l.records.Partition, format.Text.Name, record.Offsets(at.File.From, at.Offset))
	if err != nil {
		return nil, err
	}
	if size, _ := seen.KnownSize(); size != at.Position {
		return nil, errFileChanged
	}
	return l.between(ctx, at.File.From, at.File.To)
}

// startingAt returns the file that follows the records before an offset.
func (l currentLookup) startingAt(ctx context.Context, offset, newest int64) (*currentFile, error) {
	start := l.records.Start()
	offset = max(offset, start)
	if offset == max(newest, start) {
		return l.segment(ctx, newest)
	}
	if offset < newest { // One file has all that the follower has missed, however many rolls there were.
		f, err := l.between(ctx, offset, newest)
		if err != nil {
			return nil, err
		}
		if size, _ := f.view.KnownSize(); size > 0 {
			return f, nil
		}
	}
	// This file goes on through rolls. It may be empty, and fail2ban counts lines twice if an empty file is rotated.
	return l.between(ctx, offset, record.NoEnd)
}

// segment returns a file of segments/, with the same inode number.
func (l currentLookup) segment(ctx context.Context, base int64) (*currentFile, error) {
	var oldView *view.View
	if l.old != nil && l.old.IsSegment {
		oldView = l.old.view
	}
	v, id, err := view.OfSegment(ctx, l.records.Partition, format.Text.Name, base, oldView)
	if err != nil {
		return nil, err
	}
	if v == oldView {
		return l.old, nil
	}
	segments := segmentsDir{dir: l.dir, name: segmentsName}
	s := span{Inode: segments.inodeOf(id), From: v.Hold().From(), IsSegment: true, Base: base}
	return &currentFile{l.dir, l.records, v, s}, nil
}

func (l currentLookup) between(ctx context.Context, from, to int64) (*currentFile, error) {
	s := span{Inode: tree.InodeNumber(fmt.Sprintf("%s/%s/%d/%d", l.dir.path, currentName, from, to)), From: from, To: to}
	wanted := record.Offsets(from, to)
	if l.old != nil && l.old.span == s && from >= l.records.Start() && l.old.view.Shows(ctx, wanted) {
		return l.old, nil
	}
	v, err := view.New(ctx, l.records.Partition, format.Text.Name, wanted)
	return &currentFile{l.dir, l.records, v, s}, err
}

// currentHandle notes when its process has read to the file's end.
type currentHandle struct {
	*viewHandle
	node     *currentFile
	follower follower
}

func (f *currentFile) Open(file *tree.OpenFile) (tree.Handle, error) {
	h, err := f.newHandle(f.dir.followerOf(file.Thread()))
	if err != nil {
		return nil, err
	}
	f.dir.followers.opened(h.follower, file.Thread(), f.end())
	return h, nil
}

func (f *currentFile) newHandle(who follower) (*currentHandle, error) {
	h, err := openView(f.view, f.dir.newReadCounter(f.dir.path, format.Text.Name))
	return &currentHandle{h, f, who}, err
}

func (f *currentFile) end() fileEnd {
	size, sizedTo := f.view.KnownSize()
	return fileEnd{f.span, size, sizedTo}
}

// nudge makes a follower that waits for inotify come back for the next file.
func (f *currentFile) nudge() { f.dir.watchers.Grew(f.dir.path) }

func (h *currentHandle) Save() any { return h.follower }

func (f *currentFile) Reopen(_ *tree.OpenFile, saved tree.Saved) (tree.Handle, error) {
	who, err := tree.StateOf[follower](saved)
	if err != nil {
		return nil, err
	}
	return f.newHandle(who)
}

func (h *currentHandle) Read(ctx context.Context, r tree.Read) (tree.Reply, error) {
	f := h.node
	endBefore := f.end() // The file may grow again before the read is over.
	reply, err := h.viewHandle.Read(ctx, r)
	if err != nil {
		return reply, err
	}
	for _, end := range []fileEnd{endBefore, f.end()} {
		if r.Position+int64(reply.Size) < end.size {
			continue
		}
		hasAdvanced := f.dir.followers.reached(h.follower, end)
		if hasAdvanced && f.hasSuccessor(f.records.Set().Active().Base) {
			f.nudge()
		}
	}
	return reply, nil
}
