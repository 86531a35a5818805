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

// systemd signals each process that it finds while it stops a scope, even one that is only just starting.
func TestUnmountOutlastsASignalToFusermount(t *testing.T) {
	t.Parallel()
	NeedRoot(t)
	testenv.Tool(t, "fusermount3")
	got := NewSite(t).Sh(`unshare -m bash -euc "$1" bash "$2"`, InNamespace+`as_user "$1"`, `
cd "$HOME"; mkdir bin
printf '#!/bin/sh\nrm "$HOME/doomed" 2> /dev/null && kill $$\nexec %s "$@"\n' "$(command -v fusermount3)" > bin/fusermount3
chmod +x bin/fusermount3
PATH=$HOME/bin:$PATH topicfs mount "$MNT" > /dev/null
keeper=$(jq .pid "$MNT/.daemon")
touch doomed
kill "$keeper"
while grep -qs '^State:.[^Z]' "/proc/$keeper/status"; do :; done
test ! -e doomed
grep -c -F "$MNT" /proc/self/mountinfo || true`)
	WantText(t, "the count of mounts", got, "0\n")
}
