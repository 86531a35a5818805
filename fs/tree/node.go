package tree

import (
	"context"
	"syscall"
	"time"

	"topicfs/engine"
	"topicfs/engine/segment"
	"topicfs/internal/data/ingest"
	"topicfs/internal/sys/handover"
)

// Modes, before the umask.
const (
	modeDir       = syscall.S_IFDIR | 0o777
	modeReadWrite = syscall.S_IFREG | 0o666
	modeReadOnly  = syscall.S_IFREG | 0o444
	modeWriteOnly = syscall.S_IFREG | 0o222
)

// node is what a name stands for. fstat does not say which open file it is about, so a
// size belongs to a node. When a name comes to show other bytes, it gets a new node.
// A node is shared by all callers, and its fields never change unless it says so.
type node interface {
	mode() uint32
	stat(ctx context.Context) (size int64, modified time.Time, err error)
}

type directory interface {
	node
	// lookup returns old, the name's node so far, if that is still right.
	lookup(ctx context.Context, name string, old node) (node, error)
	list(ctx context.Context) ([]DirEntry, error)
}

// parent is a directory in which directories can be made.
type parent interface {
	directory
	mkdir(name string, access engine.PartitionAccess) error
	rmdir(name string) error
}

type file interface {
	node
	open(flags Flags) (handle, error)
}

// controlFile is a file for which > and >> are the same, so truncating it is allowed.
type controlFile interface {
	file
	ignoresTruncation()
}

// recordFile is a file that shows or takes records, so fsync has work to do.
type recordFile interface {
	file
	syncer
}

type syncer interface{ sync() error }

// handle is the state of one open file. OpenFile.mu guards all of its fields.
type handle interface {
	// release is the last close. Nobody waits for its error.
	release() error
}

type reader interface {
	read(ctx context.Context, r Read) (Reply, error)
}

type writer interface {
	write(ctx context.Context, w Write) (int, error)
	// flush is the close of any descriptor, so it ends nothing. It reports whether release
	// has work to do that later operations should see.
	flush() (unfinished bool, err error)
}

// refuser is a writer whose later writes depend on whether an earlier one failed.
type refuser interface {
	// refuse is a write that fails with cause.
	refuse(w Write, cause error) error
}

// appending is a handle that takes records.
type appending interface {
	writer
	failable
	appender() *ingest.Writer
	// unsaved returns what must go into the stash together with the file.
	unsaved() (pending, progress handover.Change)
}

// failable is a handle that keeps a failure, which fsync then reports.
type failable interface{ failure() error }

// lingering is a handle whose reader is owed an answer when the daemon stops.
type lingering interface{ lastClose() <-chan struct{} }

// releaseSignal makes the handle that embeds it lingering.
type releaseSignal chan struct{}

func (s releaseSignal) lastClose() <-chan struct{} { return s }

func (s releaseSignal) release() error {
	close(s)
	return nil
}

// reuse returns old if it equals fresh, so that a name keeps its node while nothing changes.
func reuse[T comparable, P interface {
	*T
	node
}](old node, fresh T) node {
	if same, ok := old.(P); ok && *same == fresh {
		return same
	}
	return P(new(fresh))
}

// Read is one read request. It is a plain value.
type Read struct {
	Dst      []byte // as long as the read; the reply may use it
	Position int64
	// Cached means that the read fills the page cache, for sendfile or mmap. The kernel
	// takes a short reply to such a read for the end of the file.
	Cached    bool
	MaxSplice int // the most that a reply may hold as an extent or in a pipe
	NewPipe   func() (Pipe, error)

	// A stream that has no bytes yet gives EAGAIN if Nonblocking is set. Otherwise it replies
	// with Later, and calls Retry once it is worth making the same read again.
	Nonblocking bool
	Retry       func()

	request uint64 // the caller's
}

// Pipe collects extents, without copying their bytes, for one reply.
type Pipe interface {
	// Load adds as much of an extent as fits, and returns how much that was.
	Load(e segment.Extent) (int, error)
	// Discard frees a pipe that will be in no reply.
	Discard()
}

// Reply is the answer to a read. Its Size bytes are in Pipe if that is set, in a segment's
// file if InFile is, and otherwise in Bytes. It is a plain value.
type Reply struct {
	Later    bool // there is no answer yet; see Read.Retry
	Size     int
	Bytes    []byte
	Pipe     Pipe
	InFile   bool
	Fd       uintptr
	Position int64
	Done     func() // if it is set, it must be called once the bytes have been sent

	lines int // that end in Bytes, or 0 if nobody has counted
}

func bytesReply(p []byte) Reply { return Reply{Size: len(p), Bytes: p} }

func extentReply(fd uintptr, position int64, size int, done func()) Reply {
	return Reply{Size: size, InFile: true, Fd: fd, Position: position, Done: done}
}
