package tree

import (
	"cmp"
	"context"
	"errors"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"

	"topicfs/fs/access"
	"topicfs/internal/data/datadir"
	"topicfs/internal/sys/fault"
)

// Change is chown and chmod, and also truncate if that is set. Times cannot be changed: touch
// succeeds, and the times stay true.
func (t *Tree) Change(caller Caller, e *Entry, asked datadir.Access, truncate bool) syscall.Errno {
	if e.watch != nil && t.isNudger(caller) {
		t.services.Watchers.Touched(e.watch)
	}
	if truncate && !e.traits.IgnoresTruncation {
		return t.RefuseResize(caller, e)
	}
	return t.errno(caller, e.path, t.changeRights(caller, e, asked))
}

// Mkdir makes a topic or a partition, and looks it up.
func (t *Tree) Mkdir(ctx context.Context, caller Caller, dir Dir, name string, mode, umask uint32) (e *Entry, attr Attr, errno syscall.Errno) {
	maker, ok := dir.Entry().node.(DirMaker)
	if !ok {
		return nil, Attr{}, t.refuse(caller, dir, name, "directories are topics and partitions, and go no deeper")
	}
	err := t.permit(caller, dir.Entry(), unix.W_OK)
	if err == nil {
		err = maker.Mkdir(name, access.Mkdir{User: caller.user(), Mode: mode, Umask: umask}, t.IsRepeat(caller.Request))
	}
	if err == nil {
		e, attr, err = t.lookup(ctx, caller, dir, name)
	}
	return e, attr, t.errno(caller, dir.Entry().childPath(name), err)
}

// Rmdir removes a topic or a partition.
func (t *Tree) Rmdir(caller Caller, dir Dir, name string) syscall.Errno {
	maker, ok := dir.Entry().node.(DirMaker)
	if !ok {
		return t.refuse(caller, dir, name, "only topics and partitions can be removed")
	}
	errno := t.remove(caller, dir, name, func() error {
		t.removing.Lock()
		defer t.removing.Unlock()
		err := t.unlessRemovedBefore(caller, maker.Rmdir(name))
		if old := dir.Known(name); old != nil && err == nil {
			old.removed.Store(true)
		}
		return err
	})
	if errno == 0 {
		t.forgetCounts(dir.Entry().childPath(name))
	}
	return errno
}

// Unlink removes a cursor. No other file can be removed.
func (t *Tree) Unlink(caller Caller, dir Dir, name string) syscall.Errno {
	maker, ok := dir.Entry().node.(FileMaker)
	if !ok {
		var advice string
		if adviser, ok := dir.Entry().node.(UnlinkAdviser); ok {
			advice = adviser.UnlinkAdvice(name)
		}
		return t.refuse(caller, dir, name, "the file cannot be removed; "+cmp.Or(advice, "only cursors can"))
	}
	return t.remove(caller, dir, name, func() error {
		return t.unlessRemovedBefore(caller, maker.Unlink(name, dir.Known(name).nodeOrNil()))
	})
}

func (t *Tree) remove(caller Caller, dir Dir, name string, remove func() error) syscall.Errno {
	t.awaitCloses(dir.Entry(), name, nil, true)
	err := t.permit(caller, dir.Entry(), unix.W_OK)
	if err == nil {
		err = remove()
	}
	if old := dir.Known(name); old != nil && err == nil {
		t.saveEntry(old)
	}
	return t.errno(caller, dir.Entry().childPath(name), err)
}

// unlessRemovedBefore drops ENOENT if an earlier process removed the name and died before it answered. Nobody
// else can have removed it, because the kernel has had the directory locked since it found the name there.
func (t *Tree) unlessRemovedBefore(caller Caller, err error) error {
	if errors.Is(err, syscall.ENOENT) && t.IsRepeat(caller.Request) {
		return nil
	}
	return err
}

