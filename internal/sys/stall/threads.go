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
	threads, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/stat", pid))
	for _, path := range threads {
		stat, _ := os.ReadFile(path) // A thread may have ended since it was listed.
		afterName := stat[bytes.LastIndexByte(stat, ')')+1:]
		switch {
		case bytes.HasPrefix(afterName, []byte(" D")):
			return OnDisk
		case bytes.HasPrefix(afterName, []byte(" T")):
			cause = Stopped
		}
	}
	return cause
}
