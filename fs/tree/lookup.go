package tree

import (
	"cmp"
	"context"
	"errors"
	"syscall"
	"time"

	"topicfs/internal/data/datadir"
)

// Dir is a directory as the front end remembers it.
type Dir interface {
	Entry() *Entry
	// Known returns the entry that a name in it was last found to be, or nil. The tree asks
	// only after any wait for a close, since the answer may change meanwhile.
	Known(name string) *Entry
}

// Attr is what stat shows.
type Attr struct {
	Ino uint64
	// Mode has the type and the permission bits.
	Mode      uint32
	UID, GID  uint32
	Size      int64
	BlockSize uint32
	Modified  time.Time
	// Lasting means that the kernel may cache the attributes.
	Lasting bool
}

// defaultBlockSize is what cat reads at a time. It is small enough for a program that takes one record from a file.
const defaultBlockSize = 128 << 10

// Lookup finds a name. It returns the known entry if that is still right, and else a new one.
func (t *Tree) Lookup(ctx context.Context, caller Caller, dir Dir, name string) (*Entry, Attr, syscall.Errno) {
	e, attr, err := t.lookup(ctx, caller, dir, name)
	if err == nil {
		return e, attr, 0
	}
	errno := t.errno(caller, dir.Entry().childPath(name), err)
	if errno == syscall.ESTALE {
		t.reopens.add(caller.Thread, false)
	}
	return nil, Attr{}, errno
}

func (t *Tree) lookup(ctx context.Context, caller Caller, dir Dir, name string) (*Entry, Attr, error) {
	if t.isNudger(caller) {
		aliased, isHidden := t.services.Watchers.Lookup(dir.Entry().childPath(name))
		if isHidden {
			return nil, Attr{}, ErrNotFound
		}
		if e, ok := aliased.(*Entry); ok {
			return e, t.statForNudger(e), nil
		}
	} else {
		t.awaitCloses(dir.Entry(), name, nil, false)
	}
	e := dir.Known(name)
	n := e.nodeOrNil()
	var size int64
	var modified time.Time
	look := func(ctx context.Context) error {
		found, err := t.find(ctx, caller, dir.Entry(), name, n)
		if err != nil {
			return err
		}
		n = found
		size, modified, err = n.Stat(ctx, Query{Purpose: ForLookup, Thread: caller.Thread})
		return err
	}
	// A live broker can clean a partition under a read-only mount. The next look then reads the partition afresh.
	isOutdated := func(err error) bool { return errors.Is(err, datadir.ErrOutdated) }
	if err := RetryWhile(isOutdated, func() error { return WithGrace(ctx, look) }); err != nil {
		return nil, Attr{}, err
	}
	if n != e.nodeOrNil() {
		e = newEntry(t.lastEntryID.Add(1), dir.Entry(), name, n)
	}
	t.saveEntry(e)
	return e, e.attr(size, modified), nil
}

func (t *Tree) find(ctx context.Context, caller Caller, dir *Entry, name string, old Node) (Node, error) {
	if dir.IsRemoved() { // The kernel has yet to hear of the removal, and ESTALE makes it look again.
		return nil, Unlogged(ErrGone)
	}
	n, err := dir.node.(Directory).Lookup(ctx, caller.user(), name, old)
	if err != nil {
		return nil, err
	}
	if s, ok := n.(Splitter); ok && t.reopens.wantsPrivateNode(caller.Thread) {
		return s.PrivateNode(), nil
	}
	return n, nil
}

// Stat returns an entry's attributes.
func (t *Tree) Stat(ctx context.Context, caller Caller, e *Entry) (Attr, syscall.Errno) {
	if t.isNudger(caller) {
		return t.statForNudger(e), 0
	}
	t.awaitCloses(e.Parent, e.Name, nil, false)
	// A stat does not wait for a cluster's quota, because writers stat their files too.
	if lacks, throttled := t.lacksWritten(e); lacks && !throttled {
		_ = t.awaitWritten(ctx, e) // A read that needs those records gets the error.
	}
	var size int64
	var modified time.Time
	err := WithGrace(ctx, func(ctx context.Context) (err error) {
		size, modified, err = e.node.Stat(ctx, Query{ForStat, caller.Thread, e})
		return err
	})
	t.saveEntry(e)
	return e.attr(size, modified), t.errno(caller, e.path, err)
}

// statForNudger gives the size only as far as it is known, since finding it could cost much and nobody may be watching.
func (t *Tree) statForNudger(e *Entry) Attr {
	size, modified, _ := e.node.Stat(NoWait, Query{Purpose: ForNudger})
	t.saveEntry(e)
	return e.attr(size, modified)
}

func (e *Entry) attr(size int64, modified time.Time) Attr {
	rights := e.node.Rights()
	return Attr{
		Ino:       e.inode,
		Mode:      e.traits.Mode&syscall.S_IFMT | rights.Bits,
		UID:       rights.UID,
		GID:       rights.GID,
		Size:      size,
		BlockSize: cmp.Or(e.traits.BlockSize, defaultBlockSize),
		Modified:  modified,
		Lasting:   e.traits.Cacheable,
	}
}

// lacksWritten reports whether a file has yet to show records that this mount has written to a cluster, and
// whether the cluster's quota is holding them up.
func (t *Tree) lacksWritten(e *Entry) (lacks, throttled bool) {
	if e.traits.Records == "" {
		return false, false
	}
	return t.services.Backend.LacksWritten(e.traits.Records)
}

func (t *Tree) awaitWritten(ctx context.Context, e *Entry) error {
	return WithGrace(ctx, func(ctx context.Context) error { return t.services.Backend.AwaitWritten(ctx, e.traits.Records) })
}
