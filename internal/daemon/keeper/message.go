package keeper

import (
	"encoding/json"
	"errors"
	"io"

	"golang.org/x/sys/unix"

	"topicfs/fs/device"
)

// kind says what a message is for. The messages are a part of stash.Version's layout.
type kind string

// From a worker.
const (
	prepared  kind = "prepared"
	opened    kind = "opened" // with the lock, if this worker took it
	restored  kind = "restored"
	serving   kind = "serving"
	askNotice kind = "notice" // write Notice to the device
	askReload kind = "reload" // for the FUSE request with the id Request
	askDetach kind = "detach" // it has begun to stop
	finished  kind = "finished"
)

// From the keeper.
const (
	open     kind = "open"  // with the stash, and the lock if there is one
	serve    kind = "serve" // with the device, the intake, and any listener
	stop     kind = "stop"
	retire   kind = "retire"   // exit, and leave the open files to the next worker
	changing kind = "changing" // the keeper is about to exec, and a stop signal would kill it
	changed  kind = "changed"
	reloaded kind = "reloaded"
	detached kind = "detached"
)

// message is one packet on the socket between the keeper and a worker. It is a plain value.
type message struct {
	Kind kind
	// Failure is why the step failed. In open, it is how the last worker died.
	Failure  string `json:",omitempty"`
	Request  uint64 `json:",omitempty"`
	Change   string `json:",omitempty"` // for Host.Amend
	Restarts int    `json:",omitempty"`
	Notice   []byte `json:",omitempty"`

	fds []int // raw, since Go would poll the device if it were an os.File
}

const (
	maxFailure = 8 << 10
	maxMessage = 8 * maxFailure // JSON can take six bytes for one
)

func (m message) err() error {
	if m.Failure == "" {
		return nil
	}
	return errors.New(m.Failure)
}

// send ignores errors. They mean that the other side has died, which receive reports.
func send(socket int, m message) {
	m.Failure = m.Failure[:min(len(m.Failure), maxFailure)]
	packet, _ := json.Marshal(m) // cannot fail
	var rights []byte
	if len(m.fds) > 0 {
		rights = unix.UnixRights(m.fds...)
	}
	for errors.Is(unix.Sendmsg(socket, packet, rights, nil, unix.MSG_NOSIGNAL), unix.EINTR) {
	}
}

func receive(socket int, buffer *[maxMessage]byte) (m message, err error) {
	var size int
	// A side that exits with messages unread causes one ECONNRESET, ahead of those that it sent.
	for err = unix.ECONNRESET; errors.Is(err, unix.ECONNRESET); {
		size, m.fds, err = device.Receive(socket, buffer[:], 0)
	}
	if err != nil {
		return m, err
	} else if size == 0 {
		return m, io.EOF
	}
	return m, json.Unmarshal(buffer[:size], &m)
}
