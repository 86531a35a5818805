package harness

import (
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"topicfs/internal/testenv"
)

// builds remembers how each build went, by its name.
var builds = struct {
	sync.Mutex
	results map[string]error
}{results: map[string]error{}}

// Binary returns the program under test. It has the race detector if the tests do.
func Binary(t testing.TB) string {
	t.Helper()
	return program(t, "usual", raceFlag)
}

var raceFlag = fmt.Sprint("-race=", testenv.Race)

// WithoutRaceDetector has the site run the program that users get. A test of memory needs it,
// because the detector makes sync.Pool throw buffers away at random.
func (s *Site) WithoutRaceDetector() {
	dir := filepath.Dir(program(s.T, "no-race", "-race=false"))
	s.Env = append(s.Env, "PATH="+dir+":"+os.Getenv("PATH"))
}

// program returns the path of a topicfs that was built with the flags. Each name is built once.
func program(t testing.TB, name string, flags ...string) string {
	t.Helper()
	dir := filepath.Join(BinDir, name)
	builds.Lock()
	defer builds.Unlock()
	err, done := builds.results[name]
	if !done {
		err = build(testenv.Root(t), dir, flags)
		builds.results[name] = err
	}
	Check(t, err)
	return filepath.Join(dir, "topicfs")
}

// build puts the program in dir. Go's cache keeps what `go run` links, but not what `go build`
// does, so with `go run -exec install` only the first package that asks has to link.
func build(root, dir string, flags []string) error {
	args := slices.Concat([]string{"run", "-C", root, "-buildvcs=false", "-exec", "install -D -t '" + dir + "'"}, flags, []string{"."})
	if output, err := exec.Command("go", args...).CombinedOutput(); err != nil {
		return fmt.Errorf("building topicfs: %w\n%s", err, output)
	}
	return dependOnSource(root)
}

// dependOnSource makes go test run the tests again after any change to the program's source.
// It reuses a result until a file changes that the test program itself has looked at.
func dependOnSource(root string) error {
	return filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
		case entry.Name() == ".git" && entry.IsDir():
			return fs.SkipDir
		case strings.HasSuffix(path, ".go") || entry.Name() == "go.mod":
			_, err = os.Stat(path)
		}
		return err
	})
}
