package service

import (
	"strings"
	"syscall"
	"testing"

	"topicfs/internal/testenv"
	. "topicfs/tests/harness"
)

// systemd ends a login's scope in this way.
func TestSignalToEveryProcessRestartsNoWorker(t *testing.T) {
	t.Parallel()
	s := Mounted(t)
	Check(t, syscall.Kill(s.Worker, syscall.SIGTERM))
	Check(t, syscall.Kill(s.Worker, syscall.SIGHUP))
	AppendTo(t, s.Path("log"), "still served\n")
	s.EndDaemon(syscall.SIGTERM)
	if log := ReadFile(t, s.Dir+"/data/topicfs.out"); strings.Contains(log, "level=ERROR") {
		t.Errorf("logged %s", log)
	}
}

func TestSignalToTheWorkerAloneReplacesIt(t *testing.T) {
	t.Parallel()
	s := Mounted(t)
	signalled := s.Worker
	Check(t, syscall.Kill(signalled, syscall.SIGTERM))
	Await(t, "a new worker", func() bool { s.FindDaemon(); return s.Worker != signalled })
	s.WantReported("killed by SIGTERM")
}

func TestDaemonLetsGoOfItsStartersLockOnAnOldKernel(t *testing.T) {
	t.Parallel()
	testenv.Tool(t, "strace")
	NewSite(t).Sh(`flock lock strace -o /dev/null -e inject=close_range:error=EINVAL topicfs mount "$MNT" --data "$DATA"
		flock --nonblock lock true`)
}
