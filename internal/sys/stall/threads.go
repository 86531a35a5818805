package stall

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
)

// Cause says what the kernel knows about why a process does not run. It reads well after "it".
type Cause string

// These are the causes.
const (
	Unknown Cause = ""
	Stopped Cause = "is stopped"
	OnDisk  Cause = "waits for a disk"
)

// Of looks at each of a process's threads. One that waits for a disk can hold up all the others, as
// when a garbage collection starts during its page fault.
func Of(pid int) Cause {
	cause := Unknown
	threads, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*", pid))
	for _, thread := range threads {
		switch StateOf(thread) {
		case "D":
			return OnDisk
		case "T":
			cause = Stopped
		}
	}
	return cause
}

// StateOf takes a thread's directory in /proc. It returns the letter that ps shows, or "" if the thread has ended.
func StateOf(thread string) string {
	stat, _ := os.ReadFile(thread + "/stat")
	afterName := stat[bytes.LastIndexByte(stat, ')')+1:]
	state, _, _ := bytes.Cut(bytes.TrimSpace(afterName), []byte(" "))
	return string(state)
}
