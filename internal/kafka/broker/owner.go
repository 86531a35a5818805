package broker

import (
	"errors"
	"net"
	"os"
	"syscall"

	"golang.org/x/sys/unix"

	"topicfs/internal/sys/fault"
)

// errPeerGone is for a connection that ended before it sent anything, as a health check does. Nothing is lost by closing it.
var errPeerGone = errors.New("the other end has closed it")

// Owners decides who gets in, by the user that owns the other end of a connection. ProbeOwners makes one. The zero
// value admits no socket that its client has already closed.
type Owners struct {
	// trustsClosed means that the kernel goes on showing a socket's owner after its process has closed it. Linux
	// does so from 6.17 on, until the close is acknowledged about 40 ms later. Older kernels show root instead.
	trustsClosed bool
	// ambiguity, unless it is nil, says why other users could pass for those who are served.
	ambiguity error
}

// check refuses a connection unless its other end is a socket of this user or of root.
func (o Owners) check(conn *net.TCPConn) error {
	if o.ambiguity != nil {
		return o.ambiguity
	}
	peer, err := findSocket(conn.RemoteAddr(), conn.LocalAddr())
	switch {
	case errors.Is(err, syscall.ENOENT):
		return explainUnknownOwner(conn)
	case err != nil:
		return fault.New(syscall.EACCES, "the kernel does not tell whose it is: %v", err)
	case peer.isRemnant(), peer.isClosed() && !o.trustsClosed:
		return explainUnknownOwner(conn)
	case isReset(conn): // Its addresses were free again, so the socket that was found may be someone else's.
		return explainUnknownOwner(conn)
	case !isServed(peer.UID):
		return fault.New(syscall.EACCES, "it belongs to user %d; only the user who runs topicfs and root are served, without --listen-open-to-all", peer.UID)
	}
	return nil
}

func isServed(uid uint32) bool { return uid == 0 || int(uid) == os.Geteuid() }

func isReset(conn *net.TCPConn) bool {
	return withDescriptor(conn, func(fd int) error {
		_, err := unix.Getpeername(fd)
		return err
	}) != nil
}

// explainUnknownOwner returns the refusal for a connection whose other end is closed, or is not to be found.
func explainUnknownOwner(conn *net.TCPConn) error {
	var waiting int
	err := withDescriptor(conn, func(fd int) (err error) {
		waiting, _, err = unix.Recvfrom(fd, make([]byte, 1), unix.MSG_PEEK|unix.MSG_DONTWAIT)
		return err
	})
	switch {
	case errors.Is(err, syscall.EAGAIN):
		return fault.New(syscall.EACCES, "the kernel does not tell whose it is, so it may come from another host or container; --listen-open-to-all would serve anyone")
	case waiting > 0:
		return fault.New(syscall.EACCES, "what it sent was dropped, since it had closed before the kernel could tell whose it was, or it comes from another "+
			"host or container; a producer that closes at once needs acks=1, or --listen-open-to-all")
	}
	return errPeerGone
}

func withDescriptor(conn *net.TCPConn, use func(fd int) error) error {
	raw, err := conn.SyscallConn()
	if err != nil {
		return err
	}
	controlErr := raw.Control(func(fd uintptr) { err = use(int(fd)) })
	return errors.Join(controlErr, err)
}
