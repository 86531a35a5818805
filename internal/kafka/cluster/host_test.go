package cluster

import (
	"context"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"topicfs/cleaner"
	"topicfs/engine"
	"topicfs/internal/backend"
	"topicfs/internal/sys/vfs/crashfs"
)

// host is one mount's connection to a cluster, for a stage that reads in and writes out with the cursor "stage".
type host struct {
	bench
	*network
	c       *Cluster
	in, out *remotePartition
	stop    func()
}

// newStage returns the first host of a new cluster. Its input has three records, and the cursor is at 0.
func newStage(t *testing.T, options ...kfake.Opt) host {
	t.Parallel()
	kafka, err := kfake.NewCluster(append([]kfake.Opt{kfake.NumBrokers(3), kfake.SeedTopics(1, "in", "out")}, options...)...)
	check(t, err)
	t.Cleanup(kafka.Close)
	h := newHost(t, kafka, Options{})
	h.write(h.in.plainAppender(), "a\nb\nc\n")
	check(t, h.in.SetCursor("stage", 0))
	return h
}

func (h host) another() host { return newHost(h.T, h.kafka, Options{}) }

func newHost(t *testing.T, kafka *kfake.Cluster, opts Options) host {
	store, err := engine.Open("/data", engine.Options{FS: crashfs.New(time.Now), Replica: true})
	check(t, err)
	t.Cleanup(func() { check(t, store.Close()) })
	cleaning := cleaner.Start(store, cleaner.Options{Interval: time.Hour})
	t.Cleanup(cleaning.Close)
	n := &network{sent: map[kmsg.Key]int{}}
	opts.Report = func(string, error) {}
	opts.Client = []kgo.Opt{kgo.SeedBrokers(kafka.ListenAddrs()...), kgo.Dialer(n.dial)}
	c, err := Open(store, cleaning, opts)
	check(t, err)
	stop := sync.OnceFunc(c.Close)
	t.Cleanup(stop)
	return host{bench{t, kafka, store}, n, c, c.findTopic("in").find(0), c.findTopic("out").find(0), stop}
}

type lineSink interface {
	AppendLines([]byte) (size, records int, err error)
}

func (h host) write(sink lineSink, lines string) {
	h.Helper()
	_, _, err := sink.AppendLines([]byte(lines))
	check(h.T, err)
}

// begin returns an open transaction that has appended the lines to out.
func (h host) begin(lines string) backend.Transaction {
	h.Helper()
	t, err := h.in.Begin(h.Context(), "stage")
	check(h.T, err)
	h.write(t.Sink(h.out), lines)
	return t
}

func (h host) commit(lines string, from, to int64) {
	h.Helper()
	check(h.T, h.begin(lines).Commit(h.Context(), from, to))
}

func (h host) want(cursor int64, values ...string) {
	h.Helper()
	found, err := h.in.Cursor("stage")
	check(h.T, err)
	if found.Offset != cursor {
		h.Errorf("the cursor is at %d, want %d", found.Offset, cursor)
	}
	h.wantValues(h.out, values...)
}

func (h host) wantError(err, kind error, words string) {
	h.Helper()
	if !errors.Is(err, kind) || !strings.Contains(err.Error(), words) {
		h.Fatalf("got %v, want %v with %q", err, kind, words)
	}
}

// join returns a member of the stage's group, once that has settled.
func (h host) join(instance string) backend.Member {
	h.Helper()
	m, err := h.in.topic.Join("stage", instance, false, -1)
	check(h.T, err)
	for {
		_, settled, err := m.Share()
		check(h.T, err)
		if settled {
			return m
		}
		check(h.T, sleep(h.Context(), time.Millisecond))
	}
}

// network lies between a host and the brokers. It counts requests, and can cut one off.
type network struct {
	mu   sync.Mutex
	sent map[kmsg.Key]int
	cut  *cut
}

// cut breaks the connection of the next request of a kind. Unless the request is withheld, the broker acts on it first.
type cut struct {
	key kmsg.Key
	// withheld, if set, is given a function that delivers the request after all.
	withheld chan func() error
	// meanwhile, if set, runs between the broker's answer and the break.
	meanwhile func()
}

func (n *network) plan(c cut) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.cut = &c
}

func (n *network) count(key kmsg.Key) int {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.sent[key]
}

func (n *network) note(key kmsg.Key) (due *cut) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.sent[key]++
	if n.cut != nil && n.cut.key == key {
		due, n.cut = n.cut, nil
	}
	return due
}

func (n *network) dial(ctx context.Context, kind, address string) (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, kind, address)
	return &connection{Conn: conn, network: n}, err
}

type connection struct {
	net.Conn
	network *network
	cut     atomic.Pointer[cut]
}

func (c *connection) Write(request []byte) (int, error) {
	due := c.network.note(kmsg.Key(binary.BigEndian.Uint16(request[4:])))
	if due != nil && due.withheld != nil {
		late := slices.Clone(request)
		due.withheld <- func() error { return deliver(c.RemoteAddr().String(), late) }
		return len(request), c.Close()
	}
	c.cut.CompareAndSwap(nil, due)
	return c.Conn.Write(request)
}

func (c *connection) Read(answer []byte) (int, error) {
	n, err := c.Conn.Read(answer)
	due := c.cut.Load()
	if due == nil {
		return n, err
	}
	if due.meanwhile != nil {
		due.meanwhile()
	}
	return 0, io.ErrClosedPipe
}

func deliver(address string, request []byte) error {
	conn, err := net.Dial("tcp", address)
	if err != nil {
		return err
	}
	defer conn.Close()
	if _, err := conn.Write(request); err != nil {
		return err
	}
	_, err = conn.Read(make([]byte, 1))
	return err
}
