package broker

import (
	"fmt"
	"net"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sys/unix"

	"topicfs/engine/partition"
	"topicfs/internal/data/record"
	"topicfs/internal/testenv"
)

// doorstep is a server whose clients wait in the listener's queue until serveQueue, as they do during a reload.
type doorstep struct {
	*testing.T
	server   *Server
	log      *partition.Partition
	listener *net.TCPListener
}

func newDoorstep(t *testing.T) doorstep {
	server, log := newServer(t)
	var err error
	server.Owners, err = ProbeOwners(anyPort.IP)
	check(t, err)
	listener, err := net.ListenTCP("tcp", anyPort)
	check(t, err)
	return doorstep{t, server, log, listener}
}

// anyPort is bound before connecting, so that no other connection on the machine shares the port.
var anyPort = &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)}

func (d doorstep) dial(from net.Addr) *net.TCPConn {
	conn, err := (&net.Dialer{LocalAddr: from}).Dial("tcp", d.listener.Addr().String())
	check(d, err)
	d.Cleanup(func() { _ = conn.Close() })
	return conn.(*net.TCPConn)
}

// produce connects, and sends one record with acks=0.
func (d doorstep) produce() *net.TCPConn {
	var b record.Builder
	b.Reset(record.Limits{Target: 1000, Max: 1000})
	check(d, b.AddLines([]byte("once\n"), 1))
	batch, _ := b.Finish()
	request := &kmsg.ProduceRequest{Version: 7, Topics: []kmsg.ProduceRequestTopic{{Topic: "t", Partitions: []kmsg.ProduceRequestTopicPartition{{Records: batch}}}}}
	conn := d.dial(anyPort)
	_, err := conn.Write(kmsg.NewRequestFormatter().AppendRequest(nil, request, 1))
	check(d, err)
	return conn
}

func (d doorstep) reset(conn *net.TCPConn) {
	check(d, conn.SetLinger(0))
	check(d, conn.Close())
}

// serveQueue serves that many connections to their ends, and checks how many records they stored and what was reported.
func (d doorstep) serveQueue(connections int, wantStored int64, wantReports ...string) {
	d.Helper()
	defer d.listener.Close()
	var reports []string
	d.server.Report = func(_ string, err error) { reports = append(reports, err.Error()) }
	before := d.log.End()
	for range connections {
		conn, err := d.listener.AcceptTCP()
		check(d, err)
		d.server.admit(conn)
		d.server.running.Wait()
	}
	if stored := d.log.End() - before; stored != wantStored || len(reports) != len(wantReports) {
		d.Fatalf("%d records were stored, with the reports %q; want %d and %q", stored, reports, wantStored, wantReports)
	}
	for i, want := range wantReports {
		if !strings.Contains(reports[i], want) {
			d.Errorf("the report is %q, want %q", reports[i], want)
		}
	}
}

func needKernelThatKeepsOwners(t *testing.T) {
	var name unix.Utsname
	check(t, unix.Uname(&name))
	var major, minor int
	_, err := fmt.Sscanf(unix.ByteSliceToString(name.Release[:]), "%d.%d", &major, &minor)
	check(t, err)
	if major*100+minor < 617 {
		t.Skip("this kernel forgets the owner of a closed socket")
	}
}

// These clients linger, so the outcome does not depend on how soon the server looks.
func TestProducersThatCloseAtOnceAreServed(t *testing.T) {
	needKernelThatKeepsOwners(t)
	d := newDoorstep(t)
	for range 50 {
		check(t, closeAndLinger(d.produce()))
	}
	d.serveQueue(50, 50)
}

func TestAnotherUsersClosedSocketIsRefused(t *testing.T) {
	needKernelThatKeepsOwners(t)
	if os.Geteuid() != 0 {
		testenv.Missing(t, "this test needs root")
	}
	d := newDoorstep(t)
	conn := d.produce()
	check(t, withDescriptor(conn, func(fd int) error { return unix.Fchown(fd, 1003, -1) }))
	check(t, closeAndLinger(conn))
	d.serveQueue(1, 0, "it belongs to user 1003")
}

func TestDroppedRequestsAreReported(t *testing.T) {
	const dropped = "what it sent was dropped"
	t.Run("on a kernel that shows closed sockets as root's", func(t *testing.T) {
		d := newDoorstep(t)
		d.server.Owners.trustsClosed = false
		check(t, closeAndLinger(d.produce()))
		d.serveQueue(1, 0, dropped)
	})
	t.Run("in time-wait, which shows as root's", func(t *testing.T) {
		d := newDoorstep(t)
		conn := d.produce()
		check(t, conn.Close())
		for peer := (diagAnswer{}); !peer.isRemnant(); time.Sleep(time.Millisecond) {
			var err error
			peer, err = findSocket(conn.LocalAddr(), conn.RemoteAddr())
			check(t, err)
		}
		d.serveQueue(1, 0, dropped)
	})
	t.Run("after a reset", func(t *testing.T) {
		d := newDoorstep(t)
		d.reset(d.produce())
		d.serveQueue(1, 0, dropped)
	})
	t.Run("after a reset, when a later client has its port", func(t *testing.T) {
		d := newDoorstep(t)
		conn := d.produce()
		d.reset(conn)
		d.dial(conn.LocalAddr())
		d.serveQueue(1, 0, dropped)
	})
}

func TestHealthChecksAreNotReported(t *testing.T) {
	d := newDoorstep(t)
	d.server.Owners.trustsClosed = false
	check(t, d.dial(anyPort).Close())
	d.reset(d.dial(anyPort))
	d.serveQueue(2, 0)
}
