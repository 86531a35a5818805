package watch

import (
	"bufio"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"os"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

// AliasDir is a directory in the mount's root that only the nudger can see.
const AliasDir = ".nudge"

// Action is what to do to a path.
type Action int

const (
	// Touch raises IN_MODIFY for the file and its directory.
	Touch Action = iota
	// TouchOnce is Touch followed by a look-up, which the mount must refuse so that the kernel drops the name.
	TouchOnce
	// Create raises IN_CREATE. The mount must say at first that the file is not there.
	Create
)

// Step is an action on a path from the mount's root.
type Step struct {
	Action Action
	Path   string
}

// Nudger takes steps on the mount.
type Nudger interface {
	// Nudge returns when the steps have been tried. Calls must not overlap.
	Nudge(steps []Step)
	// Is reports whether a thread is the one that takes the steps.
	Is(thread uint32) bool
}

// NudgerProcess is a Nudger in a process of its own, which starts at the first use, and again if it has died.
// The daemon cannot take the steps itself: a process that is killed while it waits for its own answer never exits.
type NudgerProcess struct {
	// Start starts a process whose main thread calls ServeNudges. The connection is its standard input and output.
	Start func() (pid int, connection io.ReadWriteCloser, err error)
	// Report is called the first time that watchers may have missed events.
	Report func(error)

	pid atomic.Int64
	// Only Nudge uses the fields below.
	connection io.ReadWriteCloser
	steps      *gob.Encoder
	done       *bufio.Reader
	warned     bool
}

// Is implements Nudger.
func (n *NudgerProcess) Is(thread uint32) bool { return thread != 0 && int64(thread) == n.pid.Load() }

// Nudge implements Nudger.
func (n *NudgerProcess) Nudge(steps []Step) {
	err := n.try(steps)
	if err != nil && !errors.Is(err, errDenied) {
		err = n.try(steps)
	}
	if err != nil && !n.warned {
		n.warned = true
		n.Report(fmt.Errorf("inotify watchers may not hear of new records: %w", err))
	}
}

var errDenied = errors.New("some files belong to another user, which only a mount by root can touch")

func (n *NudgerProcess) try(steps []Step) error {
	if n.connection == nil {
		if err := n.start(); err != nil {
			return err
		}
	}
	var denied byte
	err := n.steps.Encode(steps)
	if err == nil {
		denied, err = n.done.ReadByte()
	}
	if err != nil {
		n.pid.Store(0)
		_ = n.connection.Close() // If the process still lives, this ends it.
		n.connection = nil
		return err
	}
	if denied != 0 {
		return errDenied
	}
	return nil
}

func (n *NudgerProcess) start() error {
	pid, connection, err := n.Start()
	if err != nil {
		return err
	}
	n.connection = connection
	n.steps = gob.NewEncoder(connection)
	n.done = bufio.NewReader(connection)
	n.pid.Store(int64(pid))
	return nil
}

// ServeNudges takes the steps that come on standard input, until the worker that sends them has gone.
func ServeNudges(mountpoint string) {
	root := mountRoot{path: mountpoint, fd: -1}
	decoder := gob.NewDecoder(os.Stdin)
	for {
		var steps []Step
		if decoder.Decode(&steps) != nil {
			return
		}
		var denied byte
		if root.open() {
			for _, step := range steps {
				if errors.Is(step.take(root.fd), os.ErrPermission) {
					denied = 1
				}
			}
		}
		if _, err := os.Stdout.Write([]byte{denied}); err != nil {
			return
		}
		root.closeUnlessBusy()
	}
}

// take can fail harmlessly, since the file may be gone by now.
func (s Step) take(root int) error {
	if s.Action == Create {
		return uninterrupted(func() error { return unix.Mknodat(root, s.Path, unix.S_IFREG|0o444, 0) })
	}
	// Only the modification time is set. With both times set, the event would be IN_ATTRIB.
	times := []unix.Timespec{{Nsec: unix.UTIME_OMIT}, {Nsec: unix.UTIME_NOW}}
	err := uninterrupted(func() error { return unix.UtimesNanoAt(root, s.Path, times, unix.AT_SYMLINK_NOFOLLOW) })
	if s.Action == TouchOnce {
		_ = exists(root, s.Path)
	}
	return err
}

func exists(dir int, path string) bool {
	return uninterrupted(func() error { return unix.Fstatat(dir, path, new(unix.Stat_t), unix.AT_SYMLINK_NOFOLLOW) }) == nil
}

func uninterrupted(call func() error) error {
	for {
		if err := call(); !errors.Is(err, unix.EINTR) {
			return err
		}
	}
}

// mountRoot is a descriptor of the mount's root. An ordinary descriptor makes umount find the mount busy, so
// the nudger uses a private copy of the mount if it has the privilege. Neither is kept for long, because a
// copy keeps the daemon from hearing of an unmount.
type mountRoot struct {
	path     string
	fd       int
	isCopy   bool
	openedAt time.Time
}

// open reports false if the mount is no longer at its path.
func (r *mountRoot) open() bool {
	if r.fd >= 0 {
		return true
	}
	fd, err := unix.OpenTree(unix.AT_FDCWD, r.path, unix.OPEN_TREE_CLONE)
	r.isCopy = err == nil
	if !r.isCopy {
		fd, err = unix.Open(r.path, unix.O_PATH, 0)
	}
	if err != nil {
		return false
	}
	r.fd = fd
	r.openedAt = time.Now()
	if !exists(fd, AliasDir) {
		r.close()
	}
	return r.fd >= 0
}

// closeUnlessBusy keeps a copy of the mount for a short while if more steps come, since making one is costly.
func (r *mountRoot) closeUnlessBusy() {
	const (
		longestKept = 500 * time.Millisecond
		idleMs      = 100
	)
	if r.fd >= 0 && r.isCopy && time.Since(r.openedAt) < longestKept {
		if ready, _ := unix.Poll([]unix.PollFd{{Fd: 0, Events: unix.POLLIN}}, idleMs); ready > 0 {
			return
		}
	}
	r.close()
}

func (r *mountRoot) close() {
	_ = unix.Close(r.fd)
	r.fd = -1
}
