package harness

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

// BinDir holds the binary under test.
var BinDir string

func Main(m *testing.M, cleanups ...func() error) {
	syscall.Umask(0o022)
	_ = flag.Set("test.parallel", fmt.Sprint(max(4, runtime.GOMAXPROCS(0)))) // most tests wait more than they compute
	var err error
	if BinDir, err = os.MkdirTemp("", "topicfs-bin"); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	defer os.RemoveAll(BinDir) //nolint:errcheck // a leftover temporary directory fails no test
	m.Run()
	for _, cleanup := range cleanups {
		if err := cleanup(); err != nil {
			fmt.Fprintln(os.Stderr, err)
		}
	}
}

var built struct {
	sync.Once
	err error
}

func Binary(t testing.TB) string {
	t.Helper()
	root, path := testenv.Root(t), filepath.Join(BinDir, "topicfs")
	built.Do(func() { built.err = build(root, path, raceEnabled()) })
	if built.err != nil {
		t.Fatal(built.err)
	}
	return path
}

// WithoutRaceDetector has the site run the binary that users get. The detector makes
// sync.Pool throw buffers away at random, so its heap says little about theirs.
func (s *Site) WithoutRaceDetector() {
	if raceEnabled() {
		dir := s.T.TempDir()
		Check(s.T, build(testenv.Root(s.T), dir+"/topicfs", false))
		s.Env = append(s.Env, "PATH="+dir+":"+os.Getenv("PATH"))
	}
}

func build(root, path string, race bool) error {
	command := exec.Command("go", "build", "-buildvcs=false", fmt.Sprintf("-race=%t", race), "-o", path, ".")
	command.Dir = root
	if output, err := command.CombinedOutput(); err != nil {
		return fmt.Errorf("go build: %w\n%s", err, output)
	}
	if err := os.Chmod(BinDir, 0o755); err != nil { // some tests run it as another user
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

var (
	Long = flag.Bool("long", false, "run the kills, races and limits at full size")
	Seed = flag.Uint64("seed", 1, "chooses the moments of kills and unmounts")
)

func Scaled(quick, full int) int {
	if *Long {
		return full
	}
	return quick
}

var LargeMiB = flag.Int("large-mib", 96, "the size of TestLargePartition's input")
