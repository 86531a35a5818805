package broker

import (
	"encoding/binary"
	"errors"
	"net"
	"os"
	"syscall"

	"golang.org/x/sys/unix"

	"topicfs/internal/sys/fault"
)

var errPeerGone = errors.New("the other end has closed it")

// checkOwner refuses a connection unless its other end is a socket of this user or of root.
func checkOwner(conn *net.TCPConn) error {
	uid, err := ownerOf(conn.RemoteAddr().(*net.TCPAddr), conn.LocalAddr().(*net.TCPAddr))
	if errors.Is(err, errPeerGone) {
		return err
	}
	if err != nil {
		return fault.New(syscall.EACCES, "the kernel does not tell whose it is: %v; --listen-open-to-all would serve anyone", err)
	}
	if uid != 0 && int(uid) != os.Geteuid() {
		return fault.New(syscall.EACCES, "it belongs to user %d; only the user who mounted and root are served, without --listen-open-to-all", uid)
	}
	return nil
}

// These are the structures of sock_diag(7).
type (
	socketID struct {
		Port, PeerPort       [2]byte // in network order
		Address, PeerAddress [16]byte
		Interface            uint32
		Cookie               [2]uint32
	}
	diagRequest struct {
		Header                     unix.NlMsghdr
		Family, Protocol, Extra, _ uint8
		States                     uint32
		ID                         socketID
	}
	diagAnswer struct {
		Header                                    unix.NlMsghdr
		Family, State, Timer, Retransmits         uint8
		ID                                        socketID
		Expires, ReadQueue, WriteQueue, UID, Node uint32
	}
)

// ownerOf asks the kernel which user owns the socket that has the address at, and is connected to peer.
func ownerOf(at, peer *net.TCPAddr) (uid uint32, err error) {
	const every = ^uint32(0)
	request := diagRequest{Family: unix.AF_INET6, Protocol: unix.IPPROTO_TCP, States: every, ID: socketID{Cookie: [2]uint32{every, every}}}
	request.Header = unix.NlMsghdr{Len: uint32(binary.Size(request)), Type: unix.SOCK_DIAG_BY_FAMILY, Flags: unix.NLM_F_REQUEST}
	address, peerAddress := at.IP, peer.IP
	if at.IP.To4() != nil {
		request.Family = unix.AF_INET
		address = at.IP.To4()
		peerAddress = peer.IP.To4()
	}
	copy(request.ID.Address[:], address)
	copy(request.ID.PeerAddress[:], peerAddress)
	binary.BigEndian.PutUint16(request.ID.Port[:], uint16(at.Port))
	binary.BigEndian.PutUint16(request.ID.PeerPort[:], uint16(peer.Port))

	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, unix.NETLINK_SOCK_DIAG)
	if err != nil {
		return 0, err
	}
	defer unix.Close(fd)
	packet, _ := binary.Append(nil, binary.NativeEndian, request) // It cannot fail for a struct of fixed size.
	if err := unix.Sendto(fd, packet, 0, &unix.SockaddrNetlink{Family: unix.AF_NETLINK}); err != nil {
		return 0, err
	}
	packet = make([]byte, 4096)
	if _, _, err := unix.Recvfrom(fd, packet, unix.MSG_DONTWAIT); err != nil { // The kernel has answered by the time the send returns.
		return 0, err
	}
	var answer diagAnswer
	_, _ = binary.Decode(packet, binary.NativeEndian, &answer)
	switch {
	case answer.Header.Type != unix.SOCK_DIAG_BY_FAMILY:
		return 0, syscall.Errno(-int32(binary.NativeEndian.Uint32(packet[unix.SizeofNlMsghdr:])))
	// The kernel shows a closed socket as root's, with no inode. If the socket is gone altogether, the kernel
	// may describe a listener on the same port instead. Neither must pass for the client.
	case answer.Node == 0 || answer.ID.PeerPort != request.ID.PeerPort:
		return 0, errPeerGone
	}
	return answer.UID, nil
}
