// Package crashfs is a disk in memory that can lose power and fail, for tests.
//
// It promises little more than POSIX does. Until a file is synced, each of its
// 512-byte sectors and each change of its size may be lost on its own. Until a
// directory is synced, so may each change to its entries, though a rename is
// atomic and changes to one name keep their order. Syncing a file does not sync
// its name.
package crashfs

import (
	"errors"
	"io"
	"io/fs"
	"maps"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"topicfs/internal/sys/vfs"
)

// Op is a kind of call.
type Op string

// The calls that change nothing.
const (
	Open    Op = "open"
	Read    Op = "read"
	Map     Op = "map"
	Stat    Op = "stat"
	ReadDir Op = "readdir"
	Close   Op = "close"
)

// The calls that change the disk. Create is an open that makes or empties a file.
const (
	Create   Op = "create"
	Write    Op = "write"
	Truncate Op = "truncate"
	Sync     Op = "sync"
	SyncDir  Op = "syncdir"
	Mkdir    Op = "mkdir"
	Rename   Op = "rename"
	Remove   Op = "remove"
	Link     Op = "link"
	Chtimes  Op = "chtimes"
)

// Changes reports whether such a call can change the disk.
func (op Op) Changes() bool {
	return !slices.Contains([]Op{Open, Read, Map, Stat, ReadDir, Close}, op)
}

// Call is a call that is about to be made.
type Call struct {
	Op   Op
	Path string
}

// ErrSkip, from Before, makes a sync succeed without doing anything.
var ErrSkip = errors.New("skip this call")

// Disk is a vfs.FS. It is safe for concurrent use.
type Disk struct {
	// Before, if set, runs before each call, which fails with the error that it returns. A write that
	// fails with ENOSPC stores its first half, and a sync that fails loses the file's unsynced data,
	// though reads still show it. No lock guards Before, so change it only while no other goroutine uses
	// the disk.
	Before func(Call) error

	now  func() time.Time
	mu   sync.Mutex // guards the fields below, and every node and handle of this disk
	root *node
	open int
	// described has the files whose descriptors were asked for, from firstDescriptor on.
	described []*file
}

// New returns an empty disk, whose files take their times from now.
func New(now func() time.Time) *Disk { return &Disk{now: now, root: newDir()} }

// SetClock makes files take their times from now. No other goroutine may be using the disk.
func (d *Disk) SetClock(now func() time.Time) { d.now = now }

// Clone returns the disk as the death of the process would leave it: nothing is lost, and unsynced changes
// are still unsynced.
func (d *Disk) Clone() *Disk {
	d.mu.Lock()
	defer d.mu.Unlock()
	return &Disk{now: d.now, root: d.root.clone(map[*node]*node{})}
}

// PowerCut returns the disk as a power cut would leave it, if each unsynced
// change had the given chance to survive.
func (d *Disk) PowerCut(random *rand.Rand, chance float64) *Disk {
	c := d.Clone()
	c.root.cut(func() bool { return random.Float64() < chance })
	return c
}

// Handles counts the files, mappings and locks that are open.
func (d *Disk) Handles() int {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.open
}

func (d *Disk) before(op Op, path string) error {
	if d.Before == nil {
		return nil
	}
	return d.Before(Call{op, path})
}

func pathError(op Op, path string, err error) error {
	if err == nil || errors.Is(err, ErrSkip) {
		return nil
	}
	return &fs.PathError{Op: string(op), Path: path, Err: err}
}

