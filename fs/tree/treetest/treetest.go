// Package treetest drives a tree as the kernel would, for tests that need no real mount.
package treetest

import (
	"context"
	"log/slog"
	"path"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"topicfs/cleaner"
	"topicfs/engine"
	"topicfs/fs/access"
	"topicfs/fs/node"
	"topicfs/fs/tree"
	"topicfs/fs/watch"
	"topicfs/internal/backend"
	"topicfs/internal/data/datadir"
	"topicfs/internal/monitor"
	"topicfs/internal/sys/handover/handovertest"
)

// These are the flags of a shell's >> and >.
const (
	AppendOnly = syscall.O_WRONLY | syscall.O_APPEND
	Overwrite  = syscall.O_WRONLY | syscall.O_TRUNC
)

// Mount is a front end with no kernel behind it. It belongs to user 1000, and starts with the partition t/0.
type Mount struct {
	*testing.T
	Tree    *tree.Tree
	Options node.Options
	Caller  tree.Caller
	known   map[string]*tree.Entry // The key is the entry's path.
	opened  *[]uint64
}

// Run runs a test on a fake clock, which moves only while every goroutine waits.
func Run(t *testing.T, test func(*Mount)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		store, err := engine.Open(t.TempDir(), engine.Options{})
		if err != nil {
			t.Fatal(err)
		}
		defer store.Close()
		cleaning := cleaner.Start(store, cleaner.Options{})
		defer cleaning.Close()
		logger := slog.New(slog.DiscardHandler)
		saved := handovertest.Open(nil)
		f := &Mount{T: t, Caller: tree.Caller{UID: 1000, GID: 1000, Thread: uint32(syscall.Getpid())}, opened: new([]uint64)}
		f.Options = node.Options{
			Store:    store,
			Backend:  backend.Local{Store: store, Cleaner: cleaning},
			Policy:   &access.Policy{Store: store, UID: 1000, GID: 1000, Umask: 0o022},
			Journal:  monitor.NewJournal(logger, saved),
			Metrics:  monitor.NewMetrics(),
			Logger:   logger,
			Handover: saved,
			Daemon:   noDaemon{},
			Nudger:   noDaemon{},
		}
		f.Restart()
		defer f.releaseAll()
		f.OK(f.Mkdir("t"))
		f.OK(f.Mkdir("t/0"))
		test(f)
	})
}

// Restart replaces the tree by one that is made from Options, and takes over what the old one has saved.
// Tree.OpenFile then finds the files that were open.
func (f *Mount) Restart() {
	f.Tree = node.NewTree(f.Options)
	f.known = map[string]*tree.Entry{"": f.Tree.Root()}
	f.Tree.Restore(func(uint64) bool { return false }, func(e *tree.Entry) { f.known[e.Path()] = e })
}

func (f *Mount) releaseAll() {
	synctest.Wait() // A timer of the test's may be halfway through a release.
	f.Tree.EndStreams()
	for _, id := range *f.opened {
		if file := f.Tree.OpenFile(id); file != nil {
			file.Release()
		}
	}
}

// noDaemon stands in for the keeper and the nudger.
type noDaemon struct{}

func (noDaemon) About() monitor.About        { return monitor.About{} }
func (noDaemon) Reload(uint64, string) error { return syscall.ENOTSUP }
func (noDaemon) Nudge([]watch.Step)          {}
func (noDaemon) Is(uint32) bool              { return false }

// As returns the same front end for another user.
func (f *Mount) As(uid, gid uint32) *Mount {
	other := *f
	other.Caller.UID, other.Caller.GID = uid, gid
	return &other
}

func (f *Mount) OK(errno syscall.Errno) {
	f.Helper()
	f.Gives(errno, 0)
}

func (f *Mount) Gives(got, want syscall.Errno) {
	f.Helper()
	if got != want {
		text, _ := f.Options.Journal.Text(0, true)
		f.Fatalf("got %v, want %v; .errors holds:\n%s", got, want, text)
	}
}

type knownDir struct {
	entry *tree.Entry
	known map[string]*tree.Entry
}

func (d knownDir) Entry() *tree.Entry            { return d.entry }
func (d knownDir) Known(name string) *tree.Entry { return d.known[path.Join(d.entry.Path(), name)] }

// split looks up the directory of a path, and returns it with the path's last name.
func (f *Mount) split(p string) (tree.Dir, string) {
	f.Helper()
	dir, name := path.Split(p)
	return knownDir{f.Entry(strings.TrimSuffix(dir, "/")), f.known}, name
}

func (f *Mount) Lookup(p string) (tree.Attr, syscall.Errno) {
	f.Helper()
	dir, name := f.split(p)
	e, attr, errno := f.Tree.Lookup(f.Context(), f.Caller, dir, name)
	if errno == 0 {
		f.known[p] = e
	}
	return attr, errno
}

