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

// listen opens the socket for Kafka's clients. The keeper holds it, so that new clients wait in its
// queue between two workers. h.Listen gets the real port, in case the choice was left to the kernel.
func (h *host) listen() (fd int, err error) {
	// With the network "tcp", Go would take 0.0.0.0 to include IPv6.
	network := "tcp4"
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
	controlErr := raw.Control(func(own uintptr) { fd, err = unix.FcntlInt(own, unix.F_DUPFD_CLOEXEC, 0) })
	return fd, errors.Join(controlErr, err)
}

// newBroker returns the server for Kafka's clients. It must be made before the open files are
// restored, and be started only once they are served.
func (w *worker) newBroker(owner backend.Backend) *broker.Server {
	// Another mount that has this listener as its cluster keeps its replicas only while the cluster's
	// id stays the same. So the id comes from the data directory alone.
	data, _ := identify(w.DataDir) // This cannot fail, since the store is open.
	id := sha256.Sum256(fmt.Append(nil, w.DataDir, data.Inode))
	return broker.New(owner.(backend.Local), broker.Options{
		Advertise: w.Advertise,
		OpenToAll: w.OpenToAll,
		ClusterID: base64.RawURLEncoding.EncodeToString(id[:16]),
		Handover:  w.link.Stash(),
		Report:    w.journal.ReportClient,
	})
}

func (w *worker) startBroker() error {
	if w.broker == nil {
		return nil
	}
	file := os.NewFile(uintptr(w.link.Listener()), w.Listen)
	defer file.Close()
	listener, err := net.FileListener(file)
	if err != nil {
		return err
	}
	w.broker.Serve(listener.(*net.TCPListener))
	return nil
}

// stopBroker may be called more than once.
func (w *worker) stopBroker() {
	if w.broker != nil {
		w.broker.Close()
	}
}
