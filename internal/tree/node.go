package tree

import (
	"context"
	"syscall"
	"time"

	"topicfs/internal/ingest"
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
	mkdir(name string) error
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

// appending is a handle that takes records.
type appending interface {
	writer
	failable
	appender() *ingest.Writer
}

// failable is a handle that keeps a failure, which fsync then reports.
type failable interface{ failure() error }

// lingering is a handle whose reader is owed an answer when the daemon stops.
type lingering interface{ lastClose() <-chan struct{} }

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
