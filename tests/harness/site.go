package tests

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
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

// patience bounds every wait. Only a failing test uses it up.
const patience = 60 * time.Second

// site is one test's directory, with a mount point and a data directory in it.
// Its teardown unmounts whatever is mounted there, checks the daemons' logs, and
// verifies every data directory.
type site struct {
	t         testing.TB
	dir       string
	mnt       string
	data      string
	partition string // mnt/t/0
	env       []string
	// These are of the latest daemon that mount started. Whoever replaces its worker calls findDaemon.
	pid, worker int
	// damaged is set by a test that leaves damage on purpose, which is not verified.
	damaged bool
}

// newSite makes a site with nothing mounted.
func newSite(t testing.TB) *site {
	t.Helper()
	s := siteIn(t, t.TempDir())
	t.Cleanup(s.teardown)
	return s
}

// mounted makes a site that is mounted with the given flags and has partition t/0.
func mounted(t testing.TB, flags ...string) *site {
	t.Helper()
	s := newSite(t)
	s.mount(flags...)
	check(t, os.MkdirAll(s.partition, 0o777))
	return s
}

func siteIn(t testing.TB, dir string) *site {
	t.Helper()
	device, err := os.OpenFile("/dev/fuse", os.O_RDWR, 0)
	if err != nil {
		testenv.Missing(t, "this test needs FUSE: %v", err)
	}
	check(t, device.Close())
	dir, err = filepath.EvalSymlinks(dir)
	check(t, err)
	s := &site{t: t, dir: dir, mnt: dir + "/mnt", data: dir + "/data", partition: dir + "/mnt/t/0"}
	s.env = []string{
		"PATH=" + filepath.Dir(binary(t)) + ":" + os.Getenv("PATH"),
		"HOME=" + dir + "/home", "LC_ALL=C", "TZ=UTC",
		"GORACE=atexit_sleep_ms=0",
		"WORK=" + dir, "MNT=" + s.mnt, "DATA=" + s.data, "P=" + s.partition,
	}
	return s
}

// command prepares a bash script that stops at its first failure.
func (s *site) command(script string, args ...string) *exec.Cmd {
	ctx, cancel := context.WithTimeout(context.Background(), s.lifetime())
	s.t.Cleanup(cancel)
	command := exec.CommandContext(ctx, "bash", slices.Concat([]string{"-euc", script, "bash"}, args)...)
	command.Dir, command.Env, command.WaitDelay = s.dir, s.env, time.Second
	return command
}

// lifetime is how long a process may run before it counts as stuck.
func (s *site) lifetime() time.Duration {
	return patience * time.Duration(2+*largeMiB/256)
}

// sh runs a script that must succeed, and returns its output.
func (s *site) sh(script string, args ...string) string {
	s.t.Helper()
	var stderr bytes.Buffer
	command := s.command(script, args...)
	command.Stderr = &stderr
	output, err := command.Output()
	if err != nil {
		s.t.Fatalf("%s %q: %v\n%s%s", script, args, err, output, &stderr)
	}
	return string(output)
}

func (s *site) mount(flags ...string) {
	s.t.Helper()
	s.sh(`topicfs mount "$MNT" --data "$DATA" "$@"`, flags...)
	s.findDaemon()

	// Nothing but the daemon's death frees a process whose request is stuck.
	keeper, err := os.FindProcess(s.pid)
	check(s.t, err)
	watchdog := time.AfterFunc(s.lifetime(), func() {
		if keeper.Signal(syscall.Signal(0)) == nil {
			for _, pid := range childrenOf(keeper.Pid) {
				_ = syscall.Kill(pid, syscall.SIGQUIT)
			}
			time.AfterFunc(time.Second, func() { _ = keeper.Signal(syscall.SIGQUIT) }) // it copies their stacks first
		}
	})
	s.t.Cleanup(func() { watchdog.Stop() })
}

func (s *site) findDaemon() {
	s.t.Helper()
	var daemon struct{ PID, Worker int }
	check(s.t, json.Unmarshal([]byte(readFile(s.t, s.mnt+"/.daemon")), &daemon))
	s.pid, s.worker = daemon.PID, daemon.Worker
}

// childrenOf asks only /proc, so it works while no worker serves.
func childrenOf(parent int) (pids []int) {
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

// killWorker returns once another worker serves.
func (s *site) killWorker() {
	s.t.Helper()
	killed := s.worker
	check(s.t, syscall.Kill(killed, syscall.SIGKILL))
	await(s.t, "a new worker", func() bool { s.findDaemon(); return s.worker != killed })
}

func (s *site) reload() {
	s.t.Helper()
	s.sh(`topicfs reload "$MNT"`)
	s.findDaemon()
}

func (s *site) unmount() {
	s.t.Helper()
	s.sh(`topicfs unmount "$MNT"`)
}

// endDaemon sends the daemon a signal, unless that is 0, and waits for its exit.
func (s *site) endDaemon(signal syscall.Signal) {
	s.t.Helper()
	pidfd, err := unix.PidfdOpen(s.pid, 0)
	if signal == 0 && errors.Is(err, syscall.ESRCH) {
		return
	}
	check(s.t, err)
	defer unix.Close(pidfd)
	if signal != 0 {
		check(s.t, unix.PidfdSendSignal(pidfd, signal, nil, 0))
	}
	await(s.t, "the daemon's exit", func() bool {
		ready, _ := unix.Poll([]unix.PollFd{{Fd: int32(pidfd), Events: unix.POLLIN}}, 0)
		return ready > 0
	})
}

func (s *site) path(name string) string { return filepath.Join(s.partition, name) }

func (s *site) teardown() {
	mounts, err := mountinfo.GetMounts(mountinfo.PrefixFilter(s.dir))
	check(s.t, err)
	for _, mount := range slices.Backward(mounts) {
		if mount.FSType != "fuse.topicfs" {
			continue
		}
		if output, err := s.command(`topicfs unmount --force "$1"`, mount.Mountpoint).CombinedOutput(); err != nil {
			s.t.Errorf("unmounting: %v\n%s", err, output)
			_ = unix.Unmount(mount.Mountpoint, unix.MNT_DETACH)
		}
	}
	_ = filepath.WalkDir(s.dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Name() == "topicfs.out" {
			s.checkLog(readFile(s.t, path))
		}
		if err == nil && entry.Name() == "topicfs.version" && !s.damaged {
			s.verify(filepath.Dir(path))
		}
		return nil
	})
}

func (s *site) verify(data string) {
	if output, err := s.command(`topicfs verify "$1"`, data).CombinedOutput(); err != nil {
		s.t.Errorf("verifying %s: %v\n%s", data, err, output)
	}
}

var crashMarks = regexp.MustCompile(`(?i)panic|DATA RACE|fatal error|SIGQUIT`)

func (s *site) checkLog(log string) {
	if at := crashMarks.FindStringIndex(log); at != nil {
		s.t.Errorf("the daemon's log shows a crash or a race:\n%.20000s", log[strings.LastIndexByte(log[:at[0]], '\n')+1:])
	} else if s.t.Failed() {
		s.t.Logf("the end of the daemon's log:\n%s", log[max(0, len(log)-2000):])
	}
}

func needRoot(t testing.TB) {
	t.Helper()
	if os.Geteuid() != 0 {
		testenv.Missing(t, "this test needs root")
	}
}

func await(t testing.TB, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !done(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}
