package daemon

import (
	"context"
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
	"topicfs/internal/daemon/keeper"
	"topicfs/internal/kafka/broker"
	"topicfs/internal/monitor"
	"topicfs/internal/sys/fault"
)

func (c *Config) checkListen() error {
	if c.Listen == "" {
		return nil
	}
	address, err := netip.ParseAddrPort(c.Listen)
	switch {
	case err != nil:
		return err
	case c.Cluster != nil:
		return errors.New("--listen serves a directory's own records, so it cannot go with --brokers")
	case !address.Addr().IsLoopback() && !c.OpenToAll:
		return fmt.Errorf("--listen %s is not on loopback, and there is neither TLS nor a login; use an SSH tunnel, or add --listen-open-to-all", c.Listen)
	}
	return nil
}

// listen opens the socket for Kafka's clients, unless the check on who connects cannot work here.
// c.Listen gets the real port, in case the choice was left to the kernel.
func (c *Config) listen(options net.ListenConfig) (*net.TCPListener, error) {
	// With the network "tcp", Go would take 0.0.0.0 to include IPv6.
	network := "tcp4"
	if strings.HasPrefix(c.Listen, "[") {
		network = "tcp"
	}
	listener, err := options.Listen(context.Background(), network, c.Listen)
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
func (c *Config) listenForWorkers(options net.ListenConfig) (fd int, err error) {
	listener, err := c.listen(options)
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

// listenInPlaceOf returns the socket for c.Listen, given the one that the keeper holds for oldListen. That stays
// open, since the reload may yet fail, and is itself the result if it will do.
func (c *Config) listenInPlaceOf(oldListen string, old int) (fd int, err error) {
	if c.Listen == "" {
		return keeper.NoListener, nil
	}
	if oldListen == "" {
		return c.listenForWorkers(net.ListenConfig{})
	}
	had, _ := netip.ParseAddrPort(oldListen) // Both have passed checkListen.
	wanted, _ := netip.ParseAddrPort(c.Listen)
	// Port 0 asks for any port, and the clients know the old one.
	if wanted.Addr() == had.Addr() && (wanted.Port() == had.Port() || wanted.Port() == 0) {
		c.Listen = oldListen
		_, err := c.probeOwners()
		return old, err
	}
	if wanted.Port() != had.Port() {
		return c.listenForWorkers(net.ListenConfig{})
	}
	// The addresses may overlap, as 127.0.0.1 and 0.0.0.0 do. The kernel allows that only while both sockets agree to it.
	sharePort(old, 1)
	defer sharePort(old, 0)
	fd, err = c.listenForWorkers(net.ListenConfig{Control: func(_, _ string, raw syscall.RawConn) error {
		return raw.Control(func(own uintptr) { sharePort(int(own), 1) })
	}})
	if err == nil {
		sharePort(fd, 0)
	}
	return fd, err
}

func sharePort(fd, isShared int) {
	_ = unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_REUSEPORT, isShared) // A failure shows as an address that is in use.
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
