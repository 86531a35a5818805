package tree

import (
	"bytes"
	"errors"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fuse"

	"topicfs/internal/fault"
)

// openFile is a handle as the kernel knows it.
type openFile struct {
	inode  *inode
	handle handle
	pid    uint32 // the thread that opened it
	// opener is that thread's process, if a close has to know it, or else 0.
	opener uint32
	// flushed means that a close has come, and no write since.
	flushed atomic.Bool

	mu       sync.Mutex
	released bool
	outcome  fuse.Status // of the release, for a close that comes after the daemon has forced one
	writer   uint64      // the descriptor table that the last write came from
	reported string      // the last error that went to .errors
}

type fileTable struct {
	mu     sync.RWMutex
	byID   map[uint64]*openFile
	lastID uint64
}

func (t *fileTable) add(f *openFile) uint64 {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.byID == nil {
		t.byID = map[uint64]*openFile{}
	}
	t.lastID++
	t.byID[t.lastID] = f
	return t.lastID
}

func (t *fileTable) get(id uint64) *openFile {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return t.byID[id]
}

func (t *fileTable) remove(id uint64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.byID, id)
}

// all returns the files in the order of their opening.
func (t *fileTable) all() []*openFile {
	t.mu.RLock()
	defer t.mu.RUnlock()
	var files []*openFile
	for _, id := range slices.Sorted(maps.Keys(t.byID)) {
		files = append(files, t.byID[id])
	}
	return files
}

// fileStatus is status, but reports only once an error that a file keeps giving.
// The caller holds f.mu.
func (s *Server) fileStatus(pid uint32, f *openFile, err error) fuse.Status {
	if err != nil {
		if text := err.Error(); text == f.reported {
			err = routine{err}
		} else {
			f.reported = text
		}
	}
	return s.status(pid, f.inode.path, err)
}

func (r *raw) Open(_ <-chan struct{}, in *fuse.OpenIn, out *fuse.OpenOut) fuse.Status {
	target := r.inodes.get(in.NodeId)
	return r.status(in.Pid, target.path, r.open(&in.Caller, target, openFlags(in.Flags), out))
}

func (s *Server) open(caller *fuse.Caller, in *inode, flags openFlags, out *fuse.OpenOut) error {
	var want uint32
	if flags.reads() {
		want |= fuse.R_OK
	}
	if flags.writes() || flags.has(syscall.O_TRUNC) {
		want |= fuse.W_OK
	}
	if err := s.permit(caller, in, want); err != nil {
		return err
	}
	h, err := in.node.(file).open(flags)
	if err != nil {
		return err
	}
	// The page cache pads the end of a growing file with NUL bytes.
	out.OpenFlags = fuse.FOPEN_DIRECT_IO
	if !flags.writes() {
		out.OpenFlags |= fuse.FOPEN_NOFLUSH
	}
	if _, isStream := h.(*followHandle); isStream {
		out.OpenFlags |= fuse.FOPEN_NONSEEKABLE | fuse.FOPEN_STREAM
	}
	f := &openFile{inode: in, handle: h, pid: caller.Pid}
	if _, ok := h.(appending); ok && in.name != "log" { // any unfinished line is fit for plain log
		f.opener = processOf(caller.Pid)
	}
	out.Fh = s.files.add(f)
	return nil
}

func (r *raw) Read(cancel <-chan struct{}, in *fuse.ReadIn, buf []byte) (fuse.ReadResult, fuse.Status) {
	f := r.files.get(in.Fh)
	r.closings.await(f.inode.parent, f.inode.name, f)
	f.mu.Lock()
	defer f.mu.Unlock()
	h, ok := f.handle.(reader)
	if !ok || f.released {
		return nil, fuse.EBADF
	}
	result, err := h.read(readRequest{cancel, buf, int64(in.Offset), in.ReadFlags&fuse.READ_LOCKOWNER == 0})
	return result, r.fileStatus(in.Pid, f, err)
}