// forgetCounts drops the metrics of a removed topic or partition, since the next to have its name may be another user's.
func (t *Tree) forgetCounts(path string) {
	t.services.Journal.ForgetCounts(path)
	t.services.Commons.ForgetReads(path)
}

// HearOfRemovals makes the tree treat a topic that a Kafka client deletes as if rmdir had removed it.
// uncache must make the kernel forget a name in the root, but need not wait for that.
func (t *Tree) HearOfRemovals(root Dir, uncache func(name string)) {
	t.services.Commons.TopicRemoved = func(topic string, partitions []int) {
		if old := root.Known(topic); old != nil {
			if current, _ := t.find(context.Background(), Caller{}, t.root, topic, old.node); current != old.node {
				old.removed.Store(true)
				t.saveEntry(old)
			}
			uncache(topic)
		}
		for _, number := range partitions {
			t.forgetCounts(topic + "/" + strconv.Itoa(number))
		}
		t.forgetCounts(topic)
	}
}

// Create makes a cursor, and opens it. No other file can be made.
func (t *Tree) Create(ctx context.Context, caller Caller, dir Dir, name string, flags Flags) (f *OpenFile, e *Entry, attr Attr, errno syscall.Errno) {
	maker, ok := dir.Entry().node.(FileMaker)
	if !ok {
		return nil, nil, Attr{}, t.RefuseNewFile(caller, dir, name)
	}
	err := t.permit(caller, dir.Entry(), unix.W_OK)
	if err == nil {
		err = maker.Create(name)
	}
	isNew := !errors.Is(err, syscall.EEXIST) || t.IsRepeat(caller.Request)
	if errors.Is(err, syscall.EEXIST) && (isNew || !flags.Has(syscall.O_EXCL)) {
		err = nil
	}
	if err == nil {
		e, attr, err = t.lookup(ctx, caller, dir, name)
	}
	if err == nil {
		f, err = t.open(caller, e, flags, isNew)
		if err != nil && isNew {
			err = errors.Join(err, maker.Unlink(name, e.node))
		}
	}
	return f, e, attr, t.errno(caller, dir.Entry().childPath(name), err)
}

// Mknod makes no file. It only lets the nudger seem to make a new segment, so that the kernel raises IN_CREATE.
func (t *Tree) Mknod(ctx context.Context, caller Caller, dir Dir, name string) (*Entry, Attr, syscall.Errno) {
	if !t.isNudger(caller) {
		return nil, Attr{}, t.RefuseNewFile(caller, dir, name)
	}
	t.services.Watchers.Created(dir.Entry().childPath(name))
	return t.Lookup(ctx, caller, dir, name)
}

// RefuseFatal answers a request about e that keeps killing the process.
func (t *Tree) RefuseFatal(caller Caller, e *Entry) syscall.Errno {
	return t.errno(caller, e.path, errFatal)
}

// RefuseNewFile answers link and symlink.
func (t *Tree) RefuseNewFile(caller Caller, dir Dir, name string) syscall.Errno {
	return t.refuse(caller, dir, name, "files cannot be made here; mkdir -p TOPIC/0 and append to TOPIC/0/log")
}

// RefuseRename answers rename.
func (t *Tree) RefuseRename(caller Caller, dir Dir, name string) syscall.Errno {
	return t.refuse(caller, dir, name, "nothing can be renamed; a log needs no rotation, as retention bounds it")
}

// RefuseResize answers truncate and fallocate. It gives EPERM, because if fallocate were
// "not supported", glibc would write NUL bytes to the file instead.
func (t *Tree) RefuseResize(caller Caller, e *Entry) syscall.Errno {
	return t.errno(caller, e.path, ErrAppendOnly)
}

func (t *Tree) refuse(caller Caller, dir Dir, name, why string) syscall.Errno {
	return t.errno(caller, dir.Entry().childPath(name), fault.New(syscall.EPERM, "%s", why))
}
