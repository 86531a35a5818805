// Package privilege lets a process give up the capabilities that it does not need.
package privilege

import (
	"errors"
	"os"
	"strconv"
	"unsafe"

	"golang.org/x/sys/unix"
	"kernel.org/pub/linux/libs/security/libcap/psx"
)

// Set is a set of the kernel's capabilities.
type Set uint32

// These are all that topicfs ever uses.
const (
	// Files is root's access to the files of every user.
	Files Set = 1<<unix.CAP_DAC_OVERRIDE | 1<<unix.CAP_DAC_READ_SEARCH | 1<<unix.CAP_FOWNER
	// Chown changes the owner of a file or a socket.
	Chown Set = 1 << unix.CAP_CHOWN
	// Inspect reads what /proc keeps private about other users' processes.
	Inspect Set = 1 << unix.CAP_SYS_PTRACE
	// Mount mounts and unmounts.
	Mount Set = 1 << unix.CAP_SYS_ADMIN
	// LowPorts listens on ports below 1024.
	LowPorts Set = 1 << unix.CAP_NET_BIND_SERVICE
)

// Has reports whether this process can use all of a set.
func Has(wanted Set) bool {
	var sets [2]unix.CapUserData
	err := unix.Capget(newHeader(), &sets[0])
	return err == nil && Set(sets[0].Effective)&wanted == wanted
}

// KeepOnly drops every other capability for good, in all threads. It also sets no-new-privileges, so no
// program that this process runs can regain one, and setuid programs such as fusermount3 stop working.
func KeepOnly(kept Set) error {
	// With cgo, psx finds the threads in /proc, and kills the process if they are not there.
	if self, _ := os.Readlink("/proc/self"); self != strconv.Itoa(os.Getpid()) {
		return errors.New("/proc does not show this process")
	}
	header := newHeader()
	var held [2]unix.CapUserData
	if err := unix.Capget(header, &held[0]); err != nil {
		return os.NewSyscallError("capget", err)
	}
	if _, _, errno := psx.Syscall6(unix.SYS_PRCTL, unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0, 0); errno != 0 {
		return os.NewSyscallError("prctl", errno)
	}
	left := [2]unix.CapUserData{{
		Effective:   held[0].Effective & uint32(kept),
		Permitted:   held[0].Permitted & uint32(kept),
		Inheritable: held[0].Inheritable & uint32(kept),
	}}
	if left == held {
		return nil
	}
	if _, _, errno := psx.Syscall3(unix.SYS_CAPSET, uintptr(unsafe.Pointer(header)), uintptr(unsafe.Pointer(&left)), 0); errno != 0 {
		return os.NewSyscallError("capset", errno)
	}
	return nil
}

func newHeader() *unix.CapUserHeader {
	return &unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}
}
