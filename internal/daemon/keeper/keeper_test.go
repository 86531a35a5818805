package keeper

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"topicfs/internal/sys/vfs"
)

// patience bounds the life of each daemon. Only a failing test uses it up.
const patience = time.Minute

// daemon is a keeper in another process; see main_test.go. It is run through the link at program.
type daemon struct {
	t       *testing.T
	dir     string
	program string
	keeper  *exec.Cmd
	device  *os.File
	output  *bufio.Reader
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func ownPath(t *testing.T) string {
	path, err := os.Executable()
	check(t, err)
	return path
}

func startDaemon(t *testing.T, failure string) *daemon {
	d := &daemon{t: t, dir: t.TempDir()}
	d.program = d.dir + "/program"
	check(t, os.Symlink(ownPath(t), d.program))
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC, 0)
	check(t, err)
	check(t, unix.SetNonblock(ends[0], true))
	d.device = os.NewFile(uintptr(ends[0]), "device")
	check(t, d.device.SetDeadline(time.Now().Add(patience)))
	theirs := os.NewFile(uintptr(ends[1]), "device")
	defer theirs.Close()

	d.keeper = exec.Command(d.program)
	d.keeper.Env = append(os.Environ(), daemonVariable+"="+d.dir, failureVariable+"="+failure, "GORACE=atexit_sleep_ms=0")
	d.keeper.ExtraFiles = []*os.File{theirs}
	d.keeper.Stderr = os.Stderr
	output, err := d.keeper.StdoutPipe()
	check(t, err)
	d.output = bufio.NewReader(output)
	check(t, d.keeper.Start())
	watchdog := time.AfterFunc(patience, func() { _ = d.keeper.Process.Kill() })
	t.Cleanup(func() {
		watchdog.Stop()
		_ = d.keeper.Process.Kill()
		_ = d.keeper.Wait()
		_ = d.device.Close()
	})
	return d
}

func readyDaemon(t *testing.T) *daemon {
	d := startDaemon(t, "")
	d.wantLine("ready")
	return d
}

func (d *daemon) wantLine(want string) {
	d.t.Helper()
	if got, err := d.output.ReadString('\n'); got != want+"\n" {
		d.t.Fatalf("the daemon printed %q (%v), want %q", got, err, want)
	}
}

func (d *daemon) read() string {
	d.t.Helper()
	buffer := make([]byte, maxMessage)
	size, err := d.device.Read(buffer)
	check(d.t, err)
	return string(buffer[:size])
}

func (d *daemon) ask(command string) string {
	d.t.Helper()
	_, err := d.device.WriteString(command)
	check(d.t, err)
	return d.read()
}

func (d *daemon) wantAnswer(command, want string) {
	d.t.Helper()
	if got := d.ask(command); got != want {
		d.t.Errorf("%q got the answer %q, want %q", command, got, want)
	}
}

// kill returns once the process has gone, so that it cannot take the next command with it.
func (d *daemon) kill(pid string) {
	number, err := strconv.Atoi(pid)
	check(d.t, err)
	pidfd, err := unix.PidfdOpen(number, 0)
	check(d.t, err)
	defer unix.Close(pidfd)
	check(d.t, unix.PidfdSendSignal(pidfd, unix.SIGKILL, nil, 0))
	for ready := 0; ready <= 0; {
		ready, _ = unix.Poll([]unix.PollFd{readable(pidfd)}, -1)
	}
}

// install puts a shell script in the program's place. In it, $SELF is the real program.
func (d *daemon) install(script string) {
	check(d.t, os.Remove(d.program))
	check(d.t, os.WriteFile(d.program, fmt.Appendf(nil, "#!/bin/sh\nSELF='%s'\n%s\n", ownPath(d.t), script), 0o700))
}

