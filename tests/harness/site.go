package harness

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"topicfs/internal/testenv"
)

// Patience bounds every wait. Only a failing test uses it up.
const Patience = 60 * time.Second

// Site is one test's directory, with a mount point and a data directory in it.
// Its teardown unmounts whatever is mounted there, checks the daemons' logs, and
// verifies every data directory.
type Site struct {
	T         testing.TB
	Dir       string
	Mnt       string
	Data      string
	Partition string // mnt/t/0
	Env       []string
	// PID and Worker are the ids of the keeper and its worker. A test that replaces either calls FindDaemon.
	PID, Worker int
	// Damaged is set by a test that leaves damage on purpose, so that Teardown does not verify the data.
	Damaged bool
}

// NewSite makes a site with nothing mounted.
func NewSite(t testing.TB) *Site {
	t.Helper()
	s := SiteIn(t, t.TempDir())
	t.Cleanup(s.Teardown)
	return s
}

// Mounted makes a site that is mounted with the given flags and has partition t/0.
func Mounted(t testing.TB, flags ...string) *Site {
	t.Helper()
	s := NewSite(t)
	s.Mount(flags...)
	Check(t, os.MkdirAll(s.Partition, 0o777))
	return s
}

// SiteIn makes a site in a directory of the caller's, who must call Teardown.
func SiteIn(t testing.TB, dir string) *Site {
	t.Helper()
	device, err := os.OpenFile("/dev/fuse", os.O_RDWR, 0)
	if err != nil {
		testenv.Missing(t, "this test needs FUSE: %v", err)
	}
	Check(t, device.Close())
	dir, err = filepath.EvalSymlinks(dir)
	Check(t, err)
	s := &Site{T: t, Dir: dir, Mnt: dir + "/mnt", Data: dir + "/data", Partition: dir + "/mnt/t/0"}
	s.Env = []string{
		"PATH=" + filepath.Dir(Binary(t)) + ":" + os.Getenv("PATH"),
		"HOME=" + dir + "/home", "LC_ALL=C", "TZ=UTC",
		"GORACE=atexit_sleep_ms=0",
		"WORK=" + dir, "MNT=" + s.Mnt, "DATA=" + s.Data, "P=" + s.Partition,
	}
	return s
}

// Command prepares a bash script that stops at its first failure.
func (s *Site) Command(script string, args ...string) *exec.Cmd {
	ctx, cancel := context.WithTimeout(context.Background(), s.lifetime())
	s.T.Cleanup(cancel)
	command := exec.CommandContext(ctx, "bash", slices.Concat([]string{"-euc", script, "bash"}, args)...)
	command.Dir, command.Env = s.Dir, s.Env
	// A script must leave nobody holding its output. But a process that another test is starting holds
	// a copy of the pipe, for as long as it takes to close its copies of files on a mount that hangs.
	command.WaitDelay = Patience
	return command
}

// lifetime is how long a process may run before it counts as stuck. It leaves room for a
// busy machine, and ends before go test's own limit of ten minutes, so that the stacks are logged.
func (s *Site) lifetime() time.Duration {
	return Patience * time.Duration(testenv.Scaled(4, 8)+*LargeMiB/256)
}

// Sh runs a script that must succeed, and returns its output.
func (s *Site) Sh(script string, args ...string) string {
	s.T.Helper()
	var stderr bytes.Buffer
	command := s.Command(script, args...)
	command.Stderr = &stderr
	output, err := command.Output()
	if err != nil {
		s.T.Fatalf("%s %q: %v\n%s%s", script, args, err, output, &stderr)
	}
	return string(output)
}

// Mount mounts the site's data directory with the given flags.
func (s *Site) Mount(flags ...string) {
	s.T.Helper()
	s.Sh(`topicfs mount "$MNT" --data "$DATA" "$@"`, flags...)
	s.FindDaemon()

	// A process that waits for the daemon's answer cannot be killed, so a test that hangs must end the daemon.
	keeper, err := os.FindProcess(s.PID)
	Check(s.T, err)
	watchdog := time.AfterFunc(s.lifetime(), func() {
		if keeper.Signal(syscall.Signal(0)) == nil {
			for _, pid := range ChildrenOf(keeper.Pid) {
				_ = syscall.Kill(pid, syscall.SIGQUIT)
			}
			time.AfterFunc(time.Second, func() { _ = keeper.Signal(syscall.SIGQUIT) }) // The keeper needs a moment to log the worker's stacks.
		}
	})
	s.T.Cleanup(func() { watchdog.Stop() })
}

// FindDaemon reads the ids of the keeper and the worker into PID and Worker.
func (s *Site) FindDaemon() {
	s.T.Helper()
	var daemon struct{ PID, Worker int }
	Check(s.T, json.Unmarshal([]byte(ReadFile(s.T, s.Mnt+"/.daemon")), &daemon))
	s.PID, s.Worker = daemon.PID, daemon.Worker
}

