package daemon

import (
	"errors"
	"os"
	"path/filepath"
	"syscall"
	"testing"
)

func TestResolve(t *testing.T) {
	dir, err := filepath.EvalSymlinks(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	t.Chdir(dir)
	err = errors.Join(os.MkdirAll("a/b", 0o777), os.Symlink("a/b", "relative"),
		os.Symlink(dir+"/missing", "dangling"), os.Symlink("loop", "loop"))
	if err != nil {
		t.Fatal(err)
	}
	for path, want := range map[string]string{
		".": "", "a//b/": "/a/b", "relative/new": "/a/b/new", "relative/..": "/a", dir + "/dangling/x": "/missing/x",
	} {
		if got, err := Resolve(path); got != dir+want || err != nil {
			t.Errorf("Resolve(%q) = %q, %v; want %q", path, got, err, dir+want)
		}
	}
	if _, err := Resolve("loop"); !errors.Is(err, syscall.ELOOP) {
		t.Errorf("a loop gave %v", err)
	}
}
