package fs

import (
	"bytes"
	"os"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fuse"

	"topicfs/internal/tree"
)

// mayBeCut reports whether a request could be only the first part of its system call. The
// kernel cuts a large call at a count of pages, and does not mark the last part.
func mayBeCut(size int) bool { return size > maxRequest-os.Getpagesize() }

func (r *raw) Open(_ <-chan struct{}, in *fuse.OpenIn, out *fuse.OpenOut) fuse.Status {
	f, errno := r.tree.Open(callerOf(&in.InHeader), r.entry(in.NodeId), tree.Flags(in.Flags))
	if errno == 0 {
		fillOpen(out, f, in.Flags)
	}
	return fuse.Status(errno)
}

func (r *raw) Create(cancel <-chan struct{}, in *fuse.CreateIn, name string, out *fuse.CreateOut) fuse.Status {
	dir := r.inodes.get(in.NodeId)
	f, e, attr, errno := r.tree.Create(request(cancel), callerOf(&in.InHeader), dir, name, tree.Flags(in.Flags))
	if errno == 0 {
		fillOpen(&out.OpenOut, f, in.Flags)
	}
	return r.link(dir, e, attr, errno, &out.EntryOut)
}

func fillOpen(out *fuse.OpenOut, f *tree.OpenFile, flags uint32) {
	// Direct I/O goes round the page cache, which pads the end of a growing file with NUL bytes.
	out.Fh, out.OpenFlags = f.ID, fuse.FOPEN_DIRECT_IO
	if flags&syscall.O_ACCMODE == syscall.O_RDONLY {
		out.OpenFlags |= fuse.FOPEN_NOFLUSH
	}
	if f.IsStream() {
		out.OpenFlags |= fuse.FOPEN_NONSEEKABLE | fuse.FOPEN_STREAM
	}
}

func (r *raw) Read(cancel <-chan struct{}, in *fuse.ReadIn, buf []byte) (fuse.ReadResult, fuse.Status) {
	reply, errno := r.tree.OpenFile(in.Fh).Read(request(cancel), callerOf(&in.InHeader), tree.Read{
		Dst: buf, Position: int64(in.Offset), MayBeCut: mayBeCut(len(buf)), MaxSplice: maxSplice, NewPipe: newPipe,
		// A direct read always names its lock owner, and a read for the page cache never does.
		Cached: in.ReadFlags&fuse.READ_LOCKOWNER == 0,
	})
	if errno != 0 {
		return nil, fuse.Status(errno)
	}
	return resultOf(reply), fuse.OK
}

func (r *raw) Writev(cancel <-chan struct{}, in *fuse.WriteIn, data [][]byte) (uint32, fuse.Status) {
	p := data[0]
	if len(data) > 1 {
		p = bytes.Join(data, nil)
	}
	n, errno := r.tree.OpenFile(in.Fh).Write(request(cancel), callerOf(&in.InHeader),
		tree.Write{Data: p, Flags: tree.Flags(in.Flags), Table: in.LockOwner, MayBeCut: mayBeCut(len(p))})
	return uint32(n), fuse.Status(errno)
}

func (r *raw) Flush(_ <-chan struct{}, in *fuse.FlushIn) fuse.Status {
	return fuse.Status(r.tree.OpenFile(in.Fh).Flush(callerOf(&in.InHeader), in.LockOwner))
}

func (r *raw) Fsync(_ <-chan struct{}, in *fuse.FsyncIn) fuse.Status {
	return fuse.Status(r.tree.OpenFile(in.Fh).Sync(callerOf(&in.InHeader)))
}

func (r *raw) Fallocate(_ <-chan struct{}, in *fuse.FallocateIn) fuse.Status {
	return fuse.Status(r.tree.RefuseResize(callerOf(&in.InHeader), r.entry(in.NodeId)))
}

func (r *raw) Release(_ <-chan struct{}, in *fuse.ReleaseIn) {
	r.tree.OpenFile(in.Fh).Release()
	r.inodes.closed(in.NodeId)
}

func (r *raw) OpenDir(_ <-chan struct{}, in *fuse.OpenIn, out *fuse.OpenOut) fuse.Status {
	out.Fh = r.tree.OpenDir(r.entry(in.NodeId)).ID
	return fuse.OK
}

func (r *raw) ReadDir(cancel <-chan struct{}, in *fuse.ReadIn, out *fuse.DirEntryList) fuse.Status {
	entries, errno := r.tree.OpenFile(in.Fh).List(request(cancel), callerOf(&in.InHeader), in.Offset)
	for _, e := range entries {
		if !out.AddDirEntry(fuse.DirEntry{Name: e.Name, Mode: e.Mode, Ino: e.Ino}) {
			break
		}
	}
	return fuse.Status(errno)
}

func (r *raw) ReleaseDir(in *fuse.ReleaseIn) { r.tree.OpenFile(in.Fh).Release() }

// FsyncDir has nothing to do: directories are durable when mkdir returns.
func (r *raw) FsyncDir(<-chan struct{}, *fuse.FsyncIn) fuse.Status { return fuse.OK }
