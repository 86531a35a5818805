package tree

import (
	"context"
	"syscall"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"

	"topicfs/internal/fault"
	"topicfs/internal/ingest"
)

// Modes, before the umask.
const (
	modeDir       = syscall.S_IFDIR | 0o777
	modeReadWrite = syscall.S_IFREG | 0o666
	modeReadOnly  = syscall.S_IFREG | 0o444
	modeWriteOnly = syscall.S_IFREG | 0o222
)

// node is what a name stands for. fstat carries no handle, so a size belongs to
// a node and not to an open file: when a name comes to show other bytes it gets
// a new node, and files that are open keep the old one.
type node interface {
	mode() uint32
	stat(ctx context.Context) (size int64, modified time.Time, err error)
}

type directory interface {
	node
	// lookup returns old, the name's node so far, if that is still right.
	lookup(ctx context.Context, name string, old node) (node, error)
	list(ctx context.Context) ([]fuse.DirEntry, error)
}

// parent is a directory in which directories can be made.
type parent interface {
	mkdir(name string) error
	rmdir(name string) error
}

type file interface {
	node
	open(flags openFlags) (handle, error)
}

// truncatable is a file for which truncation means nothing, and is not refused.
type truncatable interface{ ignoresTruncation() }

// syncer is a file for which fsync has work to do.
type syncer interface{ sync() error }

// handle is one open file. Its methods are called one at a time.
type handle interface {
	// release is the last close. Nobody waits for its error.
	release() error
}

type reader interface {
	read(r readRequest) (fuse.ReadResult, error)
}

type readRequest struct {
	ctx      request
	dst      []byte
	position int64
	// cached means that the read fills the page cache, for sendfile or mmap.
	cached bool
}

type writer interface {
	write(ctx request, p []byte, flags openFlags) (int, error)
	// flush comes at every close of a duplicate too, so it ends nothing. It
	// reports whether release has work that later operations should see.
	flush() (unfinished bool, err error)
}

// appending is a handle that takes records.
type appending interface{ appender() *ingest.Writer }

// failable is a handle that can be stuck with a failure.
type failable interface{ failure() error }

type openFlags uint32

func (f openFlags) has(flag uint32) bool { return uint32(f)&flag != 0 }
func (f openFlags) reads() bool          { return f&syscall.O_ACCMODE != syscall.O_WRONLY }
func (f openFlags) writes() bool         { return f&syscall.O_ACCMODE != syscall.O_RDONLY }

func bytesResult(p []byte) fuse.ReadResult { return fuse.ReadResultVector([][]byte{p}) }

// routine is an answer that is no news, and stays out of .errors.
type routine struct{ error }

func (r routine) Unwrap() error { return r.error }

var (
	errNotFound = routine{fault.New(syscall.ENOENT, "no such file")}
	// errUncached sends sendfile and splice back to read. Through the page cache,
	// a file that is written to would give NUL bytes.
	errUncached = routine{fault.New(syscall.EINVAL, "the file cannot be read through the page cache")}
)

func fileEntry(name string) fuse.DirEntry { return fuse.DirEntry{Name: name, Mode: syscall.S_IFREG} }
func dirEntry(name string) fuse.DirEntry  { return fuse.DirEntry{Name: name, Mode: syscall.S_IFDIR} }

// reuse returns old if it equals fresh.
func reuse[T comparable, P interface {
	*T
	node
}](old node, fresh T) node {
	if same, ok := old.(P); ok && *same == fresh {
		return same
	}
	return P(new(fresh))
}
