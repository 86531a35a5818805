package broker

import (
	"encoding/binary"
	"net"
	"syscall"

	"golang.org/x/sys/unix"
)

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

// isRemnant reports whether the kernel has only a small record in place of the socket, as it has before a
// connection is made and in time-wait. Such a record always shows user 0.
func (a diagAnswer) isRemnant() bool {
	const timeWaitTimer = 3
	return a.Timer == timeWaitTimer || a.State == unix.BPF_TCP_SYN_RECV
}

// isClosed reports whether no process has the socket open.
func (a diagAnswer) isClosed() bool { return a.Node == 0 }

// findSocket asks the kernel about the socket that has the address from, and is connected to the address to.
// It fails with ENOENT if there is none, and also if the kernel lacks the module tcp_diag.
func findSocket(from, to net.Addr) (answer diagAnswer, err error) {
	at, peer := from.(*net.TCPAddr), to.(*net.TCPAddr)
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
		return answer, err
	}
	defer unix.Close(fd)
	packet, _ := binary.Append(nil, binary.NativeEndian, request) // It cannot fail for a struct of fixed size.
	if err := unix.Sendto(fd, packet, 0, &unix.SockaddrNetlink{Family: unix.AF_NETLINK}); err != nil {
		return answer, err
	}
	packet = make([]byte, 4096)
	if _, _, err := unix.Recvfrom(fd, packet, unix.MSG_DONTWAIT); err != nil { // The kernel has answered by the time the send returns.
		return answer, err
	}
	_, _ = binary.Decode(packet, binary.NativeEndian, &answer)
	if answer.Header.Type != unix.SOCK_DIAG_BY_FAMILY {
		return answer, syscall.Errno(-int32(binary.NativeEndian.Uint32(packet[unix.SizeofNlMsghdr:])))
	}
	// If the socket is gone, the kernel may describe a listener on the same port, or a new socket that is still connecting.
	if answer.ID.PeerPort != request.ID.PeerPort || answer.State == unix.BPF_TCP_SYN_SENT {
		return answer, syscall.ENOENT
	}
	return answer, nil
}
