// Package devicetest plays the kernel's side of a FUSE connection, for tests that need no mount.
//
// A socket stands in for /dev/fuse. Like the device, it gives one whole request to each read. Unlike
// the device, it accepts every reply, so a new worker takes all that it finds for unanswered unless
// the test calls [Kernel.RefuseReplies].
package devicetest

import (
	"bytes"
	"encoding/binary"
	"errors"
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"
)

// Opcode is a kind of request, as linux/fuse.h numbers them.
type Opcode uint32

// These are the requests that tests send.
const (
	Lookup    Opcode = 1
	Forget    Opcode = 2
	GetAttr   Opcode = 3
	Mkdir     Opcode = 9
	Open      Opcode = 14
	Read      Opcode = 15
	Write     Opcode = 16
	StatFs    Opcode = 17
	Release   Opcode = 18
	Init      Opcode = 26
	Interrupt Opcode = 36
	Poll      Opcode = 40
)

// patience bounds each wait. Only a failing test uses it up.
const patience = 30 * time.Second

// Kernel belongs to the test's goroutine.
type Kernel struct {
	// Device is the worker's end. It stays open, since a worker reads it for as long as its process lives.
	Device int

	t      testing.TB
	socket *os.File
	lastID uint64
	early  []Message // has the messages that came while another was awaited
}

// Message is a reply, or a notification if its Unique is 0.
type Message struct {
	fuse.OutHeader
	Body []byte
}

// Errno returns the error that a reply carries, or 0.
func (m Message) Errno() syscall.Errno { return syscall.Errno(-m.Status) }

// New returns a kernel that has sent nothing yet. The connection ends with the test.
func New(t testing.TB) *Kernel {
	t.Helper()
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		t.Fatal(err)
	}
	k := &Kernel{Device: ends[1], t: t, socket: os.NewFile(uintptr(ends[0]), "kernel")}
	t.Cleanup(k.Unmount)
	return k
}

// Next returns the kernel as the next worker finds it. The current worker hears nothing more.
func (k *Kernel) Next() *Kernel {
	next := New(k.t)
	next.lastID = k.lastID
	return next
}

// Unmount ends the connection.
func (k *Kernel) Unmount() { _ = k.socket.Close() }

// RefuseReplies makes all writes to the device fail, as they do for requests that have been answered.
func (k *Kernel) RefuseReplies() { _ = unix.Shutdown(k.Device, unix.SHUT_WR) }

// SendInit sends the request with which a mount begins. It allows requests of up to 256 pages.
func (k *Kernel) SendInit() uint64 {
	return k.Send(Init, 0, fuse.InitIn{Major: 7, Minor: 36, Flags: fuse.CAP_MAX_PAGES}, "")
}

// Send sends a request, and returns its id. in is one of go-fuse's structs that start with an
// InHeader, which Send fills in. tail is what follows that struct, such as a name or a write's bytes.
func (k *Kernel) Send(opcode Opcode, node uint64, in any, tail string) uint64 {
	k.t.Helper()
	request, err := binary.Append(nil, binary.NativeEndian, in)
	k.check(err)
	request = append(request, tail...)
	k.lastID += 2 // Odd ids are those of interrupts.
	header := fuse.InHeader{Length: uint32(len(request)), Opcode: uint32(opcode), Unique: k.lastID, NodeId: node}
	header.Uid = uint32(os.Geteuid())
	header.Gid = uint32(os.Getegid())
	header.Pid = uint32(os.Getpid())
	_, err = binary.Encode(request, binary.NativeEndian, header)
	k.check(err)
	_, err = k.socket.Write(request)
	k.check(err)
	return k.lastID
}

// Await returns the reply to the request with that id. With the id 0 it returns the next notification.
func (k *Kernel) Await(id uint64) Message {
	k.t.Helper()
	for i := 0; ; i++ {
		if i == len(k.early) {
			k.early = append(k.early, k.receive(id))
		}
		if m := k.early[i]; m.Unique == id {
			k.early = append(k.early[:i], k.early[i+1:]...)
			return m
		}
	}
}

// Call sends a request as Send does, and returns its reply.
func (k *Kernel) Call(opcode Opcode, node uint64, in any, tail string) Message {
	k.t.Helper()
	return k.Await(k.Send(opcode, node, in, tail))
}

func (k *Kernel) receive(awaited uint64) Message {
	k.t.Helper()
	k.check(k.socket.SetReadDeadline(time.Now().Add(patience)))
	packet := make([]byte, 128<<10)
	size, err := k.socket.Read(packet)
	if errors.Is(err, os.ErrDeadlineExceeded) {
		k.t.Fatalf("no message with the id %d came", awaited)
	}
	k.check(err)
	var m Message
	headerSize, err := binary.Decode(packet[:size], binary.NativeEndian, &m.OutHeader)
	k.check(err)
	if int(m.Length) != size {
		k.t.Fatalf("a message of %d bytes says that it has %d", size, m.Length)
	}
	m.Body = bytes.Clone(packet[headerSize:size])
	return m
}

func (k *Kernel) check(err error) {
	k.t.Helper()
	if err != nil {
		k.t.Fatal(err)
	}
}

// Body returns the struct that a successful reply holds. It fails the test for any other reply.
func Body[T any](t testing.TB, m Message) (body T) {
	t.Helper()
	if m.Errno() != 0 {
		t.Fatalf("request %d failed: %v", m.Unique, m.Errno())
	}
	if _, err := binary.Decode(m.Body, binary.NativeEndian, &body); err != nil {
		t.Fatal(err)
	}
	return body
}
