package keeper

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// The descriptors that a worker starts with, besides the standard three.
const (
	workerSocket = 3
	workerBinary = 4
	workerState  = 5
)

// worker is a worker's process, as the keeper sees it. It belongs to the keeper's one goroutine.
type worker struct {
	PID    int
	Socket int
	Output int // a pipe from its standard output and error

	firstLine []byte // of its output, which is the cause if the program is no worker at all
}

// spawn starts a worker from the program that binary is open on.
func (s *state) spawn(binary int) (*worker, error) {
	saved, err := s.save()
	if err != nil {
		return nil, err
	}
	defer saved.Close()
	null, err := os.Open(os.DevNull)
	if err != nil {
		return nil, err
	}
	defer null.Close()
	sockets, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	var pipe [2]int
	if err := unix.Pipe2(pipe[:], unix.O_CLOEXEC); err != nil {
		closeAll(sockets[:]...)
		return nil, err
	}
	defer closeAll(sockets[1], pipe[1])
	_ = unix.SetNonblock(pipe[0], true) // cannot fail

	// A service manager must hear only from the keeper.
	env := slices.DeleteFunc(os.Environ(), func(entry string) bool { return strings.HasPrefix(entry, "NOTIFY_SOCKET=") })
	pid, err := syscall.ForkExec(pathOf(workerBinary), []string{s.Program, "--worker", s.Mountpoint}, &syscall.ProcAttr{
		Dir: "/", Env: append(env, workerVariable+"=1"),
		Files: []uintptr{
			null.Fd(), uintptr(pipe[1]), uintptr(pipe[1]),
			workerSocket: uintptr(sockets[1]), workerBinary: uintptr(binary), workerState: saved.Fd(),
		},
		Sys: &syscall.SysProcAttr{Setsid: true}, // Ctrl-C is for the keeper, which stops the worker in good order
	})
	if err != nil {
		closeAll(sockets[0], pipe[0])
		return nil, fmt.Errorf("cannot run it: %w", err)
	}
	return &worker{PID: pid, Socket: sockets[0], Output: pipe[0]}, nil
}

// copyOutput copies all that the worker has printed so far.
func (w *worker) copyOutput(log io.Writer, buffer []byte) {
	for w.Output != none {
		size, err := unix.Read(w.Output, buffer)
		if err != nil {
			return
		} else if size == 0 {
			closeAll(w.Output)
			w.Output = none
			return
		}
		if w.firstLine == nil {
			w.firstLine, _, _ = bytes.Cut(bytes.Clone(buffer[:min(size, 400)]), []byte("\n"))
		}
		_, _ = log.Write(buffer[:size]) // a mount goes on without its log
	}
}

// reap kills the worker if it lives, waits until it can change nothing more, and says how it ended.
func (w *worker) reap(log io.Writer, buffer []byte) error {
	_ = unix.Kill(-w.PID, unix.SIGKILL)
	var status unix.WaitStatus
	for err := error(unix.EINTR); errors.Is(err, unix.EINTR); {
		_, err = unix.Wait4(w.PID, &status, 0, nil)
	}
	w.copyOutput(log, buffer)
	closeAll(w.Socket, w.Output)
	w.Socket, w.Output = none, none
	if status.Signaled() {
		return fmt.Errorf("%w %s", errKilled, unix.SignalName(status.Signal()))
	}
	return fmt.Errorf("it exited with status %d", status.ExitStatus())
}

var errKilled = errors.New("it was killed by")
