package keeper

import (
	"os"
	"time"

	"golang.org/x/sys/unix"
)

func readable(fd int) unix.PollFd { return unix.PollFd{Fd: int32(fd), Events: unix.POLLIN} }

// sleepUntilReadable is poll(2), but it sleeps in Go's own poller. Each time that a goroutine blocks in
// a system call, Go's monitor thread wakes some sixty times, which an idle daemon would pay at every ping.
// It may return early.
func sleepUntilReadable(watched []unix.PollFd, deadline time.Time) {
	isReady := func(uintptr) bool {
		ready, _ := unix.Poll(watched, 0)
		return ready > 0
	}
	set, err := newEpoll(watched)
	if err != nil { // The system is short of descriptors or memory, so look again soon.
		time.Sleep(10 * time.Millisecond)
		isReady(0)
		return
	}
	_ = unix.SetNonblock(set, true) // This has NewFile give it to the poller.
	file := os.NewFile(uintptr(set), "epoll")
	defer file.Close()
	_ = file.SetReadDeadline(deadline)
	raw, _ := file.SyscallConn() // This fails only for a nil file.
	if raw.Read(isReady) != nil {
		isReady(0) // Read does not look if the deadline has passed.
	}
}

// newEpoll leaves out any negative descriptor, as poll(2) does.
func newEpoll(watched []unix.PollFd) (int, error) {
	set, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return none, err
	}
	for _, w := range watched {
		if w.Fd < 0 {
			continue
		}
		if err := unix.EpollCtl(set, unix.EPOLL_CTL_ADD, int(w.Fd), &unix.EpollEvent{Events: unix.EPOLLIN}); err != nil {
			closeAll(set)
			return none, err
		}
	}
	return set, nil
}
