package stall

import (
	"os/exec"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"
)

const (
	stuck   = "goroutine 7 [sync.Mutex.Lock, 2 minutes]:\nsync.(*Mutex).Lock(...)"
	waiting = "goroutine 8 [select]:\nmain.loop()"
	idle    = "goroutine 9 [syscall]:\nsyscall.Syscall6(0x1)\ngolang.org/x/sys/unix.EpollWait(0x3)"
	syncing = "goroutine 10 [syscall, 5 minutes, locked to thread]:\nsyscall.Syscall(0x4b)\ngolang.org/x/sys/unix.Fdatasync(0x3)"
)

func TestDeadlockNeedsOneWaiterThroughoutAndNobodyAtWork(t *testing.T) {
	for name, c := range map[string]struct {
		looks [][]string
		want  bool
	}{
		"all wait":               {[][]string{{stuck}, {stuck}, {stuck, waiting, idle}}, true},
		"others worked at first": {[][]string{{stuck, syncing}, {stuck, syncing}, {stuck}}, true},
		"too soon":               {[][]string{{stuck}, {stuck}}, false},
		"it got the lock once":   {[][]string{{stuck}, {stuck}, {idle}, {stuck}}, false},
		"no mutex":               {[][]string{{waiting}, {waiting}, {waiting}}, false},
		"a slow disk":            {[][]string{{stuck}, {stuck}, {stuck, syncing}}, false},
		"a long computation":     {[][]string{{stuck}, {stuck}, {stuck, "goroutine 11 [runnable]:"}}, false},
		"a pause":                {[][]string{{stuck}, {stuck}, {stuck, "goroutine 11 [sleep]:"}}, false},
	} {
		var deadlock Deadlock
		var got bool
		for _, stacks := range c.looks {
			got = deadlock.judge(stacks)
		}
		if got != c.want {
			t.Errorf("%s: a deadlock is found: %v", name, got)
		}
	}
}

func TestStoppedProcessIsToldFromOneThatSleeps(t *testing.T) {
	child := exec.CommandContext(t.Context(), "sleep", "1000")
	if err := child.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = child.Wait() })
	pid := child.Process.Pid
	if got := Of(pid); got == Stopped {
		t.Errorf("before the signal, it %s", got)
	}
	_ = child.Process.Signal(syscall.SIGSTOP)
	if err := unix.Waitid(unix.P_PID, pid, new(unix.Siginfo), unix.WSTOPPED, nil); err != nil {
		t.Fatal(err)
	}
	if got := Of(pid); got != Stopped {
		t.Errorf("after the signal, the cause is %q", got)
	}
}
