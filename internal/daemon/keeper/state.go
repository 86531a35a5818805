package keeper

import (
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"topicfs/internal/daemon/stash"
)

const (
	// These variables give a process its role. The keeper's holds the descriptor of its state.
	workerVariable = "_TOPICFS_WORKER"
	keeperVariable = "_TOPICFS_KEEPER"

	none = -1 // no descriptor
)

// IsWorker reports whether a keeper started this process, which must then call Connect.
func IsWorker() bool { return os.Getenv(workerVariable) != "" }

// IsHeir reports whether a keeper has just turned into this program, which must then call Inherit.
func IsHeir() bool { return os.Getenv(keeperVariable) != "" }

// state is all that a keeper knows. It goes to each worker, and to the keeper's own next program,
// as three gobs: stash.Version, the exported fields, and config. JSON would spoil paths that are not UTF-8.
type state struct {
	config any // the daemon's
	PID    int
	// Program is the path at which a reload looks, and Mountpoint is for ps to show.
	Program, Mountpoint string

	// These are descriptors. Binary is the program that is running, which may have left the disk.
	Binary, Device, Intake, Lock int
	// Listener is a socket that each worker takes connections from, at the address Listen, if that is set.
	Listener int
	Listen   string
	Stash    stash.Files

	Worker       *worker // the one that serves, or nil
	Restarts     int
	LongestStart time.Duration
	Reloads      []message // the latest answers to askReload
}

func (s *state) descriptors() []int {
	return []int{s.Binary, s.Device, s.Intake, s.Lock, s.Listener, s.Stash[0], s.Stash[1], s.Worker.Socket, s.Worker.Output}
}

// save returns a file in memory that holds the state. The cluster's secrets are in it, so it
// must not go through the environment.
func (s *state) save() (*os.File, error) {
	fd, err := unix.MemfdCreate("topicfs-state", unix.MFD_CLOEXEC)
	if err != nil {
		return nil, err
	}
	file := os.NewFile(uintptr(fd), "state")
	encoder := gob.NewEncoder(file)
	if err := errors.Join(encoder.Encode(stash.Version), encoder.Encode(s), encoder.Encode(s.config)); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}

// load reads what save wrote, and closes it. It fills in what s.config points to.
func (s *state) load(fd int) error {
	TakeOwnName()
	file := os.NewFile(uintptr(fd), "state")
	defer file.Close()
	var version int
	decoder := gob.NewDecoder(io.NewSectionReader(file, 0, math.MaxInt64))
	if err := decoder.Decode(&version); err == nil && version != stash.Version {
		return fmt.Errorf("the running daemon hands over version %d of its state, and this program takes version %d; unmount and mount instead", version, stash.Version)
	} else if err = errors.Join(err, decoder.Decode(s), decoder.Decode(s.config)); err != nil {
		return fmt.Errorf("cannot read the keeper's state: %w", err)
	}
	return nil
}

// TakeOwnName is for a program that was run by way of /proc. It is named after that path, which pgrep would miss.
func TakeOwnName() {
	names, _ := filepath.Glob("/proc/self/task/*/comm")
	for _, name := range names {
		_ = os.WriteFile(name, []byte(filepath.Base(os.Args[0])), 0)
	}
}

// Program returns the path by which this program was run. It keeps symbolic links, since
// an upgrade may be made by changing one.
func Program() (string, error) {
	if path, err := exec.LookPath(os.Args[0]); err == nil {
		named, _ := os.Stat(path)
		if running, err := os.Stat(ownBinary); err == nil && os.SameFile(named, running) {
			return filepath.Abs(path)
		}
	}
	return os.Executable()
}

const ownBinary = "/proc/self/exe"

func openBinary(path string) (int, error) { return unix.Open(path, unix.O_PATH|unix.O_CLOEXEC, 0) }

func pathOf(fd int) string { return fmt.Sprint("/proc/self/fd/", fd) }

func closeAll(fds ...int) {
	for _, fd := range fds {
		_ = unix.Close(fd)
	}
}
