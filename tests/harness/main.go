// Package tests drives the real binary on real mounts. The stories in testdata
// use Unix tools; the Go tests cover what needs particular system calls.
//
// A Go test that keeps files open on a mount must not be parallel: each fork
// by another test would copy its descriptors and put off their last close.
package tests

import (
	"flag"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"topicfs/internal/testenv"
)

// binDir holds the binary under test.
var binDir string

func TestMain(m *testing.M) {
	syscall.Umask(0o022)
	_ = flag.Set("test.parallel", fmt.Sprint(max(4, runtime.GOMAXPROCS(0)))) // most tests wait more than they compute
	var err error
	if binDir, err = os.MkdirTemp("", "topicfs-bin"); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	defer os.RemoveAll(binDir) //nolint:errcheck // a leftover temporary directory fails no test
	m.Run()
	if err := stopSharedApache(); err != nil {
		fmt.Fprintln(os.Stderr, err)
	}
}

var built struct {
	sync.Once
	err error
}

func binary(t testing.TB) string {
	t.Helper()
	root, path := testenv.Root(t), filepath.Join(binDir, "topicfs")
	built.Do(func() { built.err = build(root, path, raceEnabled()) })
	if built.err != nil {
		t.Fatal(built.err)
	}
	return path
}

// withoutRaceDetector has the site run the binary that users get. The detector makes
// sync.Pool throw buffers away at random, so its heap says little about theirs.
func (s *site) withoutRaceDetector() {
	if raceEnabled() {
		dir := s.t.TempDir()
		check(s.t, build(testenv.Root(s.t), dir+"/topicfs", false))
		s.env = append(s.env, "PATH="+dir+":"+os.Getenv("PATH"))
	}
}

func build(root, path string, race bool) error {
	command := exec.Command("go", "build", "-buildvcs=false", fmt.Sprintf("-race=%t", race), "-o", path, ".")
	command.Dir = root
	if output, err := command.CombinedOutput(); err != nil {
		return fmt.Errorf("go build: %w\n%s", err, output)
	}
	if err := os.Chmod(binDir, 0o755); err != nil { // some tests run it as another user
		return err
	}
	// go test reuses a result until a file that the test looked at changes.
	return filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
		case entry.Name() == ".git":
			return fs.SkipDir
		case strings.HasSuffix(path, ".go") || entry.Name() == "go.mod":
			_, err = os.Stat(path)
		}
		return err
	})
}

func raceEnabled() bool {
	info, ok := debug.ReadBuildInfo()
	return ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
}
