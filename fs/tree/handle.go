package tree

import (
	"context"
	"syscall"

	"topicfs/engine/segment"
	"topicfs/internal/sys/handover"
)

// Handle is the state of one open file. It may be a Saver, and have any of the other interfaces in this
// file. The tree never calls two of a handle's methods at once.
type Handle interface {
	// Closing says what Release would have to do now.
	Closing() Closing
	// Release is the last close. Its error goes only to .errors.
	Release() error
}

// Closing says how much work a last close is.
type Closing int

const (
	// CloseIsQuick means that it never waits.
	CloseIsQuick Closing = iota
	// CloseIsSlow means that it may wait, so it must not hold other requests up.
	CloseIsSlow
	// CloseChanges means that it stores something, which later operations must wait for.
	CloseChanges
)

// Reader is the handle of a file that can be read.
type Reader interface {
	Handle
	Read(ctx context.Context, r Read) (Reply, error)
}

// Writer is the handle of a file that can be written.
type Writer interface {
	Handle
	Write(ctx context.Context, w Write) (int, error)
	// Flush is the close of one descriptor, so it must end nothing. It reports whether Release would store
	// something. Its error is what the caller's close returns.
	Flush(c Close) (unfinished bool, err error)
}

// Failer is a writer that keeps its first failure, which fsync then reports.
type Failer interface {
	Writer
	Err() error
	// Fail makes the file refuse everything from now on.
	Fail(cause error)
	// Refuse is a Write that fails with cause.
	Refuse(w Write, cause error) error
}

// Appender is a writer that takes records. Its Save returns a pointer or nil. Most writes change nothing of that
// state, so it is saved again only when the pointer is another.
type Appender interface {
	Failer
	Saver
	// Pending returns the unfinished line, which Release would store.
	Pending() []byte
	// Unsaved returns the changes that must be saved in one step with the handle's state. The first keeps
	// the unfinished line under the file's key of the kind handover.Pending.
	Unsaved() (pending, count, progress handover.Change)
}

// Pager is the handle of a directory that has too many names to list at once.
type Pager interface {
	Handle
	// Rewind makes the next page from position 0 show the directory as it is by then.
	Rewind()
	// Page returns some of the names that follow a position, or none at the end. Each one's Next is the position after it.
	Page(ctx context.Context, position uint64) ([]DirEntry, error)
}

// Flags are the flags of open(2).
type Flags uint32

// Has reports whether any of the given bits is set.
func (f Flags) Has(bits uint32) bool { return uint32(f)&bits != 0 }

// Reads reports whether the file is open for reading.
func (f Flags) Reads() bool { return f&syscall.O_ACCMODE != syscall.O_WRONLY }

// Writes reports whether the file is open for writing.
func (f Flags) Writes() bool { return f&syscall.O_ACCMODE != syscall.O_RDONLY }

// Write is one write request.
type Write struct {
	Data []byte
	// Position matters only without O_APPEND.
	Position int64
	// Flags has the file's flags as they are now, and any that belong to this call alone.
	Flags Flags
	// Table identifies the writer's table of descriptors, which its threads share.
	Table uint64
	// MayBeCut means that Data may be only the first part of what the caller wrote.
	MayBeCut bool
	// Room is how many more bytes the request could have held.
	Room int
	// The tree fills in Caller.
	Caller Caller
}

// Close is the close of one descriptor.
type Close struct {
	Thread uint32
	// ByLastWriter means that the descriptor belongs to the process that made the last write.
	ByLastWriter bool
}

// Read is one read request.
type Read struct {
	// Dst is as long as the read, and the reply may use it.
	Dst      []byte
	Position int64
	// Cached means that the read fills the page cache, for sendfile or mmap. The kernel
	// takes a short reply to such a read for the end of the file.
	Cached bool
	// MaxSplice is the most that a reply may hold in a segment's file or in a pipe.
	MaxSplice int
	NewPipe   func() (Pipe, error)

	// A stream that has no bytes yet gives EAGAIN if Nonblocking is set. Otherwise it replies
	// with Later, and calls Retry once it is worth making the same read again.
	Nonblocking bool
	Retry       func()

	request uint64
}

// Pipe collects extents for one reply, without copying their bytes.
type Pipe interface {
	// Load adds as much of an extent as fits, and returns how much that was.
	Load(e segment.Extent) (int, error)
	// Discard frees a pipe that will be in no reply.
	Discard()
}

// Reply is the answer to a read. Its Size bytes are in Pipe if that is set, at Position in the file Fd if
// InFile is set, and otherwise in Bytes.
type Reply struct {
	// Later means that there is no answer yet. See Read.Retry.
	Later    bool
	Size     int
	Bytes    []byte
	Pipe     Pipe
	InFile   bool
	Fd       uintptr
	Position int64
	// Done, if it is set, must be called once the bytes have been sent.
	Done func()
}

// BytesReply returns a reply that holds p.
func BytesReply(p []byte) Reply { return Reply{Size: len(p), Bytes: p} }
