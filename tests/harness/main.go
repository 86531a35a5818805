package harness

import (
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"runtime"
	"syscall"
	"testing"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"
)

var (
	// Seed is the source of every random choice that a test makes.
	Seed = flag.Uint64("seed", 1, "the seed of the tests' random choices")
	// LargeMiB is here, and not beside its test, because larger inputs need longer time limits.
	LargeMiB = flag.Int("large-mib", 96, "the size of TestLargePartition's input")
)

// BinDir holds the programs under test. It lasts until the package's tests end.
var BinDir string

// Main runs a package's tests, and then the cleanups.
func Main(m *testing.M, cleanups ...func() error) {
	if err := run(m, cleanups); err != nil {
		log.Fatal(err)
	}
}

func run(m *testing.M, cleanups []func() error) error {
	if err := enterOwnMountNamespace(); err != nil {
		return err
	}
	syscall.Umask(0o022)
	// Most tests wait more than they compute, so more of them run at once than there are cores.
	err := flag.Set("test.parallel", fmt.Sprint(max(6, runtime.GOMAXPROCS(0))))
	if err != nil {
		return err
	}
	BinDir, err = os.MkdirTemp("", "topicfs-bin")
	if err != nil {
		return err
	}
	// Some tests run the program as another user.
	if err := os.Chmod(BinDir, 0o755); err != nil {
		return err
	}

	m.Run()

	for _, cleanup := range cleanups {
		err = errors.Join(err, cleanup())
	}
	return errors.Join(err, os.RemoveAll(BinDir))
}

// isolatedVariable is set in a test program that already has its own mount namespace.
const isolatedVariable = "_TOPICFS_TEST_ISOLATED"

// enterOwnMountNamespace hides this package's mounts from the other packages that are running.
// Otherwise a namespace that one of their tests makes would copy them, and keep their daemons alive.
// A namespace belongs to one thread, so the program starts again from that thread.
func enterOwnMountNamespace() error {
	if os.Getenv(isolatedVariable) != "" {
		return nil
	}
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	err := unix.Unshare(unix.CLONE_NEWNS)
	if errors.Is(err, syscall.EPERM) {
		return nil // The other packages' tests cannot make namespaces either.
	}
	if err != nil {
		return fmt.Errorf("making a mount namespace: %w", err)
	}
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return fmt.Errorf("making the mounts private: %w", err)
	}
	// The namespace began as a copy of the machine's, and must not keep its daemons alive either.
	inherited, err := mountinfo.GetMounts(mountinfo.FSTypeFilter("fuse.topicfs"))
	if err != nil {
		return err
	}
	for _, mount := range inherited {
		_ = unix.Unmount(mount.Mountpoint, unix.MNT_DETACH) // Its directory may be gone already.
	}
	return syscall.Exec("/proc/self/exe", os.Args, append(os.Environ(), isolatedVariable+"=1"))
}
