package fs

import (
	"syscall"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"topicfs/engine/segment"
	"topicfs/fs/device"
	"topicfs/fs/tree"
)

func (r *raw) Open(_ <-chan struct{}, in *fuse.OpenIn, out *fuse.OpenOut) fuse.Status {
	f, errno := r.tree.Open(callerOf(&in.InHeader), r.entry(in.NodeId), tree.Flags(in.Flags))
	if errno == 0 {
		fillOpen(out, f)
	}
	return fuse.Status(errno)
}

func (r *raw) Create(_ <-chan struct{}, in *fuse.CreateIn, name string, out *fuse.CreateOut) fuse.Status {
	dir := r.inodes.get(in.NodeId)
	f, e, attr, errno := r.tree.Create(r.conn.Request(in.Unique), callerOf(&in.InHeader), dir, name, tree.Flags(in.Flags))
	if errno == 0 {
		fillOpen(&out.OpenOut, f)
	}
	return r.answerWithEntry(dir, e, attr, errno, &out.EntryOut)
}

func fillOpen(out *fuse.OpenOut, f *tree.OpenFile) {
	out.Fh = f.ID
	// Direct I/O goes round the page cache, which pads the end of a growing file with NUL bytes.
	out.OpenFlags = fuse.FOPEN_DIRECT_IO
	if f.IsStream() {
		out.OpenFlags |= fuse.FOPEN_NONSEEKABLE | fuse.FOPEN_STREAM
	}
	if !f.NeedsFlush() {
		out.OpenFlags |= fuse.FOPEN_NOFLUSH
	}
}

func (r *raw) Read(_ <-chan struct{}, in *fuse.ReadIn, buf []byte) (fuse.ReadResult, fuse.Status) {
	request := r.conn.Request(in.Unique)
	reply, errno := r.tree.OpenFile(in.Fh).Read(request, callerOf(&in.InHeader), tree.Read{
		Dst: buf, Position: int64(in.Offset), MaxSplice: device.MaxSplice, NewPipe: r.newPipe, Retry: request.Retry,
		// A direct read always names its lock owner, and a read for the page cache never does.
		Cached:      in.ReadFlags&fuse.READ_LOCKOWNER == 0,
		Nonblocking: in.Flags&syscall.O_NONBLOCK != 0,
	})
	switch {
	case reply.Later:
		request.Park()
	case errno == 0:
		collected, _ := reply.Pipe.(pipe)
		request.Send(&device.Payload{
			Size: reply.Size, Bytes: reply.Bytes, Pipe: collected.Pipe,
			InFile: reply.InFile, Fd: int(reply.Fd), Position: reply.Position, Done: reply.Done,
		})
	}
	return nil, fuse.Status(errno)
}

// pipe adapts a device's pipe to tree.Pipe.
type pipe struct{ *device.Pipe }

func (r *raw) newPipe() (tree.Pipe, error) {
	p, err := r.conn.NewPipe()
	return pipe{p}, err
}

func (p pipe) Load(e segment.Extent) (int, error) { return p.Pipe.Load(int(e.Fd), e.Position, e.Size) }

func (r *raw) Poll(file, poller uint64) (uint32, fuse.Status) {
	if !r.tree.OpenFile(file).Poll(poller) {
		return 0, fuse.OK
	}
	// These are the events that any regular file on a disk reports.
	return unix.EPOLLIN | unix.EPOLLRDNORM | unix.EPOLLOUT | unix.EPOLLWRNORM, fuse.OK
}

// smallWrite is the most bytes after which the writer's own goroutine answers the waiting followers.
// That spares them a thread's wake-up, but for a larger write it would hold the writer up too long.
const smallWrite = 4096

func (r *raw) Write(_ <-chan struct{}, in *fuse.WriteIn, p []byte) (uint32, fuse.Status) {
	request := r.conn.Request(in.Unique)
	caller := callerOf(&in.InHeader)
	caller.Fatal = request.Fatal()
	f := r.tree.OpenFile(in.Fh)
	if f.IsDaemon() {
		// After a reload, the write that asked for it comes to the new worker as an orphan. It gets its
		// answer from the keeper only once this worker serves, so the start must not wait for it.
		request.Yield()
	}
	n, errno := f.Write(request, caller, tree.Write{
		Data: p, Position: int64(in.Offset), Flags: tree.Flags(in.Flags), Table: in.LockOwner,
		MayBeCut: r.conn.MayBeCut(len(p)), Room: r.conn.MaxWrite() - len(p),
	})
	if n <= smallWrite {
		r.tree.WakeFollowers()
	}
	return uint32(n), fuse.Status(errno)
}

