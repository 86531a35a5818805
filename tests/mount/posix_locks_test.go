package mount

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"topicfs/internal/testenv"
	. "topicfs/tests/harness"
)

// lockerProgram runs each line of its input, and answers "ok" or the name of an errno.
const lockerProgram = `
import errno, os, signal, sys
from fcntl import *
def interrupt(*_): raise OSError(errno.EINTR, "")
signal.signal(signal.SIGUSR1, interrupt)
for line in sys.stdin:
    try:
        exec(line)
        print("ok", flush=True)
    except OSError as e:
        print(errno.errorcode[e.errno].replace("EDEADLOCK", "EDEADLK"), flush=True)
`

// locker is another process, since POSIX locks do not exclude each other within one. It works in t/0.
type locker struct {
	t       testing.TB
	command *exec.Cmd
	input   io.Writer
	answers *bufio.Scanner
}

func newLocker(s *Site, first string) *locker {
	testenv.Tool(s.T, "python3")
	command := s.Command(`cd "$P"; exec python3 -c "$1"`, lockerProgram)
	input, err := command.StdinPipe()
	Check(s.T, err)
	output, err := command.StdoutPipe()
	Check(s.T, err)
	Check(s.T, command.Start())
	l := &locker{s.T, command, input, bufio.NewScanner(output)}
	s.T.Cleanup(l.kill)
	l.run(first, "ok")
	return l
}

func (l *locker) kill() {
	_ = l.command.Process.Kill()
	_ = l.command.Wait()
}

func (l *locker) send(line string) {
	l.t.Helper()
	_, err := fmt.Fprintln(l.input, line)
	Check(l.t, err)
}

func (l *locker) wantAnswer(what, want string) {
	l.t.Helper()
	l.answers.Scan()
	if got := l.answers.Text(); got != want {
		l.t.Fatalf("%s gave %q, want %s", what, got, want)
	}
}

func (l *locker) run(line, want string) {
	l.t.Helper()
	l.send(line)
	l.wantAnswer(line, want)
}

// wait returns once the line waits in fcntl. Its request is then ahead of any later one.
func (l *locker) wait(line string) {
	l.t.Helper()
	l.send(line)
	Await(l.t, line, func() bool {
		return strings.HasPrefix(ReadFile(l.t, fmt.Sprintf("/proc/%d/syscall", l.command.Process.Pid)), fmt.Sprint(unix.SYS_FCNTL, " "))
	})
}

const (
	openLog = `f = os.open("log", os.O_RDWR | os.O_APPEND)`
	tryLock = `lockf(f, LOCK_EX | LOCK_NB)`
)

func TestPosixLockHoldsAcrossAllOfANamesNodes(t *testing.T) {
	t.Parallel()
	s := Mounted(t)
	holder, other := newLocker(s, openLog+"; "+tryLock), newLocker(s, "pass")
	s.Sh(`echo a >> $P/log; echo delete-before end > $P/ctl`)
	other.run(openLog+"; "+tryLock, "EAGAIN")
	s.Restart()
	other.run(tryLock, "EAGAIN")
	other.run(`flock(f, LOCK_EX | LOCK_NB); lockf(os.open("log.kv", os.O_RDWR | os.O_APPEND), LOCK_EX | LOCK_NB)`, "ok")

	asked := unix.Flock_t{Type: unix.F_RDLCK}
	Check(t, unix.FcntlFlock(Open(t, s.Path("log"), os.O_RDONLY).Fd(), unix.F_GETLK, &asked))
	if want := (unix.Flock_t{Type: unix.F_WRLCK, Pid: int32(holder.command.Process.Pid)}); asked != want {
		t.Errorf("F_GETLK gave %+v, want %+v", asked, want)
	}
}

func TestPosixLockExcludesWritersThatSync(t *testing.T) {
	t.Parallel()
	s := Mounted(t)
	const openToSync = `f = os.open("log", os.O_WRONLY | os.O_APPEND | os.O_DSYNC); `
	newLocker(s, openToSync+tryLock)
	newLocker(s, "pass").run(openToSync+tryLock, "EAGAIN")
}

func TestPosixLockEndsAtAnyCloseAndAtExit(t *testing.T) {
	t.Parallel()
	s := Mounted(t)
	holder, other := newLocker(s, openLog), newLocker(s, openLog)
	for _, end := range []string{
		`lockf(f, LOCK_UN)`,
		`os.close(os.dup(f))`,
		`os.close(os.open("log", os.O_RDONLY))`,
		`os.system("echo a >> log; echo delete-before end > ctl"); os.close(os.open("log", os.O_RDONLY))`,
	} {
		holder.run(tryLock+`; os.close(os.open("end", os.O_RDONLY)); os.system("true")`, "ok")
		other.run(tryLock, "EAGAIN")
		holder.run(end, "ok")
		other.run(tryLock+"; lockf(f, LOCK_UN)", "ok")
	}
	holder.run(tryLock+`; os.write(f, b"unfinished")`, "ok")
	other.wait(`lockf(f, LOCK_EX); os.write(f, b"next\n")`)
	s.Restart()
	holder.kill()
	other.wantAnswer("the wait", "ok")
	WantFile(t, s.Path("log"), "unfinished\nnext\n")
}

