package daemon

import (
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
)

// user is a process that keeps a mount busy.
type user struct {
	pid     int
	name    string
	path    string // is one of the files or directories that it holds
	follows bool   // means that it reads a .follow stream, and should exit when that ends
}

// usersOf finds the processes, of those this one may inspect, that use the
// mount. It reads only /proc, so a slow daemon cannot hold it up.
func usersOf(mountpoint string) []user {
	namespace := procLink(os.Getpid(), "ns/mnt")
	var users []user
	for _, pid := range processes() {
		if procLink(pid, "ns/mnt") != namespace || isNudger(pid) {
			continue
		}
		held := slices.Concat(openFiles(pid), mappedFiles(pid), []string{procLink(pid, "cwd")})
		held = slices.DeleteFunc(held, func(path string) bool { return !within(mountpoint, path) })
		if len(held) == 0 {
			continue
		}
		users = append(users, user{
			pid:     pid,
			name:    strings.TrimSpace(procFile(pid, "comm")),
			path:    held[0],
			follows: slices.ContainsFunc(held, func(path string) bool { return isStream(mountpoint, path) }),
		})
	}
	return users
}

// isNudger recognizes the daemon's helper for inotify events, which holds the mount only for moments.
func isNudger(pid int) bool {
	return strings.Contains(procFile(pid, "cmdline"), "\x00--"+nudgerRole+"\x00")
}

func processes() (pids []int) {
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		if pid, err := strconv.Atoi(entry.Name()); err == nil {
			pids = append(pids, pid)
		}
	}
	return pids
}

// isStream reports whether path is a .follow file. It checks the depth too,
// since a topic's name may end in ".follow".
func isStream(mountpoint, path string) bool {
	return strings.HasSuffix(path, ".follow") && strings.Count(strings.TrimPrefix(path, mountpoint), "/") >= 2
}

func openFiles(pid int) []string {
	entries, _ := os.ReadDir(fmt.Sprintf("/proc/%d/fd", pid))
	var paths []string
	for _, entry := range entries {
		paths = append(paths, procLink(pid, "fd/"+entry.Name()))
	}
	return paths
}

func mappedFiles(pid int) []string {
	var paths []string
	for line := range strings.Lines(procFile(pid, "maps")) {
		if _, path, ok := strings.Cut(strings.TrimSuffix(line, "\n"), " /"); ok {
			paths = append(paths, withoutDeletedMark("/"+path))
		}
	}
	return paths
}

// procLink and procFile give "" for a process that has gone, or that this one may not inspect.
func procLink(pid int, name string) string {
	target, _ := os.Readlink(fmt.Sprintf("/proc/%d/%s", pid, name))
	return withoutDeletedMark(target)
}

func procFile(pid int, name string) string {
	text, _ := os.ReadFile(fmt.Sprintf("/proc/%d/%s", pid, name))
	return string(text)
}

// withoutDeletedMark removes the mark that /proc adds to an open file's path once that
// name stands for a newer node, as log does after retention.
func withoutDeletedMark(path string) string {
	return strings.TrimSuffix(path, " (deleted)")
}
