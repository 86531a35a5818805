package daemon

import (
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"net"
	"os"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"topicfs/internal/backend"
	"topicfs/internal/kafka/broker"
	"topicfs/internal/sys/fault"
)

// listen opens the socket that the keeper holds, so that clients wait in its queue between two workers.
// It notes the port, which may have been left to the kernel.
func (h *host) listen() (fd int, err error) {
	network := "tcp4" // or 0.0.0.0 would take in IPv6 too
	if strings.HasPrefix(h.Listen, "[") {
		network = "tcp"
	}
	listener, err := net.Listen(network, h.Listen)
	if err != nil {
		return 0, fault.New(syscall.EADDRINUSE, "cannot listen on %s: %v; choose another address with --listen", h.Listen, errors.Unwrap(err))
	}
	defer listener.Close()
	h.Listen = listener.Addr().String()
	raw, err := listener.(*net.TCPListener).SyscallConn()
	if err != nil {
		return 0, err
	}
	closed := raw.Control(func(own uintptr) { fd, err = unix.FcntlInt(own, unix.F_DUPFD_CLOEXEC, 0) })
	return fd, errors.Join(closed, err)
}

// newBroker returns what starts the listener, once the files are served, and what stops it.
func (w *worker) newBroker(owner backend.Backend) (start func() error, stop func()) {
	if w.Listen == "" {
		return func() error { return nil }, func() {}
	}
	// A mount of this listener keeps its replicas for as long as the id stays the same.
	id := sha256.Sum256(fmt.Append(nil, w.DataDir, w.dataInode()))
	server := broker.New(owner.(backend.Local), broker.Options{
		Advertise: w.Advertise, OpenToAll: w.OpenToAll, ClusterID: base64.RawURLEncoding.EncodeToString(id[:16]),
		Handover: w.link.Stash(), Report: w.journal.ReportClient,
	})
	return func() error {
		file := os.NewFile(uintptr(w.link.Listener()), w.Listen)
		defer file.Close()
		listener, err := net.FileListener(file)
		if err == nil {
			server.Serve(listener.(*net.TCPListener))
		}
		return err
	}, server.Close
}

func (w *worker) dataInode() uint64 {
	id, _ := identify(w.DataDir) // the store is open, so it is there
	return id.Inode
}
