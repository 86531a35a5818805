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

// A worker starts with these descriptors, besides the standard three.
const (
	workerSocket = 3
	workerBinary = 4
	workerState  = 5
)

// maxFirstLine is how much of a failed worker's output is quoted in an error.
const maxFirstLine = 400

var errKilled = errors.New("it was killed by")

// process is a worker, as the keeper sees it.
type process struct {
	PID    int `cbor:"pid,omitempty"`
	Socket int `cbor:"socket,omitempty"`
	// Output is a pipe from the worker's standard output and error.
	Output int `cbor:"output,omitempty"`

	// firstLine is the first line that it printed. If it cannot talk to the keeper, that says why.
	firstLine []byte
	pulse     pulse
}

// spawn starts a worker from the program that binary is open on.
func (k *Keeper) spawn(binary int) (*process, error) {
	saved, err := k.save(k.config)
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
	_ = unix.SetNonblock(pipe[0], true) // This cannot fail.

	// A service manager must hear only from the keeper.
	env := slices.DeleteFunc(os.Environ(), func(entry string) bool { return strings.HasPrefix(entry, "NOTIFY_SOCKET=") })
	pid, err := k.startChild(pathOf(workerBinary), []string{k.Program, "--worker", k.Mountpoint}, &syscall.ProcAttr{
		Dir: "/",
		Env: append(env, workerVariable+"=1"),
		Files: []uintptr{
			null.Fd(), uintptr(pipe[1]), uintptr(pipe[1]),
			workerSocket: uintptr(sockets[1]),
			workerBinary: uintptr(binary),
			workerState:  saved.Fd(),
		},
		// In a session of its own, the worker gets no Ctrl-C. The keeper does, and stops it in good order.
		Sys: &syscall.SysProcAttr{Setsid: true},
	})
	if err != nil {
		closeAll(sockets[0], pipe[0])
		return nil, fmt.Errorf("cannot run it: %w", err)
	}
	return &process{PID: pid, Socket: sockets[0], Output: pipe[0]}, nil
}

// copyOutput copies all that the worker has printed so far to log.
func (p *process) copyOutput(log io.Writer, buffer []byte) {
	for p.Output != none {
		size, err := unix.Read(p.Output, buffer)
		if err != nil {
			return
		}
		if size == 0 {
			closeAll(p.Output)
			p.Output = none
			return
		}
		if p.firstLine == nil {
			line, _, _ := bytes.Cut(buffer[:min(size, maxFirstLine)], []byte("\n"))
			p.firstLine = bytes.Clone(line)
		}
		_, _ = log.Write(buffer[:size]) // The mount goes on even if its log cannot be written.
	}
}

// reap kills the worker if it still lives, waits until it has gone, and returns how it ended.
func (k *Keeper) reap(p *process) error {
	if k.Worker == p {
		k.Worker = nil
		k.killHelpers()
	}
	_ = unix.Kill(-p.PID, unix.SIGKILL)
	var status unix.WaitStatus
	for {
		if _, err := unix.Wait4(p.PID, &status, 0, nil); !errors.Is(err, unix.EINTR) {
			break
		}
	}
	p.copyOutput(k.log, k.buffer[:])
	closeAll(p.Socket, p.Output)
	p.Socket = none
	p.Output = none
	if status.Signaled() {
		return fmt.Errorf("%w %s", errKilled, unix.SignalName(status.Signal()))
	}
	return fmt.Errorf("it exited with status %d", status.ExitStatus())
}
