package tree

import (
	"fmt"
	"os"
	"strconv"
	"strings"
)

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
