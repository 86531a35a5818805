package tree

import (
	"context"
	"errors"
	"syscall"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"

	"topicfs/internal/fault"
)

const (
	// A file's name and size are never cached, since both can change at any moment.
	dirTimeout = time.Second

	// cat reads and writes in blocks of the size that a file asks for. Large ones
	// suit log, and small ones a program that takes one record from an @ name.
	blockSize    = 128 << 10
	logBlockSize = 512 << 10
)

// raw answers the kernel's requests.
type raw struct {
	fuse.RawFileSystem
	*Server
}

// status is the one place where errors become errno, and reach .errors.
func (s *Server) status(pid uint32, path string, err error) fuse.Status {
	if err == nil {
		return fuse.OK
	}
	errno := fault.Errno(err)
	if _, quiet := errors.AsType[routine](err); !quiet && errno != syscall.EINTR {
		s.journal.add(pid, path, err)
	}
	return fuse.Status(errno)
}

func (r *raw) Lookup(cancel <-chan struct{}, h *fuse.InHeader, name string, out *fuse.EntryOut) fuse.Status {
	dir := r.inodes.get(h.NodeId)
	err := r.permitLookup(&h.Caller, dir, name)
	if err == nil {
		_, err = r.lookup(cancel, h.Pid, dir, name, out)
	}
	if err != nil {
		return r.status(h.Pid, dir.childPath(name), err)
	}
	return fuse.OK
}

func (s *Server) lookup(req request, thread uint32, dir *inode, name string, out *fuse.EntryOut) (*inode, error) {
	s.closings.await(dir, name, nil)
	n := s.inodes.childNode(dir, name)
	err := req.patiently(func(ctx context.Context) error {
		found, err := dir.node.(directory).lookup(ctx, name, n)
		if err != nil {
			return err
		}
		if view, ok := found.(*viewFile); ok {
			found = view.forThread(thread)
		}
		n = found
		return fillSize(ctx, n, &out.Attr)
	})
	if err != nil {
		return nil, err
	}
	in := s.inodes.link(dir, name, n)
	out.NodeId, out.Generation = in.id, 1
	if s.fillIdentity(in, &out.Attr); out.IsDir() {
		out.SetEntryTimeout(dirTimeout)
		out.SetAttrTimeout(dirTimeout)
	}
	return in, nil
}

func fillSize(ctx context.Context, n node, attr *fuse.Attr) error {
	size, modified, err := n.stat(ctx)
	// With too few blocks, tar takes a file for sparse and archives NUL bytes.
	attr.Size, attr.Blocks, attr.Blksize = uint64(size), uint64(size+511)/512, blockSize
	if f, ok := n.(*viewFile); ok && f.writable {
		attr.Blksize = logBlockSize
	}
	attr.SetTimes(&modified, &modified, &modified)
	return err
}

func (s *Server) fillIdentity(in *inode, attr *fuse.Attr) {
	attr.Ino, attr.Nlink = in.number, 1
	r := s.rightsOf(in)
	attr.Owner, attr.Mode = r.Owner, in.node.mode()&syscall.S_IFMT|r.bits
}

func (r *raw) Access(_ <-chan struct{}, in *fuse.AccessIn) fuse.Status {
	return fuse.Status(fault.Errno(r.permit(&in.Caller, r.inodes.get(in.NodeId), in.Mask)))
}

func (r *raw) Forget(id, lookups uint64) { r.inodes.forget(id, lookups) }

func (r *raw) GetAttr(cancel <-chan struct{}, in *fuse.GetAttrIn, out *fuse.AttrOut) fuse.Status {
	target := r.inodes.get(in.NodeId)
	return r.status(in.Pid, target.path, r.getAttr(cancel, target, out))
}

func (s *Server) getAttr(req request, in *inode, out *fuse.AttrOut) error {
	s.closings.await(in.parent, in.name, nil)
	if s.fillIdentity(in, &out.Attr); out.IsDir() {
		out.SetTimeout(dirTimeout)
	}
	return req.patiently(func(ctx context.Context) error { return fillSize(ctx, in.node, &out.Attr) })
}

var errAppendOnly = fault.New(syscall.EPERM, "records can only be appended; use >> or O_APPEND")

// SetAttr lets touch succeed but keeps the times true.
func (r *raw) SetAttr(cancel <-chan struct{}, in *fuse.SetAttrIn, out *fuse.AttrOut) fuse.Status {
	target := r.inodes.get(in.NodeId)
	_, harmless := target.node.(truncatable)
	err := errAppendOnly
	if in.Valid&fuse.FATTR_SIZE == 0 || harmless {
		err = r.changeRights(in, target)
	}
	if err == nil {
		err = r.getAttr(cancel, target, out)
	}
	return r.status(in.Pid, target.path, err)
}

func (r *raw) Mkdir(cancel <-chan struct{}, in *fuse.MkdirIn, name string, out *fuse.EntryOut) fuse.Status {
	dir := r.inodes.get(in.NodeId)
	p, ok := dir.node.(parent)
	if !ok {
		return r.refuse(&in.InHeader, name, "directories are topics and partitions, and go no deeper")
	}
	err := r.permit(&in.Caller, dir, fuse.W_OK)
	if err == nil {
		err = p.mkdir(name)
	}
	if err == nil {
		err = r.narrow(dir.childPath(name), in)
	}
	if err == nil {
		_, err = r.lookup(cancel, in.Pid, dir, name, out)
	}
	return r.status(in.Pid, dir.childPath(name), err)
}

func (r *raw) Rmdir(_ <-chan struct{}, h *fuse.InHeader, name string) fuse.Status {
	p, ok := r.inodes.get(h.NodeId).node.(parent)
	if !ok {
		return r.refuse(h, name, "only topics and partitions can be removed")
	}
	return r.remove(h, name, p.rmdir)
}

