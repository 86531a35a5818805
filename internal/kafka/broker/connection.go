package broker

import (
	"bufio"
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"os"
	"reflect"
	"strconv"
	"syscall"
	"time"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"

	"topicfs/engine/segment"
	"topicfs/internal/sys/fault"
	"topicfs/internal/sys/pool"
)

var errBadRequest = fault.New(syscall.EPROTO, "it is no request that topicfs takes")

// A client takes a connection that just closes for a fault of the network, and tries again for ever. An alert
// that the handshake has failed makes it give up.
var tlsHello, tlsRefusal = []byte{0x16, 3}, []byte{0x15, 3, 3, 0, 2, 2, 40}

// api is how one kind of request is served.
type api struct {
	least, most int16 // the versions that are implemented
	// serve returns nil if there is to be no answer.
	serve func(*connection, kmsg.Request) kmsg.Response
}

var apis = map[kmsg.Key]api{}

func register[Request kmsg.Request](key kmsg.Key, least, most int16, serve func(*connection, Request) kmsg.Response) {
	apis[key] = api{least, most, func(c *connection, request kmsg.Request) kmsg.Response { return serve(c, request.(Request)) }}
}

// connection is one client's TCP connection. It belongs to one goroutine.
type connection struct {
	*Server
	conn *net.TCPConn
	in   *bufio.Reader
	// host and port are the address that this client is told to reach the broker at.
	host       string
	port       int32
	clientHost string
	clientID   string // in the request under way
	producedAt time.Time
	// ahead has what the client is likely to fetch next, by the partition's path.
	ahead map[string]*segment.Ahead
	// hangUp, if a request sets it, ends the connection with that cause.
	hangUp error
	// frees gives back the memory that the request under way has reserved.
	frees []func()
}

func (s *Server) newConnection(conn *net.TCPConn) *connection {
	address := s.Advertise
	if address == "" {
		address = conn.LocalAddr().String()
	}
	host, port, _ := net.SplitHostPort(address)
	number, _ := strconv.Atoi(port) // The command line has checked the address.
	return &connection{Server: s, conn: conn, in: bufio.NewReader(conn), host: host, port: int32(number), clientHost: "/" + conn.RemoteAddr().(*net.TCPAddr).IP.String()}
}

func (c *connection) serve() (err error) {
	defer context.AfterFunc(c.ctx, func() {
		_ = c.conn.SetReadDeadline(time.Now())
		_ = c.conn.SetWriteDeadline(time.Now().Add(stopPatience))
	})()
	for err == nil {
		err = c.serveOne()
		if err == nil {
			err = c.hangUp
		}
	}
	// Closing a socket with requests unread resets the connection. A producer may then lose its last
	// responses, and send batches again that are stored already.
	if c.ctx.Err() != nil && time.Since(c.producedAt) < stopPatience {
		c.drain()
	}
	return err
}

// drain ends the responses, and discards requests until the client closes its end or stopPatience is over.
// It loops because the server's stop may set the read deadline to now, just after this has set it.
func (c *connection) drain() {
	if err := c.conn.CloseWrite(); err != nil {
		return
	}
	until := time.Now().Add(stopPatience)
	for time.Now().Before(until) {
		if err := c.conn.SetReadDeadline(until); err != nil {
			return
		}
		if _, err := io.Copy(io.Discard, c.in); !errors.Is(err, os.ErrDeadlineExceeded) {
			return
		}
	}
}

// readWithin sets the deadline for reads. It checks for a stop afterwards, because it may just have
// overwritten the deadline that the stop had set.
func (c *connection) readWithin(limit time.Duration) error {
	if err := c.conn.SetReadDeadline(time.Now().Add(limit)); err != nil {
		return err
	}
	return c.ctx.Err()
}

// renewWriteDeadline gives the client time to take more of a response, but only a little once the server is stopping.
func (c *connection) renewWriteDeadline() {
	_ = c.conn.SetWriteDeadline(time.Now().Add(transferTimeout)) // If this fails, so does the write.
	if c.ctx.Err() != nil {
		_ = c.conn.SetWriteDeadline(time.Now().Add(stopPatience))
	}
}

