package device

import (
	"encoding/binary"
	"unsafe"

	"github.com/hanwen/go-fuse/v2/fuse"

	"topicfs/internal/sys/failpoint"
)

// The opcodes that the loop must tell apart, which go-fuse does not export.
const (
	opForget      = 2
	opRead        = 15
	opWrite       = 16
	opRelease     = 18
	opGetXAttr    = 22
	opListXAttr   = 23
	opInit        = 26
	opReadDir     = 28
	opReleaseDir  = 29
	opInterrupt   = 36
	opIoctl       = 39
	opPoll        = 40
	opBatchForget = 42
)

const (
	inHeaderSize  = int(unsafe.Sizeof(fuse.InHeader{}))
	outHeaderSize = int(unsafe.Sizeof(fuse.OutHeader{}))
	// interruptBit turns a request's id into that of its INTERRUPT.
	interruptBit = 1
)

var native = binary.NativeEndian

// pollIn is a POLL request.
type pollIn struct {
	fuse.InHeader
	File, Poller  uint64
	Flags, Events uint32
}

// view returns a request as the struct that its opcode says it starts with.
func view[T any](request []byte) *T { return (*T)(unsafe.Pointer(&request[0])) }

// outHeader begins a reply of size more bytes. A notice has the id 0, and its code for a status.
func outHeader(dst []byte, id uint64, status fuse.Status, size int) []byte {
	dst = native.AppendUint32(dst, uint32(outHeaderSize+size))
	dst = native.AppendUint32(dst, uint32(-status))
	return native.AppendUint64(dst, id)
}

func notice(code fuse.Status, body []byte) []byte {
	return append(outHeader(nil, 0, code, len(body)), body...)
}

// WakePoller tells the kernel that a file which it has polled may be ready.
func (c *Conn) WakePoller(poller uint64) {
	_ = c.write(notice(fuse.NOTIFY_POLL, native.AppendUint64(nil, poller))) // it fails only once the mount is gone
}

// Prune asks the kernel to forget those of the nodes that are not in use. It reports false
// before Linux 6.18, which cannot.
func (c *Conn) Prune(nodes []uint64) bool {
	if failpoint.IsSet(failpoint.NoPrune) {
		return false
	}
	body := native.AppendUint32(nil, uint32(len(nodes)))
	body = append(body, make([]byte, unsafe.Sizeof(fuse.NotifyPruneOut{})-4)...)
	for _, node := range nodes {
		body = native.AppendUint64(body, node)
	}
	return c.write(notice(fuse.NOTIFY_PRUNE, body)) == nil
}

// Invalidate asks the kernel to forget a name. The kernel can keep the sender of that waiting,
// unkillably, for a look-up that only the next process would answer. So a keeper sends it.
func (c *Conn) Invalidate(parent uint64, name string) {
	body := native.AppendUint32(native.AppendUint64(nil, parent), uint32(len(name)))
	message := notice(fuse.NOTIFY_INVAL_ENTRY, append(append(native.AppendUint32(body, 0), name...), 0))
	if c.Forward != nil {
		c.Forward(message)
	} else {
		_ = c.write(message) // the kernel may have forgotten the name already
	}
}
