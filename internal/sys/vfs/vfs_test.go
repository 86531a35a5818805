package vfs

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"topicfs/internal/sys/fault"
)

var disk FS = OS{}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Errorf("got error %v, want %v", err, want)
	}
}

func wantContents(t *testing.T, fsys FS, path, want string) {
	t.Helper()
	if got, err := ReadFile(fsys, path); err != nil || string(got) != want {
		t.Errorf("%s holds %q, %v; want %q", path, got, err, want)
	}
}

func create(t *testing.T) (File, string) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "file")
	f, err := disk.OpenFile(path, os.O_RDWR|os.O_CREATE)
	must(t, err)
	t.Cleanup(func() { _ = f.Close() })
	return f, path
}

func TestTree(t *testing.T) {
	t.Chdir(t.TempDir())
	mtime := time.Unix(1700000000, 5e6)
	must(t, disk.Mkdir("d"))
	must(t, WriteFile(disk, "d/a", []byte("a longer text")))
	must(t, disk.Link("d/a", "d/b"))
	must(t, WriteFile(disk, "d/a", []byte("short")))
	wantContents(t, disk, "d/b", "short")
	must(t, disk.Chtimes("d/a", mtime))
	for path, mode := range map[string]fs.FileMode{"d": fs.ModeDir | 0o700, "d/a": 0o600} {
		info, err := disk.Stat(path)
		must(t, err)
		if info.Mode() != mode || !info.IsDir() && !info.ModTime().Equal(mtime) {
			t.Errorf("%s has mode %v and mtime %v", path, info.Mode(), info.ModTime())
		}
	}
	f, err := disk.OpenFile("missing", os.O_RDONLY)
	if f != nil || !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("opening a missing file gave %v, %v", f, err)
	}
	wantError(t, disk.SyncDir("d/a"), unix.ENOTDIR)
}

func TestWriteAtCountsAPartialWrite(t *testing.T) {
	const limit = 1 << 30 // far above any other file that the test process writes
	f, _ := create(t)
	var old unix.Rlimit
	must(t, unix.Getrlimit(unix.RLIMIT_FSIZE, &old))
	must(t, unix.Setrlimit(unix.RLIMIT_FSIZE, &unix.Rlimit{Cur: limit, Max: old.Max}))
	n, err := f.WriteAt(make([]byte, 100), limit-30)
	must(t, unix.Setrlimit(unix.RLIMIT_FSIZE, &old))
	if n != 30 || !errors.Is(err, unix.EFBIG) {
		t.Errorf("got %d, %v; want 30, EFBIG", n, err)
	}
}

func TestMappingSeesWritesAndOutlivesClose(t *testing.T) {
	f, _ := create(t)
	empty, err := f.Map(0)
	must(t, err)
	must(t, empty.Close())
	_, err = f.Map(-1)
	wantError(t, err, unix.EINVAL)
	m, err := f.Map(5)
	must(t, err)
	_, err = f.WriteAt([]byte("hello world"), 0)
	must(t, err)
	must(t, f.Close())
	wantError(t, f.Sync(), fs.ErrClosed)
	if got := string(m.Bytes()); got != "hello" {
		t.Errorf("mapped %q", got)
	}
	must(t, m.Close())
}

func TestGuard(t *testing.T) {
	f, _ := create(t)
	must(t, f.Truncate(10))
	m, err := f.Map(10)
	must(t, err)
	read := func() {
		if m.Bytes()[5] != 0 {
			t.Error("a hole is not zero")
		}
	}
	must(t, Guard(read))
	must(t, f.Truncate(0))
	wantError(t, Guard(read), unix.EIO)
	must(t, m.Close())

	var nowhere *osMapping
	for name, bug := range map[string]func(){
		"panic":        func() { panic("bug") },
		"nil pointer":  func() { t.Log(nowhere.Bytes()) },
		"out of range": read,
	} {
		t.Run(name, func(t *testing.T) {
			defer func() {
				if recover() == nil {
					t.Error("the panic was swallowed")
				}
			}()
			_ = Guard(bug)
		})
	}
}

func TestLock(t *testing.T) {
	path := filepath.Join(t.TempDir(), ".lock")
	held, err := disk.Lock(path)
	must(t, err)
	_, err = disk.Lock(path)
	wantError(t, fault.Errno(err), unix.EBUSY)
	must(t, held.Close())

	broker, err := disk.OpenFile(path, os.O_RDWR)
	must(t, err)
	must(t, unix.FcntlFlock(broker.Fd(), unix.F_SETLK, &unix.Flock_t{Type: unix.F_WRLCK}))
	_, err = disk.Lock(path)
	wantError(t, err, unix.EBUSY)
	must(t, broker.Close())

	held, err = disk.Lock(path)
	must(t, err)
	must(t, held.Close())
}

// statOf answers every Stat with that of another file.
type statOf struct {
	OS
	other string
}

func (s statOf) Stat(string) (fs.FileInfo, error) { return os.Stat(s.other) }

func TestReadFileLimitAndStaleSize(t *testing.T) {
	f, path := create(t)
	wantContents(t, disk, path, "")
	longer := path + "2"
	must(t, WriteFile(disk, longer, []byte("longer than Stat says")))
	wantContents(t, statOf{other: path}, longer, "longer than Stat says")

	must(t, f.Truncate(64<<20+1))
	_, err := ReadFile(disk, path)
	wantError(t, err, unix.EFBIG)
}

func TestReplace(t *testing.T) {
	t.Chdir(t.TempDir())
	for _, text := range []string{"first", "2nd"} {
		must(t, Replace(disk, "file", "tmp", []byte(text)))
		wantContents(t, disk, "file", text)
	}
	wantError(t, Replace(disk, "missing/file", "tmp", []byte("x")), fs.ErrNotExist)
	_, err := disk.Stat("tmp")
	wantError(t, err, fs.ErrNotExist)
}

func TestRemoveAllFollowsNoLink(t *testing.T) {
	t.Chdir(t.TempDir())
	must(t, os.MkdirAll("tree/a/b", 0o700))
	must(t, disk.Mkdir("kept"))
	must(t, WriteFile(disk, "tree/a/file", nil))
	must(t, WriteFile(disk, "kept/file", []byte("kept")))
	must(t, os.Symlink("../kept", "tree/link"))
	must(t, RemoveAll(disk, "tree"))
	must(t, RemoveAll(disk, "missing"))
	_, err := disk.Stat("tree")
	wantError(t, err, fs.ErrNotExist)
	wantContents(t, disk, "kept/file", "kept")
}
