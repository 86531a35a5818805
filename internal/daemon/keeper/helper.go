package keeper

import (
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"

	"topicfs/fs/device"
)

// A worker has given up the right to mount, so the keeper starts the helpers that need it. A helper
// is the running program, with a socket to the worker as its standard input and output. It ends when
// that socket is closed, and the keeper kills it when the worker dies.

// HelperVariable holds a helper's role. Its command line has the role as a flag, and then the mount point.
const HelperVariable = "_TOPICFS_HELPER"

// Unmounter is the role of the helper that stands by while the keeper execs. It must call ServeUnmount.
const Unmounter = "unmounter"

// startHelper returns a message of the given kind for the worker, with the helper's socket and id, or
// with the failure. The caller closes the socket.
func (k *Keeper) startHelper(role string, answer kind) message {
	sockets, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return message{Kind: answer, Failure: err.Error()}
	}
	defer closeAll(sockets[1])
	pid, err := k.startChild(pathOf(helperBinary), []string{k.Program, "--" + role, k.Mountpoint}, &syscall.ProcAttr{
		Dir:   "/",
		Env:   []string{HelperVariable + "=" + role, "PATH=" + os.Getenv("PATH")},
		Files: []uintptr{uintptr(sockets[1]), uintptr(sockets[1]), uintptr(unix.Stderr), helperBinary: uintptr(k.Binary)},
		Sys:   &syscall.SysProcAttr{Setsid: true},
	})
	if err != nil {
		closeAll(sockets[0])
		return message{Kind: answer, Failure: err.Error()}
	}
	k.Helpers = append(k.Helpers, pid)
	go k.awaitHelper(pid)
	return message{Kind: answer, PID: pid, fds: map[string]int{helperFd: sockets[0]}}
}

// helperBinary is the descriptor through which a helper's program is run.
const helperBinary = 3

// giveHelper starts a helper for the worker that serves.
func (k *Keeper) giveHelper(role string, answer kind) {
	m := k.startHelper(role, answer)
	k.tell(m)
	closeAll(m.fd(helperFd))
}

// awaitHelper has a goroutine of its own, since a killed helper lives on until a worker has answered its
// request. The keeper's goroutine reaps it, so that no id in k.Helpers can have passed to another process.
func (k *Keeper) awaitHelper(pid int) {
	for {
		if err := unix.Waitid(unix.P_PID, pid, new(unix.Siginfo), unix.WEXITED|unix.WNOWAIT, nil); !errors.Is(err, unix.EINTR) {
			break
		}
	}
	k.post(func() {
		_, _ = unix.Wait4(pid, nil, unix.WNOHANG, nil)
		k.Helpers = slices.DeleteFunc(k.Helpers, func(helper int) bool { return helper == pid })
	})
}

func (k *Keeper) killHelpers() {
	for _, pid := range k.Helpers {
		_ = unix.Kill(pid, unix.SIGKILL)
	}
}

// StartHelper has the keeper start a helper, and returns its id and the socket to it. Calls must not overlap.
func (l *Link) StartHelper(role string) (pid int, socket io.ReadWriteCloser, err error) {
	l.ask(message{Kind: askHelper, Role: role})
	select {
	case m := <-l.helpers:
		// A goroutine that waited in read(2) would pass for one at work, and hide a deadlock.
		_ = unix.SetNonblock(m.fd(helperFd), true) // This fails only if there is no helper.
		return m.PID, os.NewFile(uintptr(m.fd(helperFd)), role), m.err()
	case <-l.alone:
		return 0, nil, errStopping
	}
}

// UnmountAlone unmounts lazily, through the helper that the keeper has left. It is for Work.Detach.
func (l *Link) UnmountAlone() error {
	socket := os.NewFile(uintptr(l.unmounter), Unmounter)
	defer socket.Close()
	if _, err := fmt.Fprintln(socket); err != nil {
		return fmt.Errorf("the keeper has gone, and has left nobody to unmount: %w", err)
	}
	failure, err := io.ReadAll(socket)
	return errors.Join(err, message{Failure: string(failure)}.err())
}

// ServeUnmount unmounts if the worker asks for that before it closes the socket, and prints any failure.
func ServeUnmount(mountpoint string) {
	// The signal that has killed the keeper may have been sent to every process of the daemon.
	StopSignals()
	if _, err := os.Stdin.Read(make([]byte, 1)); err == nil {
		fmt.Print(failureOf(device.Unmount(mountpoint, device.Lazily)))
	}
}
