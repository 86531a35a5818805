package tree

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// Caller is who asks for an operation.
type Caller struct {
	UID, GID uint32
	// Thread is 0 if the caller cannot be seen from the daemon's PID namespace.
	Thread uint32
	// Request tells this operation from all others on the mount, and is not 0. If a process dies
	// before it has answered, the next is given the operation again with the same Request.
	Request uint64
	// Fatal means that this write or last close keeps killing the process, and must be refused.
	Fatal bool
}

// processOf returns the process that a thread belongs to, or 0 if that cannot be
// seen from here. Requests name only the thread.
func processOf(thread uint32) uint32 {
	id, _ := strconv.ParseUint(procStatus(thread, "Tgid"), 10, 32)
	return uint32(id)
}

// procStatus returns a field of a thread's status in /proc, or "".
func procStatus(thread uint32, field string) string {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", thread))
	_, rest, _ := strings.Cut(string(status), "\n"+field+":")
	value, _, _ := strings.Cut(rest, "\n")
	return strings.TrimSpace(value)
}

// systemCall returns the number of the call that a thread waits in, or -1 if that is not known, and its third argument.
func systemCall(thread uint32) (number int, third uint64) {
	for range 1000 { // it may have yet to fall asleep after sending its request
		call, _ := os.ReadFile(fmt.Sprintf("/proc/%d/syscall", thread))
		if _, err := fmt.Sscanf(string(call), "%d %v %v %v", &number, &third, &third, &third); err == nil {
			return number, third
		} else if !strings.HasPrefix(string(call), "running") {
			break
		}
		time.Sleep(10 * time.Microsecond)
	}
	return -1, 0
}

func isOpening(thread uint32) bool {
	number, _ := systemCall(thread)
	return number == unix.SYS_OPENAT
}

// buffersOf returns how many buffers a thread is known to be writing from.
func buffersOf(thread uint32) uint64 {
	switch number, count := systemCall(thread); number {
	case unix.SYS_WRITEV, unix.SYS_PWRITEV, unix.SYS_PWRITEV2:
		return count
	}
	return 1
}

// interruptGrace is how long work goes on after a signal. Programs do not expect
// EINTR from a regular file, so only work that is truly long gives it.
const interruptGrace = 200 * time.Millisecond

// withGrace runs work. If a signal to the caller cancels that, it runs work again, and
// allows it interruptGrace. So work must be safe to run twice.
func withGrace(ctx context.Context, work func(context.Context) error) error {
	err := work(ctx)
	if !errors.Is(err, context.Canceled) {
		return err
	}
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	defer time.AfterFunc(interruptGrace, cancel).Stop()
	return work(ctx)
}