func (r *raw) Flush(_ <-chan struct{}, in *fuse.FlushIn) fuse.Status {
	return fuse.Status(r.tree.OpenFile(in.Fh).Flush(callerOf(&in.InHeader), in.LockOwner))
}

func (r *raw) Fsync(_ <-chan struct{}, in *fuse.FsyncIn) fuse.Status {
	return fuse.Status(r.tree.OpenFile(in.Fh).Sync(callerOf(&in.InHeader)))
}

func rangeLockOf(in *fuse.LkIn) tree.RangeLock {
	return tree.RangeLock{Owner: in.Owner, Kind: int(in.Lk.Typ), First: in.Lk.Start, Last: in.Lk.End, Process: in.Lk.Pid}
}

func (r *raw) GetLk(_ <-chan struct{}, in *fuse.LkIn, out *fuse.LkOut) fuse.Status {
	held := r.tree.OpenFile(in.Fh).TestRange(rangeLockOf(in))
	out.Lk = fuse.FileLock{Typ: uint32(held.Kind), Start: held.First, End: held.Last, Pid: held.Process}
	return fuse.OK
}

func (r *raw) SetLk(_ <-chan struct{}, in *fuse.LkIn) fuse.Status { return r.lock(in, nil) }

func (r *raw) SetLkw(_ <-chan struct{}, in *fuse.LkIn) fuse.Status {
	return r.lock(in, r.conn.Request(in.Unique).Retry)
}

// lock serves both flock and fcntl. If retry is nil, the caller does not want to wait for the lock.
func (r *raw) lock(in *fuse.LkIn, retry func()) fuse.Status {
	request := r.conn.Request(in.Unique)
	caller := callerOf(&in.InHeader)
	f := r.tree.OpenFile(in.Fh)
	var later bool
	var errno syscall.Errno
	if in.LkFlags&fuse.LK_FLOCK != 0 {
		later, errno = f.Lock(request, caller, tree.Lock{Kind: int(in.Lk.Typ), Retry: retry})
	} else {
		later, errno = f.LockRange(request, caller, rangeLockOf(in), retry)
	}
	if later {
		request.Park()
	}
	return fuse.Status(errno)
}

func (r *raw) Fallocate(_ <-chan struct{}, in *fuse.FallocateIn) fuse.Status {
	return fuse.Status(r.tree.RefuseResize(callerOf(&in.InHeader), r.entry(in.NodeId)))
}

func (r *raw) Release(_ <-chan struct{}, in *fuse.ReleaseIn) {
	f := r.tree.OpenFile(in.Fh)
	if f == nil { // An earlier worker released it, and died before it could say so.
		return
	}
	request := r.conn.Request(in.Unique)
	caller := callerOf(&in.InHeader)
	caller.Fatal = request.Fatal()
	if quick := f.Closed(caller); quick {
		f.Release()
	} else {
		// A writer's release may store its last line, which later requests wait for.
		urgent := in.Flags&syscall.O_ACCMODE != syscall.O_RDONLY
		request.AfterReply(f.Release, urgent)
	}
	r.inodes.closed(in.NodeId)
}

func (r *raw) OpenDir(_ <-chan struct{}, in *fuse.OpenIn, out *fuse.OpenOut) fuse.Status {
	out.Fh = r.tree.OpenDir(callerOf(&in.InHeader), r.entry(in.NodeId)).ID
	return fuse.OK
}

func (r *raw) ReadDir(_ <-chan struct{}, in *fuse.ReadIn, out *fuse.DirEntryList) fuse.Status {
	entries, errno := r.tree.OpenFile(in.Fh).List(r.conn.Request(in.Unique), callerOf(&in.InHeader), in.Offset)
	for _, e := range entries {
		if !out.AddDirEntry(fuse.DirEntry{Name: e.Name, Mode: e.Mode, Ino: e.Ino, Off: e.Next}) {
			break
		}
	}
	return fuse.Status(errno)
}

// FsyncDir has nothing to do: directories are durable when mkdir returns.
func (r *raw) FsyncDir(<-chan struct{}, *fuse.FsyncIn) fuse.Status { return fuse.OK }