// ChildrenOf lists a process's children. It reads only /proc, so it works while no worker serves the mount.
func ChildrenOf(parent int) (pids []int) {
	stats, _ := filepath.Glob("/proc/[0-9]*/stat")
	for _, path := range stats {
		text, _ := os.ReadFile(path)
		if fields := strings.Fields(string(text[bytes.LastIndexByte(text, ')')+1:])); len(fields) > 1 && fields[1] == strconv.Itoa(parent) {
			pid, _ := strconv.Atoi(filepath.Base(filepath.Dir(path)))
			pids = append(pids, pid)
		}
	}
	return pids
}

// Children lists the keeper's children that have a role, such as worker or nudger.
func (s *Site) Children(role string) []int {
	return slices.DeleteFunc(ChildrenOf(s.PID), func(pid int) bool {
		commandLine, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid))
		return !bytes.Contains(commandLine, []byte("\x00--"+role+"\x00"))
	})
}

// KillWorker kills the worker, and returns once another one serves the mount.
func (s *Site) KillWorker() {
	s.T.Helper()
	killed := s.Worker
	Check(s.T, syscall.Kill(killed, syscall.SIGKILL))
	Await(s.T, "a new worker", func() bool { s.FindDaemon(); return s.Worker != killed })
}

func (s *Site) Reload() {
	s.T.Helper()
	s.Sh(`topicfs reload "$MNT"`)
	s.FindDaemon()
}

func (s *Site) Unmount() {
	s.T.Helper()
	s.Sh(`topicfs unmount "$MNT"`)
}

// EndDaemon sends the keeper a signal, unless that is 0, and waits until it and its workers have gone.
// A worker outlives a killed keeper for a moment, and a request that comes then may get any answer.
func (s *Site) EndDaemon(signal syscall.Signal) {
	s.T.Helper()
	var pidfds []int
	for _, pid := range append(s.Children("worker"), s.PID) {
		pidfd, err := unix.PidfdOpen(pid, 0)
		if errors.Is(err, syscall.ESRCH) {
			continue
		}
		Check(s.T, err)
		defer unix.Close(pidfd)
		pidfds = append(pidfds, pidfd)
	}
	if signal != 0 {
		Check(s.T, syscall.Kill(s.PID, signal))
	}
	for _, pidfd := range pidfds {
		Await(s.T, "the daemon's exit", func() bool {
			ready, _ := unix.Poll([]unix.PollFd{{Fd: int32(pidfd), Events: unix.POLLIN}}, 0)
			return ready > 0
		})
	}
}

// Path returns the path of a file in the site's partition.
func (s *Site) Path(name string) string { return filepath.Join(s.Partition, name) }

// Teardown unmounts whatever is mounted in the site, checks the daemons' logs, and verifies the data.
func (s *Site) Teardown() {
	mounts, err := mountinfo.GetMounts(mountinfo.PrefixFilter(s.Dir))
	Check(s.T, err)
	for _, mount := range slices.Backward(mounts) {
		if mount.FSType != "fuse.topicfs" {
			continue
		}
		if output, err := s.Command(`topicfs unmount --force "$1"`, mount.Mountpoint).CombinedOutput(); err != nil {
			s.T.Errorf("unmounting: %v\n%s", err, output)
			_ = unix.Unmount(mount.Mountpoint, unix.MNT_DETACH)
		}
	}
	_ = filepath.WalkDir(s.Dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Name() == "topicfs.out" {
			s.CheckLog(ReadFile(s.T, path))
		}
		if err == nil && entry.Name() == "topicfs.version" && !s.Damaged {
			s.Verify(filepath.Dir(path))
		}
		return nil
	})
}

func (s *Site) Verify(data string) {
	if output, err := s.Command(`topicfs verify "$1"`, data).CombinedOutput(); err != nil {
		s.T.Errorf("verifying %s: %v\n%s", data, err, output)
	}
}

var crashMarks = regexp.MustCompile(`(?i)panic|DATA RACE|fatal error|SIGQUIT`)

// CheckLog fails the test if a daemon's log shows a crash or a data race.
func (s *Site) CheckLog(log string) {
	if at := crashMarks.FindStringIndex(log); at != nil {
		s.T.Errorf("the daemon's log shows a crash or a race:\n%.20000s", log[strings.LastIndexByte(log[:at[0]], '\n')+1:])
	} else if s.T.Failed() {
		s.T.Logf("the end of the daemon's log:\n%s", log[max(0, len(log)-2000):])
	}
}

func NeedRoot(t testing.TB) {
	t.Helper()
	if os.Geteuid() != 0 {
		testenv.Missing(t, "this test needs root")
	}
}

// Await calls done until it returns true, and fails the test after Patience.
func Await(t testing.TB, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(Patience); !done(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}

// Restart replaces the worker twice, once by killing it and once by a reload.
func (s *Site) Restart() {
	s.T.Helper()
	s.KillWorker()
	AppendOver(s.T, s.Mnt+"/.daemon", "reload\n")
	s.FindDaemon()
}

func IsClosed(done <-chan struct{}) bool {
	select {
	case <-done:
		return true
	default:
		return false
	}
}

// Patiently returns a context that ends after Patience.
func Patiently(t testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), Patience)
	t.Cleanup(cancel)
	return ctx
}