func (r *raw) remove(h *fuse.InHeader, name string, remove func(string) error) fuse.Status {
	dir := r.inodes.get(h.NodeId)
	r.closings.await(dir, name, nil)
	err := r.permit(&h.Caller, dir, fuse.W_OK)
	if err == nil {
		err = remove(name)
	}
	if err == nil {
		r.inodes.unlink(dir, name)
	}
	return r.status(h.Pid, dir.childPath(name), err)
}

func (r *raw) refuse(h *fuse.InHeader, name, why string) fuse.Status {
	return r.status(h.Pid, r.inodes.get(h.NodeId).childPath(name), fault.New(syscall.EPERM, "%s", why))
}

const noNewFiles = "files cannot be made here; mkdir -p TOPIC/0 and append to TOPIC/0/log"

func (r *raw) Create(cancel <-chan struct{}, in *fuse.CreateIn, name string, out *fuse.CreateOut) fuse.Status {
	dir := r.inodes.get(in.NodeId)
	cursors, ok := dir.node.(*cursorsDir)
	if !ok {
		return r.refuse(&in.InHeader, name, noNewFiles)
	}
	err := r.permit(&in.Caller, dir, fuse.W_OK)
	if err == nil {
		err = cursors.create(name)
	}
	var made *inode
	if err == nil {
		made, err = r.lookup(cancel, in.Pid, dir, name, &out.EntryOut)
	}
	if err == nil {
		if err = r.open(&in.Caller, made, openFlags(in.Flags), &out.OpenOut); err != nil {
			r.inodes.forget(made.id, 1)
			err = errors.Join(err, made.node.(*cursorFile).undoCreation())
		} else {
			r.files.get(out.Fh).handle.(*cursorHandle).created = true
		}
	}
	return r.status(in.Pid, dir.childPath(name), err)
}

func (r *raw) Mknod(_ <-chan struct{}, in *fuse.MknodIn, name string, _ *fuse.EntryOut) fuse.Status {
	return r.refuse(&in.InHeader, name, noNewFiles)
}

func (r *raw) Link(_ <-chan struct{}, in *fuse.LinkIn, name string, _ *fuse.EntryOut) fuse.Status {
	return r.refuse(&in.InHeader, name, noNewFiles)
}

func (r *raw) Symlink(_ <-chan struct{}, h *fuse.InHeader, _, name string, _ *fuse.EntryOut) fuse.Status {
	return r.refuse(h, name, noNewFiles)
}

func (r *raw) Unlink(_ <-chan struct{}, h *fuse.InHeader, name string) fuse.Status {
	dir := r.inodes.get(h.NodeId)
	if cursors, ok := dir.node.(*cursorsDir); ok {
		return r.remove(h, name, func(name string) error { return cursors.remove(name, r.inodes.childNode(dir, name)) })
	}
	return r.refuse(h, name, "the file cannot be removed; `echo delete-before end > ctl` deletes a partition's records")
}

func (r *raw) Rename(_ <-chan struct{}, in *fuse.RenameIn, name, _ string) fuse.Status {
	return r.refuse(&in.InHeader, name, "nothing can be renamed; a log needs no rotation, as retention bounds it")
}

// Fallocate is refused outright, since glibc takes "unsupported" as leave to write NUL bytes.
func (r *raw) Fallocate(_ <-chan struct{}, in *fuse.FallocateIn) fuse.Status {
	return r.status(in.Pid, r.inodes.get(in.NodeId).path, errAppendOnly)
}

func (r *raw) StatFs(_ <-chan struct{}, h *fuse.InHeader, out *fuse.StatfsOut) fuse.Status {
	var st syscall.Statfs_t
	err := syscall.Statfs(r.store.Dir(), &st)
	out.FromStatfsT(&st)
	return r.status(h.Pid, "", err)
}

// listing is an open directory. It is listed once, so that its offsets hold.
type listing struct{ entries []fuse.DirEntry }

func (*listing) release() error { return nil }

func (r *raw) OpenDir(_ <-chan struct{}, in *fuse.OpenIn, out *fuse.OpenOut) fuse.Status {
	out.Fh = r.files.add(&openFile{inode: r.inodes.get(in.NodeId), handle: &listing{}})
	return fuse.OK
}

func (r *raw) ReadDir(cancel <-chan struct{}, in *fuse.ReadIn, out *fuse.DirEntryList) fuse.Status {
	f := r.files.get(in.Fh)
	f.mu.Lock()
	defer f.mu.Unlock()
	dir, l := f.inode, f.handle.(*listing)
	if in.Offset == 0 || l.entries == nil {
		err := request(cancel).patiently(func(ctx context.Context) error {
			entries, err := dir.node.(directory).list(ctx)
			for i := range entries {
				entries[i].Ino = inodeNumber(dir.childPath(entries[i].Name))
			}
			self, up := dirEntry("."), dirEntry("..")
			if self.Ino, up.Ino = dir.number, dir.number; dir.parent != nil {
				up.Ino = dir.parent.number
			}
			l.entries = append([]fuse.DirEntry{self, up}, entries...)
			return err
		})
		if err != nil {
			return r.status(in.Pid, dir.path, err)
		}
	}
	for _, e := range l.entries[min(in.Offset, uint64(len(l.entries))):] {
		if !out.AddDirEntry(e) {
			break
		}
	}
	return fuse.OK
}

func (r *raw) ReleaseDir(in *fuse.ReleaseIn) { r.files.remove(in.Fh) }

// FsyncDir has nothing to do: directories are durable when mkdir returns.
func (r *raw) FsyncDir(<-chan struct{}, *fuse.FsyncIn) fuse.Status { return fuse.OK }
