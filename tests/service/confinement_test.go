package service

import (
	"fmt"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"topicfs/internal/testenv"
	. "topicfs/tests/harness"
)

const (
	forFiles  = 1<<unix.CAP_DAC_OVERRIDE | 1<<unix.CAP_DAC_READ_SEARCH | 1<<unix.CAP_FOWNER
	forWorker = forFiles | 1<<unix.CAP_SYS_PTRACE
	forNudger = forFiles | 1<<unix.CAP_SYS_ADMIN
	forKeeper = forWorker | forNudger | 1<<unix.CAP_CHOWN | 1<<unix.CAP_NET_BIND_SERVICE
)

func statusField(status, name string) string {
	_, rest, _ := strings.Cut(status, "\n"+name+":\t")
	value, _, _ := strings.Cut(rest, "\n")
	return value
}

// wantConfined looks at every thread, since each has privileges of its own.
func wantConfined(t *testing.T, what string, pid int, capabilities uint64) {
	t.Helper()
	threads, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/status", pid))
	if len(threads) < 2 {
		t.Fatalf("%s has %d threads", what, len(threads))
	}
	for _, thread := range threads {
		status := ReadFile(t, thread)
		WantText(t, what+"'s capabilities", statusField(status, "CapPrm"), fmt.Sprintf("%016x", capabilities))
		WantText(t, what+"'s no-new-privileges", statusField(status, "NoNewPrivs"), "1")
	}
}

// startNudger returns the nudger's id once it has raised an event.
func startNudger(t *testing.T, s *Site) int {
	events := NewInotify(t)
	events.Watch("log", s.Path("log"))
	events.WantAfter("a write to another name", func() { AppendTo(t, s.Path("log.kv"), "k\tv\n") }, "log MODIFY")
	return s.Children("nudger")[0]
}

func TestEachProcessKeepsOnlyWhatItNeeds(t *testing.T) {
	t.Parallel()
	NeedRoot(t)
	s, _ := Listening(t, "--allow-other")
	s.Sh(`mkdir -p "$P"; chown 1001 "$P/log"; chmod 600 "$P/log"`)
	for _, change := range []func(){func() {}, s.KillWorker, s.Reload} {
		change()
		nudger := startNudger(t, s)
		wantConfined(t, "the keeper", s.PID, forKeeper)
		wantConfined(t, "the worker", s.Worker, forWorker)
		wantConfined(t, "the nudger", nudger, forNudger)
		Await(t, "the other helpers to be reaped", func() bool { return len(ChildrenOf(s.PID)) == 2 })
	}
	s.Sh(`install -d -o 1001 -m 700 theirs; topicfs snapshot "$MNT" theirs/snapshot; topicfs verify theirs/snapshot`)
}

func TestServeKeepsOnlyItsAccessToFiles(t *testing.T) {
	t.Parallel()
	NeedRoot(t)
	serve := NewSite(t).Command(`exec topicfs serve --data "$DATA" --listen 127.0.0.1:0`)
	address, err := serve.StdoutPipe()
	Check(t, err)
	Check(t, serve.Start())
	ReadExactly(t, address, len("127.0.0.1:"))
	wantConfined(t, "serve", serve.Process.Pid, forFiles)
	Check(t, serve.Process.Signal(syscall.SIGTERM))
	Check(t, serve.Wait())
}

// The keeper of an ordinary user's mount needs fusermount3 to unmount, and that is setuid.
func TestOnlyTheWorkerOfAUsersMountLosesSetuid(t *testing.T) {
	t.Parallel()
	NeedRoot(t)
	testenv.Tool(t, "fusermount3")
	got := NewSite(t).Sh(`unshare -m bash -euc "$1" bash "$2"`, InNamespace+`as_user "$1"`, `
topicfs mount "$MNT" > /dev/null
topicfs reload "$MNT"
for role in pid worker; do grep NoNewPrivs "/proc/$(jq .$role "$MNT/.daemon")/status"; done
topicfs unmount --force "$MNT"
grep -c -F "$MNT" /proc/self/mountinfo || true`)
	WantText(t, "the output", got, "NoNewPrivs:\t0\nNoNewPrivs:\t1\n0\n")
}

func TestKernelLiftsItsCapOnBackgroundRequests(t *testing.T) {
	t.Parallel()
	NeedRoot(t)
	Mounted(t).WantOutput(`mkdir control; unshare -m bash -euc '
		mount -t fusectl none control; cat "control/$(stat -c %Ld "$MNT")/max_background"'`, "65535\n")
}

func TestOnlyTheKeeperEscapesTheOOMKiller(t *testing.T) {
	t.Parallel()
	s := NewSite(t)
	if s.Command(`echo -1000 > /proc/self/oom_score_adj`).Run() != nil {
		t.Skip("this needs CAP_SYS_RESOURCE")
	}
	s.Sh(`echo 7 > /proc/self/oom_score_adj; topicfs mount "$MNT" --data "$DATA"; mkdir -p "$P"`)
	for _, change := range []func(){s.FindDaemon, s.Reload, s.KillWorker} {
		change()
		for pid, want := range map[int]string{s.PID: "-1000\n", s.Worker: "7\n", startNudger(t, s): "7\n"} {
			WantFile(t, fmt.Sprintf("/proc/%d/oom_score_adj", pid), want)
		}
	}
}