func TestKeeperReplacesADeadWorkerAndKeepsTheLock(t *testing.T) {
	d := readyDaemon(t)
	d.wantAnswer("about", `first=true restarts=0 death=<nil> setting=""`)
	check(t, os.Remove(d.program)) // A restart must not need the file.
	d.kill(d.ask("pid"))
	d.wantAnswer("about", `first=false restarts=1 death=it was killed by SIGKILL setting=""`)
	if _, err := (vfs.OS{}).Lock(d.dir + "/lock"); !errors.Is(err, syscall.EBUSY) {
		t.Errorf("taking the lock gave %v", err)
	}
}

func TestWorkerExitsWhenItsKeeperDies(t *testing.T) {
	d := readyDaemon(t)
	check(t, d.keeper.Process.Kill())
	if _, err := d.device.Read(make([]byte, 1)); !errors.Is(err, io.EOF) {
		t.Errorf("some process still has the device: %v", err)
	}
}

func TestSignalStopsTheDaemonWithTheWorkersResult(t *testing.T) {
	d := readyDaemon(t)
	check(t, d.keeper.Process.Signal(syscall.SIGTERM))
	d.wantLine("detached")
	d.wantLine("result: stopped")
}

func TestFailedStartIsReportedInItsOwnWords(t *testing.T) {
	startDaemon(t, "check").wantLine("result: cannot check")
	startDaemon(t, "open").wantLine("result: cannot open")
	d := startDaemon(t, "mount")
	d.wantLine("closed the store")
	d.wantLine("result: cannot mount")
}

func TestKeeperWritesNotificationsToTheDevice(t *testing.T) {
	d := readyDaemon(t)
	d.wantAnswer("notify \xff", "\xff")
	if got := d.read(); got != "\xff" {
		t.Errorf("the device got %q", got)
	}
}

func TestReloadReplacesBothProcessesOnceForEachRequest(t *testing.T) {
	d := readyDaemon(t)
	old := d.ask("pid")
	d.wantAnswer("reload 1 new", "<nil>")
	d.wantLine("resumed")
	worker := d.ask("pid")
	if worker == old {
		t.Error("the old worker still serves")
	}
	d.wantAnswer("about", `first=false restarts=0 death=<nil> setting="new"`)
	d.wantAnswer("reload 1 newer", "<nil>")
	d.wantAnswer("reload 2 bad", "that is no setting")
	d.wantAnswer("pid", worker)

	// The keeper's new program must have all that the old one held.
	d.kill(worker)
	d.wantAnswer("about", `first=false restarts=1 death=it was killed by SIGKILL setting="new"`)
	check(t, d.keeper.Process.Signal(syscall.SIGTERM))
	d.wantLine("detached")
}

func TestRefusedReloadLeavesTheOldWorkerAlone(t *testing.T) {
	d := readyDaemon(t)
	worker := d.ask("pid")
	for i, c := range []struct{ script, cause string }{
		{`echo usage; exit 2`, `it exited with status 2, and printed "usage"`},
		{failureVariable + `=check exec "$SELF"`, "cannot check"},
		// The new program cannot read the keeper's state, which is its descriptor 5.
		{`exec "$SELF" 5< "$0"`, fmt.Sprintf("it exited with status 1, and printed %q", errIncompatible)},
		// The keeper cannot read the new program's message.
		{`printf '{"Kind":"finished"}' >&3`, errIncompatible.Error()},
	} {
		d.install(c.script)
		d.wantAnswer(fmt.Sprint("reload ", i, " new"), d.program+" cannot serve the mount, so the old program goes on: "+c.cause)
		d.wantAnswer("pid", worker)
	}
	d.kill(worker)
	d.wantAnswer("about", `first=false restarts=1 death=it was killed by SIGKILL setting=""`)
}

func TestOldProgramComesBackIfTheNewOneFailsAfterTakingOver(t *testing.T) {
	d := readyDaemon(t)
	d.install(failureVariable + `=open exec "$SELF"`)
	if got := d.ask("reload 1 new"); !strings.HasSuffix(got, "the old program goes on: cannot open") {
		t.Errorf("the reload gave %q", got)
	}
	d.wantAnswer("about", `first=false restarts=0 death=<nil> setting=""`)
}
