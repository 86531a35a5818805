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

func (u User) isIn(gid uint32) bool { return u.GID == gid || u.Identity().isIn(gid) }

// Identity is a user with all its groups. It stays good after the user's thread has ended.
type Identity struct {
	UID uint32 `cbor:"uid,omitempty"`
	GID uint32 `cbor:"gid,omitempty"`
	// Groups has the supplementary groups' numbers, with spaces between them.
	Groups string `cbor:"groups,omitempty"`
}

// Identity asks /proc for the user's groups, since a request carries no supplementary ones.
func (u User) Identity() Identity { return Identity{u.UID, u.GID, procStatus(u.Thread, "Groups")} }

func (who Identity) isIn(gid uint32) bool {
	return who.GID == gid || slices.Contains(strings.Fields(who.Groups), strconv.FormatUint(uint64(gid), 10))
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
