package restart

import (
	"fmt"
	"net"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"topicfs/internal/sys/failpoint"
	"topicfs/internal/testenv"
	. "topicfs/tests/harness"
)

// impatient returns a site whose keeper and commands wait about a tenth as long as usual.
func impatient(t *testing.T) *Site {
	s := Installed(t, FaultyBinary(t), string(failpoint.Impatient))
	s.Env = append(s.Env, "PATH="+s.Dir+"/bin:"+os.Getenv("PATH"), failpoint.Variable+"="+string(failpoint.Impatient))
	return s
}

// wantHangInLog empties the log too, since stacks in it would fail the test.
func wantHangInLog(s *Site, cause, frame string) {
	s.T.Helper()
	log := ReadFile(s.T, s.Data+"/topicfs.out")
	// Go cannot print stacks if the signal finds a thread in the race detector's own code.
	if testenv.Race && strings.Contains(log, ": unknown pc ") {
		frame = "SIGQUIT"
	}
	for _, want := range []string{"the worker has hung", cause, frame} {
		if !strings.Contains(log, want) {
			s.T.Errorf("the log lacks %q:\n%.3000s", want, log)
		}
	}
	s.Sh(`: > "$DATA/topicfs.out"`)
}

func stop(t *testing.T, pid int) {
	t.Helper()
	Check(t, syscall.Kill(pid, syscall.SIGSTOP))
	Await(t, "the process to stop", func() bool { return strings.Contains(ReadFile(t, fmt.Sprintf("/proc/%d/stat", pid)), ") T ") })
}

// awaitNewWorker allows for a stopped worker that answers once more as it is woken to print its stacks.
func awaitNewWorker(s *Site) {
	s.T.Helper()
	old := s.Worker
	Await(s.T, "a new worker", func() bool { s.FindDaemon(); return s.Worker != old })
}

func TestStoppedWorkerIsReplaced(t *testing.T) {
	t.Parallel()
	s := impatient(t)
	file := Open(t, s.Path("log"), Appending)
	Write(t, file, "begun ")
	stop(t, s.Worker)
	Write(t, file, "and ended\n")
	awaitNewWorker(s)
	WantFile(t, s.Path("log"), "begun and ended\n")
	s.WantReported("restarted, as it had not answered")
	wantHangInLog(s, "it had not answered", "device.(*waitSet).sleep")
}

func TestStopSignalEndsADaemonWhoseWorkerIsStopped(t *testing.T) {
	t.Parallel()
	s := impatient(t)
	Write(t, Open(t, s.Path("log"), Appending), "unfinished")
	stop(t, s.Worker)
	s.EndDaemon(syscall.SIGTERM)
	wantHangInLog(s, "it had not answered", "goroutine")
	s.Mount()
	WantFile(t, s.Path("log"), "unfinished\n")
}

func TestDeadlockedWorkerIsReplaced(t *testing.T) {
	t.Parallel()
	s := impatient(t)
	// None of these may pass for work that could end the deadlock.
	follower := s.Follow(`cat "$P/@0.follow"`)
	NewInotify(t).Watch("log", s.Path("log"))
	s.Sh(`echo line >> "$MNT/t/log"`)
	follower("line\n")
	Await(t, "the helper for inotify", func() bool { return len(s.Children("nudger")) > 0 })
	stop(t, s.Children("nudger")[0]) // The worker then waits for it.
	s.Sh(`echo line >> "$MNT/t/log"; touch armed`)

	_, err := os.Stat(s.Path("stuck"))
	WantErrno(t, "the look-up, as the next worker answers it", err, syscall.ENOENT)
	wantHangInLog(s, "it was deadlocked", "fs.(*raw).Lookup")
}

// The second site's worker is stopped after the first one's disk has stalled. So by the time that it
// has been replaced twice, the first has had twice as long as it takes to be blamed.
func TestSlowDiskIsNoHang(t *testing.T) {
	t.Parallel()
	s, clock := impatient(t), impatient(t)
	s.Sh(`echo flush.ms=0 > "$MNT/t/config"; echo first >> "$P/log"; touch hold; : > syncs`)
	t.Cleanup(func() { _ = os.Remove(s.Dir + "/hold") })
	writers := s.Command(`for n in 1 2 3; do echo held >> "$P/log" & done; echo roll > "$P/ctl"; wait`)
	Check(t, writers.Start())
	Await(t, "a sync", func() bool { return ReadFile(t, s.Dir+"/syncs") != "" })
	for range 2 {
		stop(t, clock.Worker)
		awaitNewWorker(clock)
	}
	wantHangInLog(clock, "it had not answered", "goroutine")
	s.Sh(`rm hold`)
	Check(t, writers.Wait())
	WantText(t, "restarts", status(s, ".daemon.restarts"), "0")
}

func TestCommandsGiveUpOnADaemonThatIsStopped(t *testing.T) {
	t.Parallel()
	s := impatient(t)
	t.Cleanup(func() { _ = syscall.Kill(s.Worker, syscall.SIGCONT) })
	t.Cleanup(func() { _ = syscall.Kill(s.PID, syscall.SIGCONT) })
	advice := fmt.Sprint("kill -CONT ", s.PID)
	stop(t, s.PID)
	s.WantFailure(`topicfs reload "$MNT"`, 1, advice)

	stop(t, s.Worker)
	s.WantOutput(`for command in 'status mnt/t' 'reload mnt' 'unmount mnt' 'unmount --force mnt' 'snapshot mnt copy' 'rm mnt/t' 'mount mnt --data data'; do
		{ topicfs $command || echo "status $?"; } 2>&1 | tr '\n' ' ' | grep -c "has not answered.*`+advice+` status 1" &
	done; wait`, strings.Repeat("1\n", 7))
}

func TestKeeperFeedsTheWatchdogThroughAReload(t *testing.T) {
	t.Parallel()
	s := NewSite(t)
	manager, err := net.ListenUnixgram("unixgram", &net.UnixAddr{Name: fmt.Sprint("@topicfs-watchdog-", os.Getpid())})
	Check(t, err)
	defer manager.Close()
	daemon := s.Command(`NOTIFY_SOCKET=$1 WATCHDOG_USEC=60000 WATCHDOG_PID=$$ exec topicfs mount --foreground "$MNT" --data "$DATA"`, manager.LocalAddr().String())
	Check(t, daemon.Start())
	await := func(states ...string) {
		Check(t, manager.SetReadDeadline(time.Now().Add(Patience)))
		for buffer := make([]byte, 100); len(states) > 0; {
			size, err := manager.Read(buffer)
			Check(t, err)
			if string(buffer[:size]) == states[0] {
				states = states[1:]
			}
		}
	}
	await("READY=1", "WATCHDOG=1", "WATCHDOG=1")
	reload := s.Command(`topicfs reload "$MNT"`)
	Check(t, reload.Start())
	await("READY=1", "WATCHDOG=1", "WATCHDOG=1")
	Check(t, manager.Close())
	Check(t, reload.Wait())
	Check(t, daemon.Process.Signal(unix.SIGTERM))
	Check(t, daemon.Wait())
}
