// Package nudge raises inotify events on a mount, by using it from a process of its own. Neither
// process of the daemon can: one that is killed while it waits for its own answer never exits.
package nudge

import (
	"bufio"
	"encoding/gob"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// Flag is the first argument of the process.
	Flag = "--nudger"
	// AliasDir is a directory in the root that only the process can see.
	AliasDir = ".nudge"
	variable = "_TOPICFS_NUDGER"
)

// Action is what to do to a path.
type Action int

const (
	// Touch raises IN_MODIFY for the file and its directory.
	Touch Action = iota
	// TouchOnce is Touch, and then a look-up. That must fail, so that the kernel drops the name.
	TouchOnce
	// Create raises IN_CREATE. The mount must say at first that the file is not there.
	Create
)

// Step is an action on a path from the mount's root.
type Step struct {
	Action Action
	Path   string
}

// Nudger starts the process at its first use, and again if it has died.
type Nudger struct {
	Mountpoint string
	Report     func(error) // is told once that watchers may miss events

	pid atomic.Int64
	// These belong to the one caller of Nudge.
	process *exec.Cmd
	steps   *gob.Encoder
	done    *bufio.Reader
	warned  bool
}

// Is reports whether a thread is the one that takes the steps.
func (n *Nudger) Is(thread uint32) bool { return thread != 0 && int64(thread) == n.pid.Load() }

// Nudge returns when the steps have been tried. Calls must not overlap.
func (n *Nudger) Nudge(steps []Step) {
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

func (n *Nudger) try(steps []Step) (err error) {
	if n.process == nil {
		if err := n.start(); err != nil {
			return err
		}
	}
	var denied byte
	if err = n.steps.Encode(steps); err == nil {
		denied, err = n.done.ReadByte()
	}
	if denied != 0 {
		return errDenied
	}
	if err != nil {
		n.pid.Store(0)
		_, _ = n.process.Process.Kill(), n.process.Wait()
		n.process = nil
	}
	return err
}

func (n *Nudger) start() error {
	process := &exec.Cmd{Path: "/proc/self/exe", Args: []string{os.Args[0], Flag, n.Mountpoint}, Env: []string{variable + "=1"}, Stderr: os.Stderr}
	in, inErr := process.StdinPipe()
	out, outErr := process.StdoutPipe()
	if err := errors.Join(inErr, outErr, process.Start()); err != nil {
		return err
	}
	n.process, n.steps, n.done = process, gob.NewEncoder(in), bufio.NewReader(out)
	n.pid.Store(int64(process.Process.Pid))
	return nil
}

// IsProcess reports whether a Nudger started this process, whose main goroutine must then call Serve.
func IsProcess() bool { return os.Getenv(variable) != "" }

func init() {
	if IsProcess() { // requests name their thread, and only the first has the process's id
		runtime.LockOSThread()
	}
}

// Serve takes steps until the worker has gone.
func Serve() {
	root := mountRoot{path: os.Args[2], fd: -1}
	for decoder := gob.NewDecoder(os.Stdin); ; {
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
	// With both times set, the event would be IN_ATTRIB.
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

// mountRoot is a descriptor of the mount. While there is one, umount finds the mount busy, so where
// it may this process uses a private copy. That in turn keeps the daemon from hearing of an unmount.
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
	if r.isCopy = err == nil; !r.isCopy {
		if fd, err = unix.Open(r.path, unix.O_PATH, 0); err != nil {
			return false
		}
	}
	if r.fd, r.openedAt = fd, time.Now(); !exists(fd, AliasDir) {
		r.close()
	}
	return r.fd >= 0
}

// closeUnlessBusy keeps a copy for a short while if more steps come, since making one is costly.
func (r *mountRoot) closeUnlessBusy() {
	const longestKept, idleMs = 500 * time.Millisecond, 100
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