func TestPosixLockOnAFileThatNobodyCanWriteEndsAtItsLastClose(t *testing.T) {
	t.Parallel()
	s := Mounted(t)
	asker := Open(t, s.Path("end"), os.O_RDONLY)
	lockInTheWay := func() int16 {
		asked := unix.Flock_t{Type: unix.F_WRLCK}
		Check(t, unix.FcntlFlock(asker.Fd(), unix.F_GETLK, &asked))
		return asked.Type
	}
	holder := newLocker(s, `f = os.open("end", os.O_RDONLY); lockf(f, LOCK_SH)`)
	holder.run(`os.open("end", os.O_RDWR)`, "EACCES")
	if lockInTheWay() != unix.F_RDLCK {
		t.Error("the shared lock does not show")
	}
	holder.run(`os.close(f)`, "ok")
	if lockInTheWay() != unix.F_UNLCK {
		t.Error("the lock has outlived its file")
	}
}

func TestWaitForAPosixLockEndsAtASignalOrADeadlock(t *testing.T) {
	t.Parallel()
	s := Mounted(t)
	const openBoth = openLog + `; g = os.open("log.kv", os.O_RDWR | os.O_APPEND); `
	first, second := newLocker(s, openBoth+`lockf(f, LOCK_EX, 1)`), newLocker(s, openBoth+`lockf(g, LOCK_EX)`)
	second.wait(`lockf(f, LOCK_SH)`)
	Check(t, second.command.Process.Signal(syscall.SIGUSR1))
	second.wantAnswer("an interrupted wait", "EINTR")

	first.wait(`lockf(g, LOCK_EX)`)
	second.send(`lockf(f, LOCK_EX)`)
	// The daemon may serve the two requests in either order, and refuses the later one.
	answers := make(chan string)
	for _, l := range []*locker{first, second} {
		go func() {
			l.answers.Scan()
			answers <- l.answers.Text()
			_, _ = fmt.Fprintln(l.input, "os.close(f); os.close(g)")
		}()
	}
	WantText(t, "the answers", <-answers+" "+<-answers, "EDEADLK ok")
}

func TestOpenFileLockLastsUntilTheLastClose(t *testing.T) {
	s := Mounted(t)
	try := func(file *os.File) error {
		return unix.FcntlFlock(file.Fd(), unix.F_OFD_SETLK, &unix.Flock_t{Type: unix.F_WRLCK})
	}
	holder := Open(t, s.Path("log"), Appending)
	Check(t, try(holder))
	s.Sh(`echo a >> $P/log; echo delete-before end > $P/ctl`)
	other := Open(t, s.Path("log"), Appending)
	duplicate, err := unix.FcntlInt(holder.Fd(), unix.F_DUPFD_CLOEXEC, 0)
	Check(t, err)
	Check(t, holder.Close())
	s.Restart()
	WantErrno(t, "a lock while a duplicate is open", try(other), syscall.EAGAIN)
	Check(t, unix.Close(duplicate))
	Check(t, try(other))

	s.Sh(`rmdir $P; mkdir $P`)
	Check(t, try(Open(t, s.Path("log"), Appending)))
}

func TestLockedRangesAreAsOnAPlainFile(t *testing.T) {
	s := Mounted(t)
	const owners = 2
	var ours, plain [owners]*os.File
	for i := range owners {
		ours[i] = Open(t, s.Path("log"), os.O_RDWR|os.O_APPEND)
		plain[i] = Open(t, s.Dir+"/plain", os.O_RDWR|os.O_CREATE)
		s.Sh(`echo a >> $P/log; echo delete-before end > $P/ctl`)
	}
	random := rand.New(rand.NewPCG(*Seed, 5))
	for step := range 3000 {
		if step%1000 == 500 {
			s.KillWorker()
		}
		owner, command := random.IntN(owners), unix.F_OFD_SETLK
		asked := unix.Flock_t{Type: []int16{unix.F_RDLCK, unix.F_WRLCK, unix.F_UNLCK}[random.IntN(3)], Start: random.Int64N(40), Len: random.Int64N(12)}
		if asked.Type != unix.F_UNLCK && random.IntN(2) == 0 {
			command = unix.F_OFD_GETLK
		}
		got, want := asked, asked
		gotErr, wantErr := unix.FcntlFlock(ours[owner].Fd(), command, &got), unix.FcntlFlock(plain[owner].Fd(), command, &want)
		got.Pid, want.Pid = 0, 0 // FUSE has no way to say -1.
		if got != want || !errors.Is(gotErr, wantErr) {
			t.Fatalf("step %d: command %d for %+v gave %+v and %v, want %+v and %v", step, command, asked, got, gotErr, want, wantErr)
		}
	}
}
