package keeper

import (
	"errors"
	"io"

	"golang.org/x/sys/unix"

	"topicfs/fs/device"
	"topicfs/internal/sys/handover"
)

// kind says what a message is for. The package's comment explains those with which a worker starts.
type kind string

// A worker sends these.
const (
	prepared  kind = "prepared"
	opened    kind = "opened"
	restored  kind = "restored"
	serving   kind = "serving"
	askNotify kind = "notify"   // asks the keeper to write Notification to the device
	askReload kind = "reload"   // asks for a reload, on behalf of the FUSE request with the id Request
	askDetach kind = "detach"   // asks the keeper to unmount, since the worker has begun to stop
	pong      kind = "pong"     // answers ping, with a Failure if the worker has found itself deadlocked
	askHelper kind = "helper"   // asks the keeper to start a helper with the given Role
	finished  kind = "finished" // says that the worker is exiting on purpose
)

// The keeper sends these.
const (
	open     kind = "open"
	serve    kind = "serve"
	stop     kind = "stop"     // asks the worker to unmount, close the store and exit
	retire   kind = "retire"   // asks the worker to exit, and leave the open files to the next
	changing kind = "changing" // says that the keeper is about to exec, and cannot catch signals; it brings an Unmounter
	changed  kind = "changed"  // says that it can catch them again
	ping     kind = "ping"     // asks whether the worker still runs
	reloaded kind = "reloaded" // answers askReload
	detached kind = "detached" // answers askDetach
	helped   kind = "helped"   // answers askHelper
)

// These name the descriptors that a message can carry.
const (
	stashFd      = "stash"
	spareStashFd = "spare-stash"
	lockFd       = "lock"
	deviceFd     = "device"
	intakeFd     = "intake"
	listenerFd   = "listener"
	changeFd     = "change" // is a file that holds message.Change
	helperFd     = "helper"
)

// message is one packet on the socket between the keeper and a worker.
type message struct {
	Kind kind `cbor:"kind,omitempty"`
	// Failure says why the step failed. In an open message, it says how the last worker died.
	Failure string `cbor:"failure,omitempty"`
	Request uint64 `cbor:"request,omitempty"`
	// Change is the argument for Host.Amend. It can be too large for a packet, so receive fills it in from changeFd.
	Change       string `cbor:"-"`
	Restarts     int    `cbor:"restarts,omitempty"`
	Notification []byte `cbor:"notification,omitempty"`
	// Role and PID are a helper's.
	Role string `cbor:"role,omitempty"`
	PID  int    `cbor:"pid,omitempty"`
	// Attached names the descriptors that travel with the packet, in order. send fills it in from fds.
	Attached []string `cbor:"attached,omitempty"`

	fds map[string]int
}

const (
	maxFailure = 8 << 10
	maxMessage = 64 << 10
)

func (m message) err() error {
	if m.Failure == "" {
		return nil
	}
	return errors.New(m.Failure)
}

// failureOf is the inverse of message.err.
func failureOf(err error) string {
	if err == nil {
		return ""
	}
	return err.Error()
}

// fd returns the descriptor that came with the message under that name, or none.
func (m message) fd(name string) int {
	if fd, found := m.fds[name]; found {
		return fd
	}
	return none
}

// send ignores errors. They mean that the other side has died, which receive reports.
func send(socket int, m message) {
	m.Failure = m.Failure[:min(len(m.Failure), maxFailure)]
	var fds []int
	for name, fd := range m.fds {
		if fd != none {
			m.Attached = append(m.Attached, name)
			fds = append(fds, fd)
		}
	}
	var rights []byte
	if len(fds) > 0 {
		rights = unix.UnixRights(fds...)
	}
	packet := handover.Encode(m)
	for {
		if err := unix.Sendmsg(socket, packet, rights, nil, unix.MSG_NOSIGNAL); !errors.Is(err, unix.EINTR) {
			return
		}
	}
}

// receive returns io.EOF once the other side has gone.
func receive(socket int, buffer []byte) (message, error) {
	size, fds, err := device.Receive(socket, buffer, 0)
	switch {
	case errors.Is(err, unix.ECONNRESET):
		// The other side has exited without reading all of its messages. Those that it sent can still be read.
		return receive(socket, buffer)
	case err != nil:
		return message{}, err
	case size == 0:
		return message{}, io.EOF
	}
	m := message{fds: map[string]int{}}
	if handover.Decode(buffer[:size], &m) != nil {
		return message{}, errIncompatible
	}
	if len(fds) != len(m.Attached) {
		return message{}, unix.EMFILE // The kernel drops the descriptors that this process has no room for.
	}
	for i, name := range m.Attached {
		m.fds[name] = fds[i]
	}
	if fd := m.fd(changeFd); fd != none {
		change, err := readAndClose(fd)
		m.Change = string(change)
		return m, err
	}
	return m, nil
}
