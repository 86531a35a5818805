package keeper

import (
	"fmt"
	"io"
	"os"
	"os/signal"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"

	"golang.org/x/sys/unix"

	"topicfs/fs/device"
	"topicfs/internal/daemon/stash"
	"topicfs/internal/monitor"
	"topicfs/internal/sys/vfs"
)

// Link is a worker's connection to its keeper. The fields above mu change only while the worker starts.
type Link struct {
	work     Work
	about    monitor.About
	first    bool
	death    error
	files    device.Files
	lock     int
	listener int
	newLock  bool // this worker took it
	freeze   func()
	// BeforeRetiring, if it is set, runs at a reload while the files are still served.
	BeforeRetiring func()

	replies  chan message  // the keeper's open, serve and detached
	serving  chan struct{} // closed once the keeper has been told so
	stopping chan struct{}
	// If the keeper dies while it changes its program, that was a stop signal which it could not catch.
	// This worker then stops in good order, alone.
	changing atomic.Bool
	alone    chan struct{}

	mu      sync.Mutex // guards reloads
	reloads map[uint64]chan message
}

// Work is the daemon's side of a worker.
type Work interface {
	// Check finds what would stop this worker, as far as it can while another still serves.
	Check(first bool) error
	// Detach is Host.Detach, for when the keeper is gone.
	Detach() error
}

// Connect fills in config, and returns when this worker may open the store. If it cannot, it exits.
func Connect(work Work, config any, version string) *Link {
	l := &Link{
		work: work, alone: make(chan struct{}), lock: none, replies: make(chan message, 1), serving: make(chan struct{}), stopping: make(chan struct{}),
		reloads: map[uint64]chan message{},
	}
	closeAll(workerBinary)
	unix.CloseOnExec(workerSocket)
	s := state{config: config}
	if err := s.load(workerState); err != nil {
		l.Exit(err)
	}
	if err := work.Check(s.Device == none); err != nil {
		l.Exit(err)
	}
	go l.listen()
	send(workerSocket, message{Kind: prepared})
	m := <-l.replies
	l.about = monitor.About{PID: s.PID, WorkerPID: unix.Getpid(), Version: version, Restarts: m.Restarts, Listen: s.Listen}
	l.first, l.death = s.Device == none, m.err()
	if len(m.fds) > 2 {
		l.lock = m.fds[2]
	}
	kept, err := stash.Open(stash.Files(m.fds))
	if err != nil {
		l.Exit(err)
	}
	l.files = device.Files{Stash: kept, AfterDeath: l.death != nil, Forward: l.forward}
	return l
}

func (l *Link) listen() {
	beginStopping := sync.OnceFunc(func() { close(l.stopping) })
	for buffer := new([maxMessage]byte); ; {
		m, err := receive(workerSocket, buffer)
		if err != nil && l.changing.Load() {
			signal.Ignore(syscall.SIGPIPE) // the keeper was the log's reader
			close(l.alone)
			beginStopping()
			return
		} else if err != nil {
			syscall.Exit(1)
		}
		switch m.Kind {
		case changing, changed:
			l.changing.Store(m.Kind == changing)
		case stop:
			beginStopping()
		case retire:
			go l.retire()
		case reloaded:
			l.answerTo(m.Request) <- m
		default:
			l.replies <- m
		}
	}
}

func (l *Link) retire() {
	if <-l.serving; l.BeforeRetiring != nil {
		l.BeforeRetiring()
	}
	l.freeze()
	syscall.Exit(0)
}

// First reports whether the mount is yet to be made.
func (l *Link) First() bool { return l.first }

// Death returns how the last worker died, or nil if there was none or it retired.
func (l *Link) Death() error { return l.death }

// Files returns what outlives this worker, once Opened has returned true.
func (l *Link) Files() device.Files { return l.files }

// Listener returns the socket that was given to Keeper.Hold, once Opened has returned true.
func (l *Link) Listener() int { return l.listener }

// Stash returns what the last worker has left, which this one keeps up to date for the next.
func (l *Link) Stash() *stash.Stash { return l.files.Stash }

// Linked hands a link to a public package, without making Link's methods a part of its API.
type Linked interface{ Link() *Link }

// Link implements Linked.
func (l *Link) Link() *Link { return l }

// About implements node.Daemon.
func (l *Link) About() monitor.About { return l.about }

// Disk is the real disk, but the data directory's lock is the keeper's. So no other process can
// take the directory between two workers.
func (l *Link) Disk() vfs.FS { return keptDisk{link: l} }

type keptDisk struct {
	vfs.OS
	link *Link
}

func (d keptDisk) Lock(path string) (_ io.Closer, err error) {
	if l := d.link; l.lock == none {
		l.lock, err = vfs.LockForGood(path)
		l.newLock = err == nil
	}
	return io.NopCloser(nil), err
}

// Opened says that the store is open, and waits for the device. It reports false if the mount failed.
func (l *Link) Opened() bool {
	m := message{Kind: opened}
	if l.newLock {
		m.fds = []int{l.lock}
	}
	send(workerSocket, m)
	select {
	case m = <-l.replies:
		if l.files.Device, l.files.Intake = m.fds[0], m.fds[1]; len(m.fds) > 2 {
			l.listener = m.fds[2]
		}
		return true
	case <-l.stopping:
		return false
	}
}

// Restored says that the open files have been taken over.
func (*Link) Restored() { send(workerSocket, message{Kind: restored}) }

// Serving says that the mount works. At a reload, the process exits as soon as freeze returns.
func (l *Link) Serving(freeze func()) {
	l.freeze = freeze
	send(workerSocket, message{Kind: serving})
	close(l.serving)
}

// Stopping is closed when the keeper wants the daemon to stop.
func (l *Link) Stopping() <-chan struct{} { return l.stopping }

// ask sends a request. Until this worker serves, the keeper expects only the steps of its start.
func (l *Link) ask(m message) {
	<-l.serving
	send(workerSocket, m)
}

func (l *Link) forward(notice []byte) { l.ask(message{Kind: askNotice, Notice: notice}) }

// Detach has the keeper unmount lazily. If a worker did that, and was killed while the kernel
// waited for its own answer, it could never exit.
func (l *Link) Detach() error {
	l.ask(message{Kind: askDetach})
	select {
	case m := <-l.replies:
		return m.err()
	case <-l.alone:
		return l.work.Detach()
	}
}

// Reload implements node.Daemon.
func (l *Link) Reload(request uint64, change string) error {
	l.ask(message{Kind: askReload, Request: request, Change: change})
	answer := <-l.answerTo(request)
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.reloads, request)
	return answer.err()
}

func (l *Link) answerTo(request uint64) chan message {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.reloads[request] == nil {
		l.reloads[request] = make(chan message, 1)
	}
	return l.reloads[request]
}

// ExitIfAlone exits if the keeper has died or is dying, which listen may not know yet.
func (l *Link) ExitIfAlone() {
	if !l.changing.Load() && (unix.Getppid() != l.about.PID || isDying(l.about.PID)) {
		syscall.Exit(1)
	}
}

// Exit ends the worker, and with it the daemon unless the worker had not started. err may be nil.
func (*Link) Exit(err error) {
	send(workerSocket, message{Kind: finished, Failure: textOf(err)})
	syscall.Exit(0)
}

// isDying reports whether a process has been sent SIGKILL. kill(2) returns well before it is gone.
func isDying(pid int) bool {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	_, line, _ := strings.Cut(string(status), "ShdPnd:")
	var pending uint64
	_, _ = fmt.Sscanf(line, "%x", &pending)
	return pending&(1<<(unix.SIGKILL-1)) != 0
}
