package device

import (
	"encoding/binary"
	"unsafe"

	"github.com/hanwen/go-fuse/v2/fuse"

	"topicfs/internal/sys/failpoint"
)

// These are the opcodes that the loop must tell apart. go-fuse does not export them.
const (
	opForget      = 2
	opRead        = 15
	opWrite       = 16
	opRelease     = 18
	opGetXAttr    = 22
	opListXAttr   = 23
	opFlush       = 25
	opInit        = 26
	opReadDir     = 28
	opReleaseDir  = 29
	opInterrupt   = 36
	opIoctl       = 39
	opPoll        = 40
	opBatchForget = 42
)

const (
	// maxRequest is the largest read or write that the kernel is asked to send.
	maxRequest = 1 << 20
	// defaultMaxPages is how many pages a request can have if the kernel lacks CAP_MAX_PAGES.
	defaultMaxPages = 32
	outHeaderSize   = int(unsafe.Sizeof(fuse.OutHeader{}))
	// interruptBit turns a request's id into the id of its INTERRUPT.
	interruptBit = 1
)

var native = binary.NativeEndian

// pollIn is the kernel's fuse_poll_in, after the request's header.
type pollIn struct {
	fuse.InHeader
	File, Poller  uint64
	Flags, Events uint32
}

// as returns the struct that a message starts with, without copying it.
func as[T any](message []byte) *T { return (*T)(unsafe.Pointer(&message[0])) }

// encode returns the bytes of one of go-fuse's structs. Those have a fixed size, so this cannot fail.
func encode(value any) []byte {
	bytes, _ := binary.Append(nil, native, value)
	return bytes
}

func appendOutHeader(dst []byte, id uint64, status fuse.Status, bodySize int) []byte {
	dst = native.AppendUint32(dst, uint32(outHeaderSize+bodySize))
	dst = native.AppendUint32(dst, uint32(-status))
	return native.AppendUint64(dst, id)
}

// notification returns a message that answers no request. Its code goes where a reply has its status.
func notification(code fuse.Status, body []byte) []byte {
	return append(appendOutHeader(nil, 0, code, len(body)), body...)
}

// WakePoller tells the kernel that a file which it has polled may be ready.
func (c *Conn) WakePoller(poller uint64) {
	_ = c.write(notification(fuse.NOTIFY_POLL, native.AppendUint64(nil, poller))) // This fails only once the mount is gone.
}

// Prune asks the kernel to forget those of the nodes that are not in use. It reports false
// before Linux 6.18, which cannot do that.
func (c *Conn) Prune(nodes []uint64) bool {
	if failpoint.IsSet(failpoint.NoPrune) {
		return false
	}
	body := encode(fuse.NotifyPruneOut{Count: uint32(len(nodes))})
	for _, node := range nodes {
		body = native.AppendUint64(body, node)
	}
	return c.write(notification(fuse.NOTIFY_PRUNE, body)) == nil
}

// Invalidate asks the kernel to forget a name in a directory.
//
// The keeper sends this notification, because its sender can be made to wait, unkillably, until a
// LOOKUP in that directory is answered. A worker that crashed then could never exit, and so no new
// worker would come to answer the LOOKUP.
func (c *Conn) Invalidate(parent uint64, name string) {
	body := encode(fuse.NotifyInvalEntryOut{Parent: parent, NameLen: uint32(len(name))})
	body = append(body, name+"\x00"...)
	c.opts.Forward(notification(fuse.NOTIFY_INVAL_ENTRY, body))
}