// serveOne reads one request and answers it. It allocates nothing for the request until its kind and size
// have been checked.
func (c *connection) serveOne() error {
	const sizeBytes, shortest = 4, 10
	if err := c.readWithin(idleTimeout); err != nil {
		return err
	}
	prefix, err := c.in.Peek(sizeBytes + 2)
	if err != nil {
		return err
	}
	size := int(binary.BigEndian.Uint32(prefix))
	key := kmsg.Key(binary.BigEndian.Uint16(prefix[sizeBytes:]))
	limit := maxRequest
	if key == kmsg.Produce {
		limit = maxProduce
	}
	if bytes.HasPrefix(prefix, tlsHello) {
		_ = c.write(tlsRefusal) // The connection ends either way.
		return fault.Of(errBadRequest, "it speaks TLS, which topicfs does not; set security.protocol to PLAINTEXT")
	}
	if _, known := apis[key]; !known || size < shortest || size > limit {
		return fault.Of(errBadRequest, "it sent no request that topicfs takes (%.24s, %d bytes)", key.Name(), size)
	}
	unreserve, err := c.memory.forFrame(c.ctx, size)
	if err != nil {
		return err
	}
	defer unreserve()
	frame := pool.GetBuffer(size)
	defer pool.PutBuffer(frame)
	_, _ = c.in.Discard(sizeBytes)
	if err := c.readWithin(transferTimeout); err != nil {
		return err
	}
	if _, err := io.ReadFull(c.in, *frame); err != nil {
		return err
	}
	defer c.freeAnswer()
	header, response, err := c.answer(*frame)
	if response == nil {
		return err
	}
	return c.send(header, response)
}

// answer serves a request of a known kind. The response may point into frame. The first four bytes of its
// header are left for the caller to put the size in.
func (c *connection) answer(frame []byte) (header []byte, _ kmsg.Response, _ error) {
	r := kbin.Reader{Src: frame}
	key := kmsg.Key(r.Int16())
	version := r.Int16()
	header = kbin.AppendInt32(make([]byte, 4, 512), r.Int32())
	request := key.Request()
	api := apis[key]
	if version < api.least || version > api.most {
		if key == kmsg.ApiVersions {
			return header, unsupportedVersions(), nil
		}
		return nil, nil, fault.Of(errBadRequest, "it sent %s in version %d, and topicfs has %d to %d", key.Name(), version, api.least, api.most)
	}
	request.SetVersion(version)
	c.clientID = textOf(r.NullableString())
	if request.IsFlexible() {
		kmsg.SkipTags(&r)
		if key != kmsg.ApiVersions {
			header = append(header, 0) // The header has no tagged fields.
		}
	}
	if !r.Ok() {
		return nil, nil, errMalformed(key)
	}
	request, err := c.decode(key, version, r.Src)
	if err != nil {
		return nil, nil, err
	}
	return header, api.serve(c, request), nil
}

// decode returns a request once there is memory for its items. A decoded request can be far larger than its
// bytes, so one that has to wait is thrown away, and decoded again afterwards.
func (c *connection) decode(key kmsg.Key, version int16, body []byte) (kmsg.Request, error) {
	request, weight, err := c.decodeInTurn(key, version, body)
	if err != nil || weight == 0 {
		return request, err
	}
	free := func() { c.memory.items.Release(weight) }
	if c.memory.items.TryAcquire(weight) {
		c.untilSent(free)
		return request, nil
	}
	if err := c.memory.items.Acquire(c.ctx, weight); err != nil {
		return nil, err
	}
	c.untilSent(free)
	request, _, err = c.decodeInTurn(key, version, body)
	return request, err
}

// decodeInTurn also returns how much of memory.items the request takes.
func (c *connection) decodeInTurn(key kmsg.Key, version int16, body []byte) (_ kmsg.Request, weight int64, _ error) {
	free, err := c.memory.forDecoding(c.ctx, key, len(body))
	if err != nil {
		return nil, 0, err
	}
	defer free()
	request := key.Request()
	request.SetVersion(version)
	if key == kmsg.Produce && !checkProduce(body, request) || request.ReadFrom(body) != nil {
		return nil, 0, errMalformed(key)
	}
	items := countItems(reflect.ValueOf(request))
	if items > maxItems {
		return nil, 0, errMalformed(key)
	}
	return request, itemsWeight(key, items), nil
}

func errMalformed(key kmsg.Key) error {
	return fault.Of(errBadRequest, "its %s is malformed, or names more than %d things", key.Name(), maxItems)
}

func (c *connection) send(header []byte, response kmsg.Response) error {
	switch response := response.(type) {
	case *fetchResponse:
		err := c.sendFetched(header, response)
		if err == nil {
			c.checkAhead(response)
		}
		return err
	case encodedResponse:
		binary.BigEndian.PutUint32(header, uint32(len(header)-4+len(response.body)))
		c.renewWriteDeadline()
		_, err := (&net.Buffers{header, response.body}).WriteTo(c.conn)
		return err
	}
	frame := response.AppendTo(header)
	if err := c.keepRoomFor(len(frame)); err != nil {
		return err
	}
	binary.BigEndian.PutUint32(frame, uint32(len(frame)-4))
	return c.write(frame)
}

func (c *connection) write(data []byte) error {
	c.renewWriteDeadline()
	_, err := c.conn.Write(data)
	return err
}

func textOf(s *string) string {
	if s == nil {
		return ""
	}
	return *s
}
