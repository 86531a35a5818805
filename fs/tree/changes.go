package tree

import (
	"context"
	"errors"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"

	"topicfs/engine"
	"topicfs/internal/sys/fault"
)

// Change is chown and chmod, and truncate if that is set. A change of times is not among
// them: touch succeeds, and the times stay true.
func (t *Tree) Change(caller Caller, e *Entry, access engine.Access, truncate bool) syscall.Errno {
	if t.watchers.isNudger(caller) {
		t.watchers.touched(e)
	}
	if _, harmless := e.node.(controlFile); truncate && !harmless {
		return t.RefuseResize(caller, e)
	}
	return t.errno(caller, e.path, t.changeRights(caller, e, access))
}

// Mkdir makes a topic or a partition, and looks it up.
func (t *Tree) Mkdir(ctx context.Context, caller Caller, dir Dir, name string, mode, umask uint32) (e *Entry, attr Attr, errno syscall.Errno) {
	p, ok := dir.Entry().node.(parent)
	if !ok {
		return nil, Attr{}, t.refuse(caller, dir, name, "directories are topics and partitions, and go no deeper")
	}
	access := t.accessForMkdir(caller, dir.Entry(), mode, umask)
	err := t.permit(caller, dir.Entry(), unix.W_OK)
	if err == nil {
		err = t.unlessDoneBefore(caller, p.mkdir(name, access), syscall.EEXIST)
	}
	if err == nil {
		err = t.ensureAccess(dir.Entry().childPath(name), access)
	}
	if err == nil {
		e, attr, err = t.lookup(ctx, caller, dir, name)
	}
	return e, attr, t.errno(caller, dir.Entry().childPath(name), err)
}

// Rmdir removes a topic or a partition.
func (t *Tree) Rmdir(caller Caller, dir Dir, name string) syscall.Errno {
	p, ok := dir.Entry().node.(parent)
	if !ok {
		return t.refuse(caller, dir, name, "only topics and partitions can be removed")
	}
	errno := t.remove(caller, dir, name, func(name string) error {
		t.removing.Lock()
		defer t.removing.Unlock()
		err := t.unlessDoneBefore(caller, p.rmdir(name), syscall.ENOENT)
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

// forgetCounts is for a topic or a partition that has been removed. The next to have the name may be another user.
func (t *Tree) forgetCounts(path string) {
	t.journal.ForgetCounts(path)
	t.commons.ForgetReads(path)
}

// HearOfRemovals has a topic that the listener deletes treated as if by rmdir. uncache must make the kernel
// forget a name in the root, but need not wait for that.
func (t *Tree) HearOfRemovals(root Dir, uncache func(name string)) {
	t.commons.TopicRemoved = func(topic string, partitions []int) {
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

// unlessDoneBefore drops the error that a change gives if a process made it, and died before it
// answered. Nobody else can have, since the kernel has had the directory locked since it looked.
func (t *Tree) unlessDoneBefore(caller Caller, err error, sign syscall.Errno) error {
	if errors.Is(err, sign) && t.unanswered(caller.Request) {
		return nil
	}
	return err
}

// Create makes a cursor, and opens it. No other file can be made.
func (t *Tree) Create(ctx context.Context, caller Caller, dir Dir, name string, flags Flags) (f *OpenFile, e *Entry, attr Attr, errno syscall.Errno) {
	cursors, ok := dir.Entry().node.(*cursorsDir)
	if !ok {
		return nil, nil, Attr{}, t.RefuseNewFile(caller, dir, name)
	}
	err := t.permit(caller, dir.Entry(), unix.W_OK)
	if err == nil {
		err = cursors.create(name)
	}
	if err == nil {
		e, attr, err = t.lookup(ctx, caller, dir, name)
	}
	if err == nil {
		if f, err = t.open(caller, e, flags); err != nil {
			err = errors.Join(err, e.node.(*cursorFile).undoCreation())
		} else {
			f.handle.(*cursorHandle).created = true // without f.mu, as no caller has the file yet
			f.save()
		}
	}
	return f, e, attr, t.errno(caller, dir.Entry().childPath(name), err)
}

// Unlink removes a cursor. No other file can be removed.
func (t *Tree) Unlink(caller Caller, dir Dir, name string) syscall.Errno {
	cursors, ok := dir.Entry().node.(*cursorsDir)
	if !ok {
		return t.refuse(caller, dir, name, whyNotUnlinked(dir.Entry(), name))
	}
	return t.remove(caller, dir, name, func(name string) error {
		return t.unlessDoneBefore(caller, cursors.remove(name, dir.Known(name).nodeOrNil()), syscall.ENOENT)
	})
}

func (t *Tree) remove(caller Caller, dir Dir, name string, remove func(name string) error) syscall.Errno {
	t.awaitCloses(dir.Entry(), name, nil, true)
	err := t.permit(caller, dir.Entry(), unix.W_OK)
	if err == nil {
		err = remove(name)
	}
	if old := dir.Known(name); old != nil && err == nil {
		t.saveEntry(old)
	}
	return t.errno(caller, dir.Entry().childPath(name), err)
}

var errFatal = fault.New(syscall.EIO, "the daemon kept dying while it served this request, so it gave the request up, perhaps half done; its log says more")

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
	return t.errno(caller, e.path, errAppendOnly)
}

func (t *Tree) refuse(caller Caller, dir Dir, name, why string) syscall.Errno {
	return t.errno(caller, dir.Entry().childPath(name), fault.New(syscall.EPERM, "%s", why))
}