// Writev never answers EINTR for records, which the caller would write again.
func (r *raw) Writev(cancel <-chan struct{}, in *fuse.WriteIn, data [][]byte) (uint32, fuse.Status) {
	f := r.files.get(in.Fh)
	f.flushed.Store(false)
	r.closings.await(f.inode.parent, f.inode.name, f)
	f.mu.Lock()
	defer f.mu.Unlock()
	defer r.closings.remove(f)
	if _, ok := f.handle.(appending); ok && r.writesEnded.Load() {
		return 0, fuse.Status(syscall.ENOTCONN)
	}
	h, ok := f.handle.(writer)
	if !ok || f.released {
		return 0, fuse.EBADF
	}
	f.writer = in.LockOwner
	p := data[0]
	if len(data) > 1 {
		p = bytes.Join(data, nil)
	}
	n, err := h.write(cancel, p, openFlags(in.Flags))
	if err == nil {
		f.reported = ""
	}
	status := r.fileStatus(in.Pid, f, err)
	if n > 0 && (err == nil || n < len(p)) {
		return uint32(n), fuse.OK // a short write: the error comes with the next
	}
	return 0, status
}

func (r *raw) Flush(_ <-chan struct{}, in *fuse.FlushIn) fuse.Status {
	f := r.files.get(in.Fh)
	h, ok := f.handle.(writer)
	if !ok {
		return fuse.OK
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.released {
		return f.outcome
	}
	unfinished, err := h.flush()
	// While the writer has not closed, a close by a forked child cannot be the last.
	if in.LockOwner == f.writer || f.flushed.Load() {
		if f.flushed.Store(true); unfinished {
			r.closings.add(f)
		}
	}
	if a, ok := h.(appending); ok && err == nil && unfinished && in.LockOwner == f.writer {
		// Nobody hears how the last close goes, so the line's writer is told now. Only
		// the file's opener is taken to have finished: any other may have siblings that
		// write on. The last close reports the cause, if the line is then lost.
		return fuse.Status(fault.Errno(a.appender().Verdict(f.opener != 0 && f.opener == processOf(in.Pid))))
	}
	return r.fileStatus(in.Pid, f, err)
}

func (r *raw) Fsync(_ <-chan struct{}, in *fuse.FsyncIn) fuse.Status {
	f := r.files.get(in.Fh)
	r.closings.await(f.inode.parent, f.inode.name, f)
	var err error
	if n, ok := f.inode.node.(syncer); ok {
		err = n.sync()
	}
	h, ok := f.handle.(failable)
	if !ok {
		return r.status(in.Pid, f.inode.path, err)
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	return r.fileStatus(in.Pid, f, errors.Join(h.failure(), err))
}

func (r *raw) Release(_ <-chan struct{}, in *fuse.ReleaseIn) {
	f := r.files.get(in.Fh)
	r.release(f)
	r.files.remove(in.Fh)
	r.inodes.closed(f.inode)
}

// release is the last close. It reports whether that lost an unfinished line.
func (s *Server) release(f *openFile) (dropped bool) {
	s.closings.releasing(f)
	defer s.closings.remove(f)
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.released {
		return false
	}
	a, isAppending := f.handle.(appending)
	unfinished := isAppending && a.appender().Unfinished()
	f.released, f.outcome = true, s.fileStatus(f.pid, f, f.handle.release())
	if dropped = unfinished && !f.outcome.Ok(); dropped {
		s.journal.noteDropped(countingPartition(f.inode))
	}
	return dropped
}

// countingPartition returns the partition whose stats count what a file drops.
func countingPartition(in *inode) string {
	if _, routes := in.node.(*routeFile); routes {
		return in.parent.childPath("0")
	}
	return in.parent.path
}

// storeOpenLines refuses further records, and stores the unfinished lines of the files
// that are open, as their last close would.
func (s *Server) storeOpenLines() error {
	s.writesEnded.Store(true)
	dropped := 0
	for _, f := range s.files.all() {
		if _, ok := f.handle.(appending); ok && s.release(f) {
			dropped++
		}
	}
	if dropped > 0 {
		return fault.New(syscall.EIO, "the unfinished lines of %d open file(s) could not be stored", dropped)
	}
	return nil
}
