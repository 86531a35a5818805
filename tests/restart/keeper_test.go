package tests

import (
	"fmt"
	"os"
	"strings"
	"sync"
	"syscall"
	"testing"
)

func TestRequestThatKillsTheWorkerIsRefused(t *testing.T) {
	for _, poison := range []string{"panic\n", "lethal\n"} {
		s := installed(t, faultyBinary(t))
		s.sh(`mkdir "$MNT/t/1"`)
		follower := s.follow(`cat "$MNT/t/1/@0.follow"`)
		victim, bystander := open(t, s.path("log"), appending), open(t, s.mnt+"/t/1/log", appending)
		var writing sync.WaitGroup
		writing.Go(func() {
			for n := range int64(2000) {
				if _, err := fmt.Fprintln(bystander, n); err != nil {
					t.Errorf("another writer got %v", err)
				}
			}
		})
		_, err := victim.WriteString(poison)
		wantErrno(t, poison, err, syscall.EIO)
		write(t, victim, "next\n")
		_, err = os.Stat(s.path("panic"))
		wantErrno(t, "a look-up that panics", err, syscall.EIO)
		writing.Wait()
		follower(s.sh(`seq 0 1999`))
		wantFile(t, s.path("log"), poison+"next\n") // it was stored before the first death, and never again
		s.wantOutput(`grep -c 'log EIO: line 1: the daemon kept dying' "$MNT/.errors" > /dev/null; grep -o -m1 'panic: planted' "$DATA/topicfs.out"; : > "$DATA/topicfs.out"`, "panic: planted\n")
	}
}

func TestCallersGetErrorsIfNoWorkerCanStart(t *testing.T) {
	s := mounted(t)
	file, follower := open(t, s.path("log"), appending), s.command(`cat "$P/@0.follow" > followed`)
	check(t, follower.Start())
	write(t, file, "kept\n")
	await(t, "the follower", func() bool { return s.sh(`cat followed || true`) == "kept\n" })
	s.sh(`mv data moved`)
	check(t, syscall.Kill(s.worker, syscall.SIGKILL))
	if _, err := file.WriteString("refused\n"); err == nil || follower.Wait() == nil {
		t.Errorf("the writer got %v, and the follower ended with %v", err, follower.ProcessState)
	}
	s.endDaemon(0)
	s.wantOutput(`test ! -e data; grep -c 'no worker can start.*the data directory .* is gone' moved/topicfs.out`, "2\n")
	s.sh(`mv moved data`)
	s.mount()
	wantFile(t, s.path("log"), "kept\n")
}

func TestKillingTheKeeperEndsItAllAndAMountCanFollowAtOnce(t *testing.T) {
	t.Parallel()
	s := mounted(t)
	const rounds = 20
	s.sh(`for i in $(seq $1); do
		echo $i >> "$P/log"
		kill -9 $(grep -oP '"pid":\K\d+' "$MNT/.daemon")
		topicfs mount "$MNT" --data "$DATA"
	done`, fmt.Sprint(rounds))
	s.wantOutput(fmt.Sprintf(`seq %d | cmp - "$P/log"; grep -lzx -- "${MNT%%t}[t]" /proc/[0-9]*/cmdline 2> /dev/null | grep -c . || true`, rounds), "2\n")
}

func TestDataStaysLockedBetweenWorkers(t *testing.T) {
	t.Parallel()
	s := mounted(t)
	check(t, syscall.Kill(s.pid, syscall.SIGSTOP))
	check(t, syscall.Kill(s.worker, syscall.SIGKILL))
	s.wantFailure(`topicfs mount second --data "$DATA"`, 1, "in use by another topicfs")
	check(t, syscall.Kill(s.pid, syscall.SIGCONT))
}

func TestStopOutlivesAWorker(t *testing.T) {
	s := mounted(t)
	write(t, open(t, s.path("log"), appending), "unfinished")
	check(t, syscall.Kill(s.worker, syscall.SIGTERM)) // as pkill does
	s.endDaemon(syscall.SIGTERM)
	s.mount()
	wantFile(t, s.path("log"), "unfinished\n")
}

func TestKeeperEvictsNamesOnOlderKernels(t *testing.T) {
	s := installed(t, faultyBinary(t))
	s.sh(`seq 2000 >> "$P/log"`)
	held := open(t, s.path("@1999"), os.O_RDONLY)
	s.killWorker()
	s.sh(`cd "$P"; for i in {0..999}; do test -e @$i; done`)
	await(t, "the kernel to drop the name", func() bool {
		path, _ := os.Readlink(fmt.Sprint("/proc/self/fd/", held.Fd()))
		return strings.HasSuffix(path, " (deleted)")
	})
	wantText(t, "the open file", readRest(t, held), "2000\n")
}

func (s *site) status(filter string) string {
	return strings.TrimSpace(s.sh(`topicfs status --json "$MNT" | jq -c "$1"`, filter))
}

func TestStopEndsAWorkerThatNeverStarts(t *testing.T) {
	t.Parallel()
	s := mounted(t)
	s.sh(`mv data/t.topic saved; mkfifo data/t.topic`) // opening it waits for ever
	check(t, syscall.Kill(s.worker, syscall.SIGKILL))
	reader := s.command(`cat "$P/log"`)
	check(t, reader.Start())
	s.endDaemon(syscall.SIGTERM)
	if reader.Wait() == nil || strings.Contains(readFile(t, "/proc/self/mounts"), s.mnt) {
		t.Error("a reader was served, or the mount remains")
	}
	s.sh(`mv saved data/t.topic`)
}
