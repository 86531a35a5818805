package keeper

import (
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"topicfs/internal/daemon/stash"
	"topicfs/internal/sys/handover"
)

// none stands for a descriptor that is not open.
const none = -1

// errIncompatible is the refusal of a reload between two programs that cannot read each other's
// state or messages. It comes before the old worker is touched.
var errIncompatible = errors.New("the running daemon and this program hand open files over in different ways; unmount and mount once to change programs")

// state is all that a keeper knows. Each worker gets a copy, and so does the program that the
// keeper turns into at a reload.
type state struct {
	Version int `cbor:"version,omitempty"` // is stash.Version
	// Config is the daemon's own settings, encoded.
	Config []byte `cbor:"config,omitempty"`
	PID    int    `cbor:"pid,omitempty"`
	// Program is the path at which a reload looks for the new program.
	Program string `cbor:"program,omitempty"`
	// Mountpoint goes on the command line of each worker and helper.
	Mountpoint string `cbor:"mountpoint,omitempty"`

	// These are descriptors. Binary is the running program, whose file may since have been replaced.
	Binary   int         `cbor:"binary,omitempty"`
	Device   int         `cbor:"device,omitempty"`
	Intake   int         `cbor:"intake,omitempty"`
	Lock     int         `cbor:"lock,omitempty"`
	Listener int         `cbor:"listener,omitempty"`
	Stash    stash.Files `cbor:"stash,omitempty"`

	// Worker is the worker that serves, or nil between two.
	Worker       *process      `cbor:"worker,omitempty"`
	Restarts     int           `cbor:"restarts,omitempty"`
	LongestStart time.Duration `cbor:"longest_start,omitempty"`
	// Helpers has the ids of the helpers that are yet to be reaped.
	Helpers []int `cbor:"helpers,omitempty"`
	// ChildrensOOMAdjustment is what the keeper had before it escaped the OOM killer, or "" if it could not.
	ChildrensOOMAdjustment string `cbor:"childrens_oom_adjustment,omitempty"`
	// Reloads has the answers to the latest askReload messages.
	Reloads []message `cbor:"reloads,omitempty"`
}

// descriptors returns those that must stay open when the keeper execs.
func (s *state) descriptors() []int {
	return []int{s.Binary, s.Device, s.Intake, s.Lock, s.Listener, s.Stash[0], s.Stash[1], s.Worker.Socket, s.Worker.Output}
}

// save returns a file in memory that holds the state and config. A cluster's passwords are in
// there, so they must not be passed in the environment.
func (s *state) save(config any) (*os.File, error) {
	s.Config = handover.Encode(config)
	return fileInMemory(handover.Encode(s))
}

func fileInMemory(content []byte) (*os.File, error) {
	fd, err := unix.MemfdCreate("topicfs-state", unix.MFD_CLOEXEC)
	if err != nil {
		return nil, err
	}
	file := os.NewFile(uintptr(fd), "state")
	if _, err := file.Write(content); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}

// readAndClose returns the content of a file that fileInMemory made in another process or program.
func readAndClose(fd int) ([]byte, error) {
	file := os.NewFile(uintptr(fd), "state")
	defer file.Close()
	return io.ReadAll(io.NewSectionReader(file, 0, math.MaxInt64))
}

// load reads the file that save made, and closes it. It fills in what config points to.
func (s *state) load(fd int, config any) error {
	saved, err := readAndClose(fd)
	if err != nil {
		return fmt.Errorf("cannot read the keeper's state: %w", err)
	}
	if handover.Decode(saved, s) != nil || s.Version != stash.Version {
		return errIncompatible
	}
	if handover.Decode(s.Config, config) != nil {
		return errIncompatible
	}
	return nil
}

func closeAll(fds ...int) {
	for _, fd := range fds {
		_ = unix.Close(fd)
	}
}
