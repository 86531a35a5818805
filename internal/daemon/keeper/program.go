package keeper

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// These variables tell a process its role. The keeper's holds the descriptor of its saved state.
const (
	workerVariable = "_TOPICFS_WORKER"
	keeperVariable = "_TOPICFS_KEEPER"
)

// IsWorker reports whether a keeper started this process, which must then call Connect.
func IsWorker() bool { return os.Getenv(workerVariable) != "" }

// IsReloaded reports whether this process is a keeper that has just exec'd this program. It must
// then call Inherit.
func IsReloaded() bool { return os.Getenv(keeperVariable) != "" }

// TakeOwnName names this process after its first argument. The kernel names a program that was run
// through a path in /proc after that path, so pgrep and killall would not find it.
func TakeOwnName() {
	names, _ := filepath.Glob("/proc/self/task/*/comm")
	for _, name := range names {
		_ = os.WriteFile(name, []byte(filepath.Base(os.Args[0])), 0)
	}
}

// Program returns the path by which this program was run. It does not resolve symbolic links, since
// an upgrade may be made by changing one.
func Program() (string, error) {
	path, err := exec.LookPath(os.Args[0])
	if err != nil || !isSameFile(path, ownBinary) {
		return os.Executable()
	}
	return filepath.Abs(path)
}

func isSameFile(path, other string) bool {
	// For a path that cannot be stat'ed the info is nil, which is the same as no file.
	info, _ := os.Stat(path)
	otherInfo, _ := os.Stat(other)
	return os.SameFile(info, otherInfo)
}

const ownBinary = "/proc/self/exe"

// openBinary returns a descriptor through which a program can be run even after its file is replaced.
func openBinary(path string) (int, error) { return unix.Open(path, unix.O_PATH|unix.O_CLOEXEC, 0) }

func pathOf(fd int) string { return fmt.Sprint("/proc/self/fd/", fd) }
