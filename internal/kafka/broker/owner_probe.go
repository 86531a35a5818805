package broker

import (
	"errors"
	"fmt"
	"net"
	"os"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"topicfs/internal/sys/fault"
)

// ProbeOwners finds out what the kernel tells of the sockets at a loopback address. It fails if the owner check
// would admit other users, or nobody. The result is safe to use even then.
func ProbeOwners(ip net.IP) (Owners, error) {
	if err := checkUsersAreDistinct(); err != nil {
		return Owners{ambiguity: err}, err
	}
	// The connection only waits in this listener's queue, and ends with it.
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: ip})
	if err != nil {
		return Owners{}, fmt.Errorf("cannot try out the check on who connects: %w", err)
	}
	defer listener.Close()
	conn, err := net.DialTCP("tcp", nil, listener.Addr().(*net.TCPAddr))
	if err != nil {
		return Owners{}, fmt.Errorf("cannot try out the check on who connects: %w", err)
	}
	defer conn.Close()
	own, err := findSocket(conn.LocalAddr(), conn.RemoteAddr())
	if err == nil && int(own.UID) != os.Geteuid() {
		err = fmt.Errorf("it names user %d for one of topicfs's own", own.UID)
	}
	if err != nil {
		return Owners{}, fault.New(syscall.ENOSYS, "the kernel does not tell which user a connection belongs to (%v), so no client could be served; "+
			"run `modprobe tcp_diag` as root and allow netlink sockets, or let anyone in with --listen-open-to-all", err)
	}
	return Owners{trustsClosed: keepsOwnerAfterClose(conn)}, nil
}

// keepsOwnerAfterClose closes conn, and reports whether the kernel still shows its owner, and not the host's root.
func keepsOwnerAfterClose(conn *net.TCPConn) bool {
	// The host's root owns /proc, under whatever id a user namespace shows for it.
	var proc unix.Stat_t
	if err := unix.Stat("/proc", &proc); err != nil {
		return false
	}
	owner := os.Geteuid()
	if owner == int(proc.Uid) {
		owner++ // Root's own socket would look the same on every kernel, so it is given away.
	}
	chownErr := withDescriptor(conn, func(fd int) error { return unix.Fchown(fd, owner, -1) })
	if err := errors.Join(chownErr, closeAndLinger(conn)); err != nil {
		return false
	}
	closed, err := findSocket(conn.LocalAddr(), conn.RemoteAddr())
	return err == nil && closed.isClosed() && !closed.isRemnant() && int(closed.UID) == owner
}

// closeAndLinger closes conn, and has the kernel keep the whole socket until the other end closes too. The kernel
// does that for a socket which is to wait for longer than time-wait's 60 seconds.
func closeAndLinger(conn *net.TCPConn) error {
	const seconds = 120
	err := withDescriptor(conn, func(fd int) error { return unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_LINGER2, seconds) })
	return errors.Join(err, conn.Close())
}

// checkUsersAreDistinct fails if other users would pass for one who is served. The kernel shows every user that a
// user namespace does not map under one id, the overflow id.
func checkUsersAreDistinct() error {
	overflow := uint32(65534) // This default stands if the file cannot be read.
	text, _ := os.ReadFile("/proc/sys/kernel/overflowuid")
	_, _ = fmt.Sscan(string(text), &overflow)
	if !isServed(overflow) || mapsEveryUser() {
		return nil
	}
	return fault.New(syscall.EPERM, "this user namespace shows every user from outside it as user %d, so they would all pass for the user who runs topicfs; "+
		"run it as another user, or let anyone in with --listen-open-to-all", overflow)
}

func mapsEveryUser() bool {
	ranges, err := os.ReadFile("/proc/self/uid_map")
	if errors.Is(err, os.ErrNotExist) {
		_, err = os.Stat("/proc/self")
		return err == nil // The kernel has no user namespaces.
	}
	const everyUser = 1<<32 - 1
	var mapped uint64
	for line := range strings.Lines(string(ranges)) {
		var inside, outside, count uint64
		_, _ = fmt.Sscan(line, &inside, &outside, &count)
		mapped += count
	}
	return mapped == everyUser
}