// at runs do on path's directory, its name there, and its node, which may be nil.
func (d *Disk) at(op Op, path string, do func(dir *node, name string, n *node) error) error {
	if err := d.before(op, path); err != nil {
		return pathError(op, path, err)
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	dir := d.root
	name := ""
	n := d.root
	for name = range strings.FieldsFuncSeq(path, func(r rune) bool { return r == '/' }) {
		if n == nil {
			return pathError(op, path, syscall.ENOENT)
		}
		if !n.isDir() {
			return pathError(op, path, syscall.ENOTDIR)
		}
		dir, n = n, n.entries[name]
	}
	return pathError(op, path, do(dir, name, n))
}

// existing is at, for a path that must exist.
func (d *Disk) existing(op Op, path string, do func(dir *node, name string, n *node) error) error {
	return d.at(op, path, func(dir *node, name string, n *node) error {
		if n == nil {
			return syscall.ENOENT
		}
		return do(dir, name, n)
	})
}

// OpenFile implements vfs.FS.
func (d *Disk) OpenFile(path string, flag int) (vfs.File, error) {
	op := Open
	if flag&(os.O_CREATE|os.O_TRUNC) != 0 {
		op = Create
	}
	var f vfs.File
	err := d.at(op, path, func(dir *node, name string, n *node) error {
		switch {
		case n == nil && flag&os.O_CREATE == 0:
			return syscall.ENOENT
		case n == nil:
			n = newFile(d.now())
			dir.move(move{to: name, node: n})
		case flag&os.O_EXCL != 0:
			return syscall.EEXIST
		case n.isDir():
			return syscall.EISDIR
		case flag&os.O_TRUNC != 0:
			n.truncate(0)
		}
		f = &file{handle: d.newHandle(n), path: path, mode: flag & syscall.O_ACCMODE}
		return nil
	})
	return f, err
}

// Mkdir implements vfs.FS.
func (d *Disk) Mkdir(path string) error {
	return d.at(Mkdir, path, func(dir *node, name string, n *node) error {
		if n != nil {
			return syscall.EEXIST
		}
		dir.move(move{to: name, node: newDir()})
		return nil
	})
}

// ReadDir implements vfs.FS.
func (d *Disk) ReadDir(path string) (entries []fs.DirEntry, err error) {
	err = d.existing(ReadDir, path, func(_ *node, _ string, n *node) error {
		if !n.isDir() {
			return syscall.ENOTDIR
		}
		for _, name := range slices.Sorted(maps.Keys(n.entries)) {
			entries = append(entries, fs.FileInfoToDirEntry(n.entries[name].info(name)))
		}
		return nil
	})
	return entries, err
}

// Stat implements vfs.FS.
func (d *Disk) Stat(path string) (info fs.FileInfo, err error) {
	err = d.existing(Stat, path, func(_ *node, name string, n *node) error {
		info = n.info(name)
		return nil
	})
	return info, err
}

// Rename implements vfs.FS, within one directory.
func (d *Disk) Rename(from, to string) error {
	return d.existing(Rename, from, func(dir *node, name string, n *node) error {
		if filepath.Dir(from) != filepath.Dir(to) {
			return syscall.EXDEV
		}
		if old := dir.entries[filepath.Base(to)]; old != nil && old.isDir() {
			return syscall.EEXIST
		}
		dir.move(move{name, filepath.Base(to), n})
		return nil
	})
}

// Remove implements vfs.FS.
func (d *Disk) Remove(path string) error {
	return d.existing(Remove, path, func(dir *node, name string, n *node) error {
		if len(n.entries) > 0 {
			return syscall.ENOTEMPTY
		}
		dir.move(move{from: name, node: n})
		return nil
	})
}

// Link implements vfs.FS, within one directory.
func (d *Disk) Link(from, to string) error {
	return d.existing(Link, from, func(dir *node, _ string, n *node) error {
		if filepath.Dir(from) != filepath.Dir(to) {
			return syscall.EXDEV
		}
		if dir.entries[filepath.Base(to)] != nil {
			return syscall.EEXIST
		}
		dir.move(move{to: filepath.Base(to), node: n})
		return nil
	})
}

// Born implements vfs.FS, as a filesystem does that keeps no such time.
func (d *Disk) Born(path string) (int64, error) {
	_, err := d.Stat(path)
	return 0, err
}

// Chtimes implements vfs.FS.
func (d *Disk) Chtimes(path string, mtime time.Time) error {
	return d.existing(Chtimes, path, func(_ *node, _ string, n *node) error {
		n.modified = mtime
		return nil
	})
}

// SyncDir implements vfs.FS. If it fails, the changes stay unsynced.
func (d *Disk) SyncDir(path string) error {
	return d.existing(SyncDir, path, func(_ *node, _ string, n *node) error {
		n.sync()
		return nil
	})
}

// Lock implements vfs.FS.
func (d *Disk) Lock(path string) (held io.Closer, err error) {
	err = d.at(Open, path, func(dir *node, name string, n *node) error {
		if n == nil {
			n = newFile(d.now())
			dir.move(move{to: name, node: n})
		}
		if n.locked {
			return syscall.EBUSY
		}
		n.locked = true
		held = &lock{d.newHandle(n)}
		return nil
	})
	return held, err
}

// FreeBytes implements vfs.FS. The disk is full only when Before says so.
func (d *Disk) FreeBytes(string) (int64, error) { return math.MaxInt64, nil }
