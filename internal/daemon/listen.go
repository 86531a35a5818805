package daemon

import (
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"topicfs/internal/backend"
	"topicfs/internal/kafka/broker"
	"topicfs/internal/monitor"
	"topicfs/internal/sys/fault"
)

// listen opens the socket for Kafka's clients, unless the check on who connects cannot work here.
// c.Listen gets the real port, in case the choice was left to the kernel.
func (c *Config) listen() (*net.TCPListener, error) {
	// With the network "tcp", Go would take 0.0.0.0 to include IPv6.
	network := "tcp4"
	if strings.HasPrefix(c.Listen, "[") {
		network = "tcp"
	}
	listener, err := net.Listen(network, c.Listen)
	if err != nil {
		return nil, fault.New(syscall.EADDRINUSE, "cannot listen on %s: %v; choose another address with --listen", c.Listen, errors.Unwrap(err))
	}
	c.Listen = listener.Addr().String()
	if _, err := c.probeOwners(); err != nil {
		return nil, errors.Join(err, listener.Close())
	}
	return listener.(*net.TCPListener), nil
}

func (c *Config) probeOwners() (broker.Owners, error) {
	if c.OpenToAll {
		return broker.Owners{}, nil
	}
	address, err := netip.ParseAddrPort(c.Listen)
	if err != nil {
		return broker.Owners{}, err
	}
	return broker.ProbeOwners(address.Addr().AsSlice())
}

// listenForWorkers returns a socket for the keeper to hold, so that new clients wait in its queue between two workers.
func (c *Config) listenForWorkers() (fd int, err error) {
	listener, err := c.listen()
	if err != nil {
		return 0, err
	}
	defer listener.Close()
	raw, err := listener.SyscallConn()
	if err != nil {
		return 0, err
	}
	controlErr := raw.Control(func(own uintptr) { fd, err = unix.FcntlInt(own, unix.F_DUPFD_CLOEXEC, 0) })
	return fd, errors.Join(controlErr, err)
}

// brokerOptions must be called once the store is open.
func (c *Config) brokerOptions(journal *monitor.Journal) broker.Options {
	// Another mount that has this listener as its cluster keeps its replicas only while the cluster's
	// id stays the same. So the id comes from the data directory alone.
	data, _ := identify(c.DataDir) // This cannot fail, since the store is open.
	id := sha256.Sum256(fmt.Append(nil, c.DataDir, data.Inode))
	// A probe that fails only now must not end a mount whose files are in use.
	owners, err := c.probeOwners()
	if err != nil {
		journal.Report("", err)
	}
	return broker.Options{
		Advertise: c.Advertise,
		OpenToAll: c.OpenToAll,
		Owners:    owners,
		ClusterID: base64.RawURLEncoding.EncodeToString(id[:16]),
		Report:    journal.ReportClient,
	}
}

// newBroker returns the server for Kafka's clients. It must be made before the open files are
// restored, and be started only once they are served.
func (w *worker) newBroker(owner backend.Backend) *broker.Server {
	options := w.brokerOptions(w.journal)
	options.Handover = w.link.Stash()
	return broker.New(owner.(backend.Local), options)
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
