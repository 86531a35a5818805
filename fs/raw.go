package fs

import (
	"cmp"
	"syscall"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"

	"topicfs/fs/device"
	"topicfs/fs/tree"
	"topicfs/internal/data/datadir"
	"topicfs/internal/sys/failpoint"
)

// dirTimeout is how long the kernel may cache a directory's name and attributes. A file's
// are never cached, since its node and its size can change at any moment.
const dirTimeout = time.Second

// raw answers the kernel's requests. Its fields never change.
type raw struct {
	fuse.RawFileSystem
	conn   *device.Conn
	tree   *tree.Tree
	inodes *inodeTable
	keeper Keeper
}

var _ device.Handler = (*raw)(nil)

func callerOf(h *fuse.InHeader) tree.Caller {
	return tree.Caller{UID: h.Uid, GID: h.Gid, Thread: h.Pid, Request: h.Unique}
}

func (r *raw) entry(id uint64) *tree.Entry { return r.inodes.get(id).entry }

func fillAttr(out *fuse.Attr, attr tree.Attr) {
	*out = fuse.Attr{
		Ino:   attr.Ino,
		Nlink: 1,
		Mode:  attr.Mode,
		Owner: fuse.Owner{Uid: attr.UID, Gid: attr.GID},
		Size:  uint64(attr.Size),
		// If a file has too few blocks for its size, tar takes it for sparse and archives NUL bytes.
		Blocks:  uint64(attr.Size+511) / 512,
		Blksize: attr.BlockSize,
	}
	out.SetTimes(&attr.Modified, &attr.Modified, &attr.Modified)
}

// answerWithEntry answers a request that finds or makes an entry. The kernel counts each such
// answer as one look-up of the entry, so the inode table must count it too.
func (r *raw) answerWithEntry(dir *inode, e *tree.Entry, attr tree.Attr, errno syscall.Errno, out *fuse.EntryOut) fuse.Status {
	if errno != 0 {
		return fuse.Status(errno)
	}
	r.inodes.lookedUp(dir, e)
	out.NodeId = e.ID
	out.Generation = 1
	fillAttr(&out.Attr, attr)
	if out.IsDir() {
		out.SetEntryTimeout(dirTimeout)
	}
	if attr.Lasting {
		out.SetAttrTimeout(dirTimeout)
	}
	return fuse.OK
}

func (r *raw) Lookup(_ <-chan struct{}, h *fuse.InHeader, name string, out *fuse.EntryOut) fuse.Status {
	dir := r.inodes.get(h.NodeId)
	failpoint.Reach(failpoint.Lookup, name)
	e, attr, errno := r.tree.Lookup(r.conn.Request(h.Unique), callerOf(h), dir, name)
	return r.answerWithEntry(dir, e, attr, errno, out)
}

func (r *raw) Forget(id, lookups uint64) { r.inodes.forget(id, lookups) }

func (r *raw) Access(_ <-chan struct{}, in *fuse.AccessIn) fuse.Status {
	return fuse.Status(r.tree.Access(callerOf(&in.InHeader), r.entry(in.NodeId), in.Mask))
}

func (r *raw) GetAttr(_ <-chan struct{}, in *fuse.GetAttrIn, out *fuse.AttrOut) fuse.Status {
	attr, errno := r.tree.Stat(r.conn.Request(in.Unique), callerOf(&in.InHeader), r.entry(in.NodeId))
	fillAttr(&out.Attr, attr)
	if attr.Lasting {
		out.SetTimeout(dirTimeout)
	}
	return fuse.Status(errno)
}

func (r *raw) SetAttr(_ <-chan struct{}, in *fuse.SetAttrIn, out *fuse.AttrOut) fuse.Status {
	access := datadir.Access{UID: ifSet(in.GetUID()), GID: ifSet(in.GetGID()), Mode: ifSet(in.GetMode())}
	resizes := in.Valid&fuse.FATTR_SIZE != 0
	if errno := r.tree.Change(callerOf(&in.InHeader), r.entry(in.NodeId), access, resizes); errno != 0 {
		return fuse.Status(errno)
	}
	return r.GetAttr(nil, &fuse.GetAttrIn{InHeader: in.InHeader}, out)
}

func ifSet(value uint32, set bool) *uint32 {
	if !set {
		return nil
	}
	return new(value)
}

func (r *raw) Mkdir(_ <-chan struct{}, in *fuse.MkdirIn, name string, out *fuse.EntryOut) fuse.Status {
	dir := r.inodes.get(in.NodeId)
	e, attr, errno := r.tree.Mkdir(r.conn.Request(in.Unique), callerOf(&in.InHeader), dir, name, in.Mode, in.Umask)
	return r.answerWithEntry(dir, e, attr, errno, out)
}

func (r *raw) Rmdir(_ <-chan struct{}, h *fuse.InHeader, name string) fuse.Status {
	return r.remove(h, name, r.tree.Rmdir)
}

func (r *raw) Unlink(_ <-chan struct{}, h *fuse.InHeader, name string) fuse.Status {
	return r.remove(h, name, r.tree.Unlink)
}

func (r *raw) remove(h *fuse.InHeader, name string, remove func(tree.Caller, tree.Dir, string) syscall.Errno) fuse.Status {
	dir := r.inodes.get(h.NodeId)
	errno := remove(callerOf(h), dir, name)
	if errno == 0 {
		r.inodes.unlink(dir, name)
	}
	return fuse.Status(errno)
}

func (r *raw) Mknod(_ <-chan struct{}, in *fuse.MknodIn, name string, out *fuse.EntryOut) fuse.Status {
	dir := r.inodes.get(in.NodeId)
	e, attr, errno := r.tree.Mknod(r.conn.Request(in.Unique), callerOf(&in.InHeader), dir, name)
	return r.answerWithEntry(dir, e, attr, errno, out)
}

func (r *raw) Link(_ <-chan struct{}, in *fuse.LinkIn, name string, _ *fuse.EntryOut) fuse.Status {
	return fuse.Status(r.tree.RefuseNewFile(callerOf(&in.InHeader), r.inodes.get(in.NodeId), name))
}

func (r *raw) Symlink(_ <-chan struct{}, h *fuse.InHeader, _, name string, _ *fuse.EntryOut) fuse.Status {
	return fuse.Status(r.tree.RefuseNewFile(callerOf(h), r.inodes.get(h.NodeId), name))
}

func (r *raw) Rename(_ <-chan struct{}, in *fuse.RenameIn, name, _ string) fuse.Status {
	return fuse.Status(r.tree.RefuseRename(callerOf(&in.InHeader), r.inodes.get(in.NodeId), name))
}

func (r *raw) StatFs(_ <-chan struct{}, h *fuse.InHeader, out *fuse.StatfsOut) fuse.Status {
	// `topicfs mount` uses statfs to learn whether an old mount is dead. If the keeper has just been
	// killed, the answer must be yes, though this worker may not have noticed yet.
	r.keeper.ExitIfAlone()
	var st syscall.Statfs_t
	errno := r.tree.Statfs(callerOf(h), &st)
	out.FromStatfsT(&st)
	return fuse.Status(errno)
}

func (r *raw) Refuse(h *fuse.InHeader) fuse.Status {
	return fuse.Status(r.tree.RefuseFatal(callerOf(h), r.entry(cmp.Or(h.NodeId, fuse.FUSE_ROOT_ID))))
}
