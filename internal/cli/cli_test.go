package cli

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/urfave/cli/v2"
)

func TestFlagsMoveAheadOfArguments(t *testing.T) {
	app := &cli.App{Commands: commands(nil)}
	for line, want := range map[string]string{
		"mount m --data d -f":   "mount --data d -f -- m",
		"mount -f m --set=a=b":  "mount -f --set=a=b -- m",
		"mount --data -- m":     "mount --data -- -- m",
		"mount m -f -- -x --y":  "mount -f -- m -x --y",
		"mount m --data":        "mount --data",
		"mount m -f --help":     "mount --help",
		"umount m --force":      "umount --force -- m",
		"unknown m --something": "unknown m --something",
	} {
		got := flagsFirst(app, strings.Fields("topicfs "+line))
		if strings.Join(got[1:], " ") != want {
			t.Errorf("%q became %q, want %q", line, got[1:], want)
		}
	}
}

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
		if got, err := resolve(path); got != dir+want || err != nil {
			t.Errorf("resolve(%q) = %q, %v; want %q", path, got, err, dir+want)
		}
	}
	if _, err := resolve("loop"); !errors.Is(err, syscall.ELOOP) {
		t.Errorf("a loop gave %v", err)
	}
}

func TestDaemonLogHoldsLinesBackAndStaysBounded(t *testing.T) {
	descriptor, err := os.Open(os.DevNull)
	if err != nil {
		t.Fatal(err)
	}
	defer descriptor.Close()
	path := filepath.Join(t.TempDir(), logName)
	log := &daemonLog{limit: 4, fd: int(descriptor.Fd())}
	fmt.Fprint(log, "a\n")
	if _, err := os.Stat(path); !errors.Is(err, os.ErrNotExist) {
		t.Fatalf("before open, the file gave %v", err)
	}
	if err := log.open(path); err != nil {
		t.Fatal(err)
	}
	log.release()
	fmt.Fprint(log, "b\n")
	fmt.Fprint(log, "c\n")
	for path, want := range map[string]string{path + ".1": "a\nb\n", path: "c\n"} {
		if got, err := os.ReadFile(path); string(got) != want {
			t.Errorf("%s holds %q (%v), want %q", path, got, err, want)
		}
	}
}
