package consume

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// failure is a run's failure for which its records may be to blame.
type failure struct {
	error
	// exit is the command's exit status, or noExit if that is not what failed.
	exit int
}

const noExit = -1

// mayNotHaveStarted reports whether the status is one that a shell gives for a program that it cannot run.
func (f *failure) mayNotHaveStarted() bool { return f.exit == 126 || f.exit == 127 }

var errSignal = errors.New("a signal has cut the run short")

func (c *Consumer) newCommand(r runRange) *exec.Cmd {
	command := exec.Command(c.opts.Command[0], c.opts.Command[1:]...)
	command.Stdout = c.opts.Stdout
	command.Stderr = c.opts.Stderr
	command.Env = append(os.Environ(), fmt.Sprint("TOPICFS_FROM=", r.from), fmt.Sprint("TOPICFS_TO=", r.to), "TOPICFS_PARTITION="+filepath.Base(r.dir))
	// If this process dies, the cursor's lock is free. The command must die too, or it
	// would work on the same records as the next consume.
	command.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	return command
}

func (c *Consumer) feedCommand(ctx context.Context, records io.Reader, r runRange, held *spool) error {
	command := c.newCommand(r)
	if held == nil {
		return c.runCommand(ctx, command, records, r)
	}
	// The command gets a pipe and not the spool itself, which `> /dev/stdout` would truncate.
	output, pipe, err := newPipe(r)
	if err != nil {
		return err
	}
	command.Stdout = pipe
	running, stop := context.WithCancel(ctx)
	defer stop()
	taken := make(chan error, 1)
	go func() {
		err := held.takePipe(output)
		if err != nil {
			stop()
		}
		_ = output.Close()
		taken <- err
	}()
	runErr := c.runCommand(running, command, records, r)
	_ = pipe.Close()
	if runErr != nil {
		stop()
	}
	// As in a shell's pipeline, the output ends only when the command's children have closed it too.
	defer context.AfterFunc(running, func() { _ = output.SetReadDeadline(time.Now()) })()
	takeErr := <-taken
	switch {
	case c.isStopped(ctx): // Whatever the command's status, it may have left output out.
		return errSignal
	case takeErr != nil && !errors.Is(takeErr, os.ErrDeadlineExceeded):
		return takeErr
	}
	return runErr
}

// newPipe gives a long run a large pipe if the system allows, so that its two ends take turns less often.
// Other runs do without, since a user's pipes share one allowance of memory.
func newPipe(run runRange) (r, w *os.File, err error) {
	r, w, err = os.Pipe()
	if err != nil || !run.isLong() {
		return r, w, err
	}
	if conn, err := w.SyscallConn(); err == nil {
		_ = conn.Control(func(fd uintptr) { _, _ = unix.FcntlInt(fd, unix.F_SETPIPE_SZ, 1<<20) })
	}
	return r, w, nil
}

// runCommand runs a command with the records as its input. If ctx ends, the command gets SIGTERM.
func (c *Consumer) runCommand(ctx context.Context, command *exec.Cmd, records io.Reader, r runRange) error {
	input, pipe, err := newPipe(r)
	if err != nil {
		return err
	}
	defer pipe.Close()
	command.Stdin = input
	err = command.Start()
	_ = input.Close()
	if err != nil {
		return cannotRun(command, err)
	}
	terminate := func() { _ = command.Process.Signal(syscall.SIGTERM) }
	defer context.AfterFunc(ctx, terminate)()

	running, exited := context.WithCancel(context.Background())
	filled := make(chan error, 1)
	go func() {
		err := fillPipe(running, pipe, records)
		if err != nil && !errors.Is(err, errNotTaken) {
			terminate() // Otherwise the command would take the end of its input for the end of the records.
		}
		_ = pipe.Close()
		filled <- err
	}()
	waitErr := command.Wait()
	exited()
	_ = pipe.SetWriteDeadline(time.Now()) // A child of the command may keep the pipe open, and block the filling.
	fillErr := <-filled

	program := c.opts.Command[0]
	_, hasStatus := errors.AsType[*exec.ExitError](waitErr)
	exit := command.ProcessState.ExitCode()
	switch {
	case fillErr != nil && !errors.Is(fillErr, errNotTaken):
		return fillErr
	case waitErr != nil && !hasStatus:
		return fmt.Errorf("%q failed: %w", program, waitErr)
	case !slices.Contains(c.opts.OKExits, exit), exit != 0 && c.isStopped(ctx): // After SIGTERM, a status of 1 does not mean "no match".
		return &failure{fmt.Errorf("%q failed: %v", program, command.ProcessState), exit}
	case fillErr != nil:
		return &failure{fmt.Errorf("%q exited without reading all of its input", program), noExit}
	}
	return nil
}

// cannotRun adds the likely cause where the kernel's error misleads.
func cannotRun(command *exec.Cmd, err error) error {
	advice := ""
	_, statErr := os.Stat(command.Path)
	switch {
	case errors.Is(err, syscall.ENOENT) && statErr == nil:
		advice = "; the file is there, but not the interpreter that it names, so check its #! line, also for a carriage return"
	case errors.Is(err, syscall.ENOEXEC):
		advice = "; a script must begin with a line such as #!/bin/sh"
	}
	return fmt.Errorf("cannot run the command: %w%s", err, advice)
}