func (f *Mount) LookupErrno(p string) syscall.Errno {
	f.Helper()
	_, errno := f.Lookup(p)
	return errno
}

func (f *Mount) Entry(p string) *tree.Entry {
	f.Helper()
	if p != "" {
		f.OK(f.LookupErrno(p))
	}
	return f.known[p]
}

func (f *Mount) Mkdir(p string) syscall.Errno {
	f.Helper()
	dir, name := f.split(p)
	_, _, errno := f.Tree.Mkdir(f.Context(), f.Caller, dir, name, 0o777, 0o022)
	return errno
}

func (f *Mount) Remove(p string, remove func(tree.Caller, tree.Dir, string) syscall.Errno) syscall.Errno {
	f.Helper()
	dir, name := f.split(p)
	errno := remove(f.Caller, dir, name)
	if errno == 0 {
		delete(f.known, p)
	}
	return errno
}

func (f *Mount) Create(p string) (*tree.OpenFile, syscall.Errno) {
	f.Helper()
	dir, name := f.split(p)
	file, e, _, errno := f.Tree.Create(f.Context(), f.Caller, dir, name, syscall.O_RDWR)
	if errno == 0 {
		f.known[p] = e
	}
	return file, errno
}

func (f *Mount) OpenErrno(p string, flags tree.Flags) syscall.Errno {
	f.Helper()
	file, errno := f.Tree.Open(f.Caller, f.Entry(p), flags)
	if errno == 0 {
		file.Release()
	}
	return errno
}

func (f *Mount) Open(p string, flags tree.Flags) *tree.OpenFile {
	f.Helper()
	file, errno := f.Tree.Open(f.Caller, f.Entry(p), flags)
	f.OK(errno)
	*f.opened = append(*f.opened, file.ID)
	return file
}

// OwnTable is the descriptor table that Write and Flush come from.
const OwnTable = 1

func (f *Mount) Write(file *tree.OpenFile, text string) syscall.Errno {
	_, errno := file.Write(f.Context(), f.Caller, tree.Write{Data: []byte(text), Flags: AppendOnly, Table: OwnTable, Room: 1 << 20})
	return errno
}

func (f *Mount) Flush(file *tree.OpenFile) syscall.Errno { return file.Flush(f.Caller, OwnTable) }

// Put is `printf TEXT >> PATH`.
func (f *Mount) Put(p, text string) {
	f.Helper()
	file := f.Open(p, AppendOnly)
	defer file.Release()
	f.OK(f.Write(file, text))
	f.OK(f.Flush(file))
}

// Read makes one read, which is large enough for all of a test's file.
func (f *Mount) Read(file *tree.OpenFile) string {
	f.Helper()
	text, errno := f.ReadUntil(f.Context(), file)
	f.OK(errno)
	return text
}

// ReadUntil makes a read again whenever the tree asks for that, or the caller is interrupted.
func (f *Mount) ReadUntil(interrupted context.Context, file *tree.OpenFile) (string, syscall.Errno) {
	for {
		retry := make(chan struct{})
		reply, errno := file.Read(interrupted, f.Caller, tree.Read{Dst: make([]byte, 64<<10), Retry: func() { close(retry) }})
		if reply.Done != nil {
			reply.Done()
		}
		if !reply.Later {
			return string(reply.Bytes), errno
		}
		select {
		case <-retry:
		case <-interrupted.Done():
		}
	}
}

func (f *Mount) Cat(p string) string {
	f.Helper()
	file := f.Open(p, syscall.O_RDONLY)
	defer file.Release()
	return f.Read(file)
}

func (f *Mount) Holds(p, want string) {
	f.Helper()
	if got := f.Cat(p); got != want {
		f.Errorf("%s holds %q, want %q", p, got, want)
	}
}

func (f *Mount) Mentions(p, want string) {
	f.Helper()
	if got := f.Cat(p); !strings.Contains(got, want) {
		f.Errorf("%s lacks %q:\n%s", p, want, got)
	}
}

// Chmod changes a mode.
func (f *Mount) Chmod(p string, mode uint32) syscall.Errno {
	f.Helper()
	return f.Tree.Change(f.Caller, f.Entry(p), datadir.Access{Mode: &mode}, false)
}

// Closed returns a file that was written to and closed, and whose Release has yet to come.
func (f *Mount) Closed(p, text string) *tree.OpenFile {
	f.Helper()
	file := f.Open(p, AppendOnly)
	f.OK(f.Write(file, text))
	f.OK(f.Flush(file))
	return file
}

// Takes fails the test unless work takes exactly that long on the fake clock.
func (f *Mount) Takes(want time.Duration, work func()) {
	f.Helper()
	began := time.Now()
	work()
	if got := time.Since(began); got != want {
		f.Errorf("it waited %v, want %v", got, want)
	}
}
