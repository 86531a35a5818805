package mount

import (
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"topicfs/internal/testenv"
	. "topicfs/tests/harness"
)

func isReadable(t *testing.T, fd, timeoutMs int) bool {
	for {
		ready, err := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, timeoutMs)
		if err != unix.EINTR {
			Check(t, err)
			return ready > 0
		}
	}
}

func TestFollowHonoursPollAndNonblock(t *testing.T) {
	s := Mounted(t)
	fd, err := syscall.Open(s.Path("@0..3.follow"), syscall.O_RDONLY|syscall.O_NONBLOCK|syscall.O_CLOEXEC, 0)
	Check(t, err)
	defer syscall.Close(fd)
	epoll, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	Check(t, err)
	defer syscall.Close(epoll)
	Check(t, unix.EpollCtl(epoll, unix.EPOLL_CTL_ADD, fd, &unix.EpollEvent{Events: unix.EPOLLIN | unix.EPOLLET}))
	buffer := make([]byte, 100)
	for n := range 3 {
		_, err = syscall.Read(fd, buffer)
		WantErrno(t, "a read with no record", err, syscall.EAGAIN)
		if isReadable(t, fd, 0) {
			t.Error("poll says that there is a record")
		}
		if n == 1 {
			s.Restart()
		}
		AppendTo(t, s.Path("log"), fmt.Sprintln(n))
		Await(t, "epoll", func() bool { ready, _ := unix.EpollWait(epoll, make([]unix.EpollEvent, 1), 0); return ready > 0 })
		size, err := syscall.Read(fd, buffer)
		Check(t, err)
		WantText(t, "the record", string(buffer[:size]), fmt.Sprintln(n))
	}
	if size, err := syscall.Read(fd, buffer); size != 0 || err != nil || !isReadable(t, fd, 0) {
		t.Errorf("at the end of the range, a read gave %d and %v, or poll waits", size, err)
	}
}

func TestGoCanCloseAFollowerThatWaits(t *testing.T) {
	s := Mounted(t)
	file, err := os.Open(s.Path("log.follow"))
	Check(t, err)
	result := make(chan error)
	go func() {
		_, err := file.Read(make([]byte, 10))
		result <- err
	}()
	Check(t, file.Close())
	if err := <-result; err == nil || !strings.Contains(err.Error(), "closed") {
		t.Errorf("the read gave %v", err)
	}
}

func TestEventLoopFollowsAndDoesOtherWork(t *testing.T) {
	testenv.Tool(t, "python3")
	s := Mounted(t)
	s.WantOutput(`python3 - "$P" <<'END'
import asyncio, os, sys
async def main():
    fd, got = os.open(sys.argv[1] + "/log.follow", os.O_RDONLY | os.O_NONBLOCK), asyncio.Queue()
    asyncio.get_running_loop().add_reader(fd, lambda: got.put_nowait(os.read(fd, 100)))
    for word in "ab":
        await asyncio.sleep(0)
        with open(sys.argv[1] + "/log", "a") as log:
            print(word, file=log)
        print((await got.get()).decode(), end="")
asyncio.run(main())
END`, "a\nb\n")
}

// awaitRead waits until a process is in a read of its standard input.
func awaitRead(t *testing.T, pid int) {
	t.Helper()
	Await(t, "a read", func() bool {
		return strings.HasPrefix(ReadFile(t, fmt.Sprintf("/proc/%d/syscall", pid)), fmt.Sprint(unix.SYS_READ, " 0x0 "))
	})
}

func TestEachReaderOfOneOpenFollowCanBeKilled(t *testing.T) {
	s := Mounted(t)
	shared := Open(t, s.Path("log.follow"), os.O_RDONLY)
	first, second := s.Command(`exec head -n 1 > first`), s.Command(`exec cat`)
	first.Stdin, second.Stdin = shared, shared
	Check(t, first.Start())
	awaitRead(t, first.Process.Pid)
	Check(t, second.Start())
	awaitRead(t, second.Process.Pid)
	s.Restart()
	Check(t, second.Process.Signal(syscall.SIGTERM))
	if err := second.Wait(); err == nil || !strings.Contains(err.Error(), "terminated") {
		t.Errorf("the second reader ended with %v", err)
	}
	AppendTo(t, s.Path("log"), "for the first\n")
	Check(t, first.Wait())
	WantFile(t, s.Dir+"/first", "for the first\n")
}

func TestWaitingFollowersTakeNoThreads(t *testing.T) {
	const followers = 200
	s := Mounted(t)
	for range followers {
		command := s.Command(`exec cat`)
		command.Stdin = Open(t, s.Path("log.follow"), os.O_RDONLY)
		Check(t, command.Start())
		defer func() { _, _ = command.Process.Kill(), command.Wait() }()
		awaitRead(t, command.Process.Pid)
	}
	threads, err := os.ReadDir(s.ProcPath("task"))
	Check(t, err)
	if len(threads) > followers/4 {
		t.Errorf("the worker has %d threads for %d followers", len(threads), followers)
	}
}
