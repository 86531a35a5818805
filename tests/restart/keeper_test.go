package restart

import (
	"fmt"
	"os"
	"strings"
	"sync"
	"syscall"
	"testing"

	. "topicfs/tests/harness"
)

func TestRequestThatKillsTheWorkerIsRefused(t *testing.T) {
	for _, poison := range []string{"panic\n", "lethal\n"} {
		s := Installed(t, FaultyBinary(t))
		s.Sh(`mkdir "$MNT/t/1"`)
		follower := s.Follow(`cat "$MNT/t/1/@0.follow"`)
		victim, bystander := Open(t, s.Path("log"), Appending), Open(t, s.Mnt+"/t/1/log", Appending)
		var writing sync.WaitGroup
		writing.Go(func() {
			for n := range int64(2000) {
				if _, err := fmt.Fprintln(bystander, n); err != nil {
					t.Errorf("another writer got %v", err)
				}
			}
		})
		_, err := victim.WriteString(poison)
		WantErrno(t, poison, err, syscall.EIO)
		Write(t, victim, "next\n")
		_, err = os.Stat(s.Path("panic"))
		WantErrno(t, "a look-up that panics", err, syscall.EIO)
		writing.Wait()
		follower(s.Sh(`seq 0 1999`))
		WantFile(t, s.Path("log"), poison+"next\n") // it was stored before the first death, and never again
		s.WantOutput(`grep -c 'log EIO: line 1: the daemon kept dying' "$MNT/.errors" > /dev/null; grep -o -m1 'panic: planted' "$DATA/topicfs.out"; : > "$DATA/topicfs.out"`, "panic: planted\n")
	}
}

func TestCallersGetErrorsIfNoWorkerCanStart(t *testing.T) {
	s := Mounted(t)
	file, follower := Open(t, s.Path("log"), Appending), s.Command(`cat "$P/@0.follow" > followed`)
	Check(t, follower.Start())
	Write(t, file, "kept\n")
	Await(t, "the follower", func() bool { return s.Sh(`cat followed || true`) == "kept\n" })
	s.Sh(`mv data moved`)
	Check(t, syscall.Kill(s.Worker, syscall.SIGKILL))
	if _, err := file.WriteString("refused\n"); err == nil || follower.Wait() == nil {
		t.Errorf("the writer got %v, and the follower ended with %v", err, follower.ProcessState)
	}
	s.EndDaemon(0)
	s.WantOutput(`test ! -e data; grep -c 'no worker can start.*the data directory .* is gone' moved/topicfs.out`, "2\n")
	s.Sh(`mv moved data`)
	s.Mount()
	WantFile(t, s.Path("log"), "kept\n")
}

func TestKillingTheKeeperEndsItAllAndAMountCanFollowAtOnce(t *testing.T) {
	t.Parallel()
	s := Mounted(t)
	const rounds = 20
	s.Sh(`for i in $(seq $1); do
		echo $i >> "$P/log"
		kill -9 $(grep -oP '"pid":\K\d+' "$MNT/.daemon")
		topicfs mount "$MNT" --data "$DATA"
	done`, fmt.Sprint(rounds))
	s.WantOutput(fmt.Sprintf(`seq %d | cmp - "$P/log"; grep -lzx -- "${MNT%%t}[t]" /proc/[0-9]*/cmdline 2> /dev/null | grep -c . || true`, rounds), "2\n")
}

func TestDataStaysLockedBetweenWorkers(t *testing.T) {
	t.Parallel()
	s := Mounted(t)
	Check(t, syscall.Kill(s.PID, syscall.SIGSTOP))
	Check(t, syscall.Kill(s.Worker, syscall.SIGKILL))
	s.WantFailure(`topicfs mount second --data "$DATA"`, 1, "in use by another topicfs")
	Check(t, syscall.Kill(s.PID, syscall.SIGCONT))
}

func TestStopOutlivesAWorker(t *testing.T) {
	s := Mounted(t)
	Write(t, Open(t, s.Path("log"), Appending), "unfinished")
	Check(t, syscall.Kill(s.Worker, syscall.SIGKILL))
	s.EndDaemon(syscall.SIGTERM)
	s.Mount()
	WantFile(t, s.Path("log"), "unfinished\n")
}

func TestKeeperEvictsNamesOnOlderKernels(t *testing.T) {
	s := Installed(t, FaultyBinary(t))
	s.Sh(`seq 2000 >> "$P/log"`)
	held := Open(t, s.Path("@1999"), os.O_RDONLY)
	s.KillWorker()
	s.Sh(`cd "$P"; for i in {0..999}; do test -e @$i; done`)
	Await(t, "the kernel to drop the name", func() bool {
		path, _ := os.Readlink(fmt.Sprint("/proc/self/fd/", held.Fd()))
		return strings.HasSuffix(path, " (deleted)")
	})
	WantText(t, "the open file", ReadRest(t, held), "2000\n")
}

func status(s *Site, filter string) string {
	return strings.TrimSpace(s.Sh(`topicfs status --json "$MNT" | jq -c "$1"`, filter))
}

func TestStopEndsAWorkerThatNeverStarts(t *testing.T) {
	t.Parallel()
	s := Mounted(t)
	s.Sh(`mv data/t.topic saved; mkfifo data/t.topic`) // opening it waits for ever
	Check(t, syscall.Kill(s.Worker, syscall.SIGKILL))
	reader := s.Command(`cat "$P/log"`)
	Check(t, reader.Start())
	s.EndDaemon(syscall.SIGTERM)
	if reader.Wait() == nil || strings.Contains(ReadFile(t, "/proc/self/mounts"), s.Mnt) {
		t.Error("a reader was served, or the mount remains")
	}
	s.Sh(`mv saved data/t.topic`)
}
