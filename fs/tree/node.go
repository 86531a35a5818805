package tree

import (
	"context"
	"time"

	"topicfs/fs/access"
	"topicfs/fs/watch"
	"topicfs/internal/data/datadir"
)

// Node is what a name stands for. It is a Directory, a File or a StreamFile, and may have any of the other
// interfaces in this file. All callers share it, so it must be safe for concurrent use.
//
// The kernel does not say which open file an fstat is about, so a size belongs to a node. When a name comes
// to show other bytes, it gets a new node, and the files that are open keep the old one.
type Node interface {
	// Traits is called once, when the node gets its entry.
	Traits() Traits
	// Rights returns the node's owner and permission bits as they are now.
	Rights() access.Rights
	Stat(ctx context.Context, q Query) (size int64, modified time.Time, err error)
}

// Traits is what never changes about a node. Only Mode is required.
type Traits struct {
	// Mode is the type of file, and the most that its permission bits can ever allow, even to root.
	Mode uint32
	// SetAccess does chown and chmod. It is nil if the node only follows the rights of another.
	SetAccess func(datadir.Access) error
	// Listed means that the node's directory lists it. Without SetAccess, chown and chmod then succeed
	// and change nothing, so that chown -R does not fail on it.
	Listed bool
	// Cacheable means that the kernel may cache the node's attributes.
	Cacheable bool
	// Transient means that there is no end to names of this kind, so the front end must not remember them all.
	Transient bool
	// IgnoresTruncation means that > and >> do the same.
	IgnoresTruncation bool
	// IsDaemon means that the file takes the daemon's commands, which it does even on a read-only mount.
	IsDaemon bool
	// IsPrivate means that the node serves one open file, and must not take the name from the usual node.
	IsPrivate bool
	// KeepsNode means that a new node under the same name is another file, with locks of its own.
	KeepsNode bool
	// Inode and BlockSize replace the defaults, unless they are 0.
	Inode     uint64
	BlockSize uint32
	// Records is the partition or the topics whose records a regular file shows, as a path for the backend's
	// AwaitWritten. On a cluster, reading the file first waits for what this mount has written there.
	Records string
	Watch   watch.Interest
}

// Query says why a node's size is wanted, for the nodes whose size is costly to find.
type Query struct {
	Purpose Purpose
	// Thread is the caller's. Entry is the node's own, and is set only with ForStat.
	Thread uint32
	Entry  *Entry
}

// Purpose is the operation that a Query is part of.
type Purpose int

// The purposes.
const (
	ForRead Purpose = iota
	ForLookup
	ForStat
	ForNudger
)

// Directory is a node that has names in it. It is also a Lister, or else a File whose handle is a Pager.
type Directory interface {
	Node
	// Lookup finds a name. It returns old, the name's node so far, if that is still right.
	Lookup(ctx context.Context, user access.User, name string, old Node) (Node, error)
}

// Lister is a directory whose whole listing fits in memory.
type Lister interface {
	Directory
	List(ctx context.Context) ([]DirEntry, error)
}

// DirMaker is a directory in which directories can be made and removed.
type DirMaker interface {
	Directory
	// Mkdir must finish the job, and not fail with EEXIST, if isRepeat says that an earlier process may have begun it.
	Mkdir(name string, how access.Mkdir, isRepeat bool) error
	Rmdir(name string) error
}

// FileMaker is a directory in which files can be made and removed.
type FileMaker interface {
	Directory
	// Create fails with EEXIST if someone else has made the file since the kernel looked it up.
	Create(name string) error
	// Unlink is also given the name's node so far, or nil.
	Unlink(name string, old Node) error
}

// UnlinkAdviser is a directory that can tell a user what to do instead of removing one of its files.
type UnlinkAdviser interface {
	// UnlinkAdvice returns "" if it has none for that name.
	UnlinkAdvice(name string) string
}

// Aggregator is a directory with names that depend on files in other directories. Using such a name
// waits for the last closes of those files.
type Aggregator interface {
	// DependsOn returns the directory below which those files are, if there is one for that name.
	DependsOn(name string) (dir string, ok bool)
}

// Removable is a directory that can be removed without going through the mount.
type Removable interface{ IsRemoved() bool }

// File is a node that can be opened.
type File interface {
	Node
	Open(f *OpenFile) (Handle, error)
}

// Reopener is a file whose handles have state to restore. Any other file is just opened again.
type Reopener interface {
	// Reopen makes the handle of a file that an earlier process had open. saved has what the handle's Save returned.
	Reopen(f *OpenFile, saved Saved) (Handle, error)
}

// Saver is a node or a handle with state that the next process needs.
//
// A node's state is a value of a type that was given to RegisterKind. A node that is no Saver is restored by
// looking its name up again, which must then not wait for a cluster.
type Saver interface{ Save() any }

// Syncer is a file for which fsync has work to do.
type Syncer interface{ Sync() error }

// Guard is a node that requires more of a user than its mode can express.
type Guard interface {
	// Permit is given what the user wants, as R_OK, W_OK and X_OK.
	Permit(user access.User, want uint32) error
}

// LockGuard is a file whose flock competes with something other than files.
type LockGuard interface {
	// ClaimLock returns nil if the file may be locked, which then holds until ReleaseLock. Otherwise it
	// returns a channel that is closed when it is worth trying again.
	ClaimLock() <-chan struct{}
	ReleaseLock()
}

// Splitter is a file that some opens must not share. See private_node.go.
type Splitter interface {
	NeedsPrivateNode(flags Flags) bool
	PrivateNode() Node
}
