package access

import (
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
)

// User is a thread that makes a request, with the ids that it acts under.
type User struct{ UID, GID, Thread uint32 }

// isIn asks /proc whether the user is in a group, since a request carries no supplementary groups.
func (u User) isIn(gid uint32) bool {
	if u.GID == gid {
		return true
	}
	groups := strings.Fields(procStatus(u.Thread, "Groups"))
	return slices.Contains(groups, strconv.FormatUint(uint64(gid), 10))
}

// ProcessOf returns the process that a thread belongs to, or 0 if the daemon cannot see the thread.
func ProcessOf(thread uint32) uint32 {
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
