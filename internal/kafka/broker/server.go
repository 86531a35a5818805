package broker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sync/semaphore"
	"golang.org/x/sys/unix"

	"topicfs/internal/backend"
	"topicfs/internal/kafka/broker/group"
	"topicfs/internal/sys/clock"
	"topicfs/internal/sys/fault"
	"topicfs/internal/sys/handover"
)

// nodeID is this broker's number.
const nodeID = 1

// Options says how to serve.
type Options struct {
	// Advertise is the HOST:PORT that clients are told. If it is empty, each is told the address that it reached.
	Advertise string
	// OpenToAll serves any address and user, and not only this process's user and root.
	OpenToAll bool
	// Owners decides who is served otherwise.
	Owners    Owners
	ClusterID string
	// Handover, unless it is nil, keeps the groups for the next worker.
	Handover handover.Store
	Clock    clock.Clock
	// Report is told of what was refused, since an error code cannot say why.
	Report func(path string, err error)
}

// Server is the broker. Its fields do not change after New.
type Server struct {
	Options
	backend.Local
	groups          *group.Coordinator
	offsets         *offsets
	memory          memory
	mostConnections int64
	// spareRuns bounds the segments that fetches keep open. A fetch's first segment is not counted, so
	// that every fetch can return something.
	spareRuns *semaphore.Weighted

	// topicsMu is held to make or remove partitions.
	topicsMu sync.Mutex
	// pendingMu is held from the check of a member until its offsets are pending in a transaction, and to ask whether
	// one is. Otherwise the partition's next reader could miss them, and repeat the transaction's work.
	pendingMu sync.Mutex

	ctx     context.Context
	stop    context.CancelFunc
	running sync.WaitGroup
}

// New returns a broker that has taken over any groups which an earlier worker left. Call it before the mount
// serves requests, or a program could lock a cursor that one of those groups is using.
func New(local backend.Local, opts Options) *Server {
	opts.Clock = cmp.Or[clock.Clock](opts.Clock, clock.System{})
	opts.Handover = cmp.Or[handover.Store](opts.Handover, handover.Nowhere{})
	local.Shared.Listening = true
	s := &Server{Options: opts, Local: local, memory: newMemory(), mostConnections: connectionLimit()}
	s.spareRuns = semaphore.NewWeighted(s.mostConnections)
	s.ctx, s.stop = context.WithCancel(context.Background())
	s.groups = s.newCoordinator()
	s.offsets = newOffsets(local.Store, opts.Handover)
	return s
}

// Serve starts taking connections, until Close.
func (s *Server) Serve(listener *net.TCPListener) {
	if listener.Addr().(*net.TCPAddr).IP.IsLoopback() {
		stopPacing(listener)
	}
	context.AfterFunc(s.ctx, func() { _ = listener.Close() })
	s.running.Go(func() {
		for s.ctx.Err() == nil {
			conn, err := listener.AcceptTCP()
			if err == nil {
				s.admit(conn)
			} else if s.ctx.Err() == nil {
				s.Report("", fmt.Errorf("cannot take a connection: %w", err))
				time.Sleep(100 * time.Millisecond) // The usual cause is a lack of descriptors, which may pass.
			}
		}
	})
}

// stopPacing gives a listener's connections the plainest congestion control, which any user may choose. Where
// the system's is BBR, its timers slow a fetch over loopback, and there is no network to spare. It would be
// too late once a connection is made, since the kernel goes on pacing one that began with BBR.
func stopPacing(listener *net.TCPListener) {
	if socket, err := listener.SyscallConn(); err == nil { // If this fails, the connections are only slower.
		_ = socket.Control(func(fd uintptr) { _ = unix.SetsockoptString(int(fd), unix.IPPROTO_TCP, unix.TCP_CONGESTION, "reno") })
	}
}

func (s *Server) admit(conn *net.TCPConn) {
	var refusal error
	if s.Shared.Connections.Load() >= s.mostConnections {
		refusal = fault.New(syscall.EMFILE, "there are %d already", s.mostConnections)
	} else if !s.OpenToAll {
		refusal = s.Owners.check(conn)
	}
	if refusal != nil {
		_ = conn.Close()
		if !errors.Is(refusal, errPeerGone) {
			s.Shared.RefusedConnections.Add(1)
			s.Report("", fault.New(fault.Errno(refusal), "a Kafka client's connection was refused: %w", refusal))
		}
		return
	}
	s.Shared.Connections.Add(1)
	s.running.Go(func() {
		defer s.Shared.Connections.Add(-1)
		defer conn.Close()
		if err := s.newConnection(conn).serve(); errors.Is(err, errBadRequest) {
			s.Shared.RefusedConnections.Add(1)
			s.Report("", fmt.Errorf("a Kafka client's connection was closed: %w", err))
		}
	})
}

// Close answers the requests that are under way, and ends every connection.
func (s *Server) Close() {
	s.stop()
	s.running.Wait()
	s.groups.Close()
}
