package tree

import (
	"context"
	"log/slog"
	"path"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"

	"topicfs/cleaner"
	"topicfs/engine"
	"topicfs/internal/backend"
	"topicfs/internal/monitor"
	"topicfs/internal/sys/handover"
)

const (
	appendOnly = syscall.O_WRONLY | syscall.O_APPEND
	overwrite  = syscall.O_WRONLY | syscall.O_TRUNC
)

// front is a front end with no kernel behind it. Its tree starts with the partition t/0.
type front struct {
	*testing.T
	tree   *Tree
	caller Caller
	known  map[string]*Entry // by path
}

// withTree runs a test on a fake clock, which moves only while every goroutine waits.
func withTree(t *testing.T, test func(*front)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		store, err := engine.Open(t.TempDir(), engine.Options{})
		if err != nil {
			t.Fatal(err)
		}
		defer store.Close()
		cleaning := cleaner.Start(store, cleaner.Options{})
		defer cleaning.Close()
		tree := New(store, Options{Backend: backend.Local{Store: store, Cleaner: cleaning}, Journal: monitor.NewJournal(slog.New(slog.DiscardHandler), handover.Nowhere{}), Logger: slog.New(slog.DiscardHandler)})
		tree.owner, tree.umask = owner{1000, 1000}, 0o022
		f := &front{t, tree, Caller{UID: 1000, GID: 1000, Thread: uint32(syscall.Getpid())}, map[string]*Entry{"": tree.Root()}}
		defer func() {
			tree.EndStreams()
			for _, file := range tree.files.all() {
				file.Release()
			}
		}()
		f.ok(f.mkdir("t"))
		f.ok(f.mkdir("t/0"))
		test(f)
	})
}

// as returns the same front end for another user.
func (f *front) as(uid, gid uint32) *front {
	other := *f
	other.caller.UID, other.caller.GID = uid, gid
	return &other
}

func (f *front) ok(errno syscall.Errno) {
	f.Helper()
	f.gives(errno, 0)
}

func (f *front) gives(got, want syscall.Errno) {
	f.Helper()
	if got != want {
		text, _ := f.tree.journal.Text(0, true)
		f.Fatalf("got %v, want %v; .errors holds:\n%s", got, want, text)
	}
}

type knownDir struct {
	entry *Entry
	known map[string]*Entry
}

func (d knownDir) Entry() *Entry            { return d.entry }
func (d knownDir) Known(name string) *Entry { return d.known[d.entry.childPath(name)] }

// split looks up the directory of a path, and returns it with the path's last name.
func (f *front) split(p string) (Dir, string) {
	f.Helper()
	dir, name := path.Split(p)
	return knownDir{f.entry(strings.TrimSuffix(dir, "/")), f.known}, name
}

func (f *front) lookup(p string) (Attr, syscall.Errno) {
	f.Helper()
	dir, name := f.split(p)
	e, attr, errno := f.tree.Lookup(f.Context(), f.caller, dir, name)
	if errno == 0 {
		f.known[p] = e
	}
	return attr, errno
}

func (f *front) lookupErrno(p string) syscall.Errno {
	f.Helper()
	_, errno := f.lookup(p)
	return errno
}

func (f *front) entry(p string) *Entry {
	f.Helper()
	if p != "" {
		f.ok(f.lookupErrno(p))
	}
	return f.known[p]
}

func (f *front) mkdir(p string) syscall.Errno {
	f.Helper()
	dir, name := f.split(p)
	_, _, errno := f.tree.Mkdir(f.Context(), f.caller, dir, name, 0o777, 0o022)
	return errno
}

func (f *front) remove(p string, remove func(Caller, Dir, string) syscall.Errno) syscall.Errno {
	f.Helper()
	dir, name := f.split(p)
	errno := remove(f.caller, dir, name)
	if errno == 0 {
		delete(f.known, p)
	}
	return errno
}

func (f *front) create(p string) (*OpenFile, syscall.Errno) {
	f.Helper()
	dir, name := f.split(p)
	file, e, _, errno := f.tree.Create(f.Context(), f.caller, dir, name, syscall.O_RDWR)
	if errno == 0 {
		f.known[p] = e
	}
	return file, errno
}

func (f *front) openErrno(p string, flags Flags) syscall.Errno {
	f.Helper()
	file, errno := f.tree.Open(f.caller, f.entry(p), flags)
	if errno == 0 {
		file.Release()
	}
	return errno
}

func (f *front) open(p string, flags Flags) *OpenFile {
	f.Helper()
	file, errno := f.tree.Open(f.caller, f.entry(p), flags)
	f.ok(errno)
	return file
}

// ownTable is the descriptor table that write and flush come from.
const ownTable = 1

func (f *front) write(file *OpenFile, text string) syscall.Errno {
	_, errno := file.Write(f.Context(), f.caller, Write{Data: []byte(text), Flags: appendOnly, Table: ownTable})
	return errno
}

func (f *front) flush(file *OpenFile) syscall.Errno { return file.Flush(f.caller, ownTable) }

// put is `printf TEXT >> PATH`.
func (f *front) put(p, text string) {
	f.Helper()
	file := f.open(p, appendOnly)
	defer file.Release()
	f.ok(f.write(file, text))
	f.ok(f.flush(file))
}

// read makes one read, which is large enough for all of a test's file.
func (f *front) read(file *OpenFile) string {
	f.Helper()
	text, errno := f.readUntil(f.Context(), file)
	f.ok(errno)
	return text
}

// readUntil makes a read again whenever the tree asks for that, or the caller is interrupted.
func (f *front) readUntil(interrupted context.Context, file *OpenFile) (string, syscall.Errno) {
	for {
		retry := make(chan struct{})
		reply, errno := file.Read(interrupted, f.caller, Read{Dst: make([]byte, 64<<10), Retry: func() { close(retry) }})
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

func (f *front) cat(p string) string {
	f.Helper()
	file := f.open(p, syscall.O_RDONLY)
	defer file.Release()
	return f.read(file)
}

func (f *front) holds(p, want string) {
	f.Helper()
	if got := f.cat(p); got != want {
		f.Errorf("%s holds %q, want %q", p, got, want)
	}
}

func (f *front) mentions(p, want string) {
	f.Helper()
	if got := f.cat(p); !strings.Contains(got, want) {
		f.Errorf("%s lacks %q:\n%s", p, want, got)
	}
}
