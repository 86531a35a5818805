package node

import (
	"fmt"
	"os"
	"strings"
	"time"

	"topicfs/fs/access"
	"topicfs/fs/tree"

	"golang.org/x/sys/unix"
)

// systemCall returns the number of the call that a thread is waiting in, or -1 if that is not known, and the call's third argument.
func systemCall(thread uint32) (number int, third uint64) {
	for range 1000 { // A thread that has just sent a request may have yet to fall asleep.
		call, _ := os.ReadFile(fmt.Sprintf("/proc/%d/syscall", thread))
		var first, second uint64
		if _, err := fmt.Sscanf(string(call), "%d %v %v %v", &number, &first, &second, &third); err == nil {
			return number, third
		}
		if !strings.HasPrefix(string(call), "running") {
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

// hasFinishedWriting reports whether a close shows that a file's unfinished line will get no more bytes. That is so only if
// the line's writer also opened the file. Any other writer may be one of several commands under a shell's redirection.
func hasFinishedWriting(file *tree.OpenFile, c tree.Close) bool {
	return c.ByLastWriter && access.ProcessOf(file.Thread()) == access.ProcessOf(c.Thread)
}
