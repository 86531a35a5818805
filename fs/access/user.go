package access

import (
	"bytes"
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

// Process tells a process from the others that have had its id.
type Process struct {
	ID      uint32 `cbor:"id,omitempty"`
	Started uint64 `cbor:"started,omitempty"`
}

// Identify returns the process that a thread belongs to, or the zero value if the daemon cannot see the thread.
func Identify(thread uint32) Process {
	const startedAfterName = 19 // The start time is field 22 of stat, and the name, which may hold any text, is field 2.
	id := ProcessOf(thread)
	stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", id))
	fields := strings.Fields(string(stat[bytes.LastIndexByte(stat, ')')+1:]))
	if len(fields) <= startedAfterName {
		return Process{}
	}
	started, _ := strconv.ParseUint(fields[startedAfterName], 10, 64)
	return Process{id, started}
}

// procStatus returns a field of a thread's status in /proc, or "".
func procStatus(thread uint32, field string) string {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", thread))
	_, rest, _ := strings.Cut(string(status), "\n"+field+":")
	value, _, _ := strings.Cut(rest, "\n")
	return strings.TrimSpace(value)
}
