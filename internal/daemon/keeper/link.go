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
	"time"

	"golang.org/x/sys/unix"

	"topicfs/fs/device"
	"topicfs/internal/daemon/stash"
	"topicfs/internal/sys/stall"
	"topicfs/internal/sys/vfs"
)

// Work is the daemon's part of a worker's process.
type Work interface {
	// Check looks for what would keep this worker from starting. It must change nothing, since at a
	// reload the old worker still serves. first means that the mount is yet to be made.
	Check(first bool) error
	// Detach does what Host.Detach does. It is called only if the keeper has gone.
	Detach() error
}

// Link is a worker's connection to its keeper. The worker must call Opened, Restored and Serving in
// that order, and end with Exit.
type Link struct {
	// These are set while the worker starts, and do not change once it serves.
	work         Work
	keeper       state
	openMessage  message
	serveMessage message
	stash        *stash.Stash
	newLock      int // is the data directory's lock if this worker was the one to take it, or else none
	beforeRetire func()

	isSlow   atomic.Pointer[func() bool] // is nil until WatchForDeadlock is called
	deadlock stall.Deadlock              // belongs to listen

	replies  chan message  // gets the keeper's open, serve and detached
	helpers  chan message  // gets its helped
	reloads  sync.Map      // has a chan error for each FUSE request that waits for a reload, by its id
	serving  chan struct{} // is closed once the keeper has been told that this worker serves
	stopping chan struct{}
	// While the keeper execs it cannot catch a stop signal, and so dies of one. This worker then
	// closes alone, and stops in good order by itself.
	keeperChanging atomic.Bool
	alone          chan struct{}
	unmounter      int // is the socket to the helper that then unmounts; it may be used once alone is closed
}

// Connect fills in what config points to, and returns once this worker may open the store. If the
// worker cannot start, Connect ends the process.
func Connect(work Work, config any) *Link {
	TakeOwnName()
	closeAll(workerBinary)
	unix.CloseOnExec(workerSocket)
	l := &Link{
		work:      work,
		newLock:   none,
		replies:   make(chan message, 1),
		helpers:   make(chan message, 1),
		unmounter: none,
		serving:   make(chan struct{}),
		stopping:  make(chan struct{}),
		alone:     make(chan struct{}),
	}
	if err := l.keeper.load(workerState, config); err != nil {
		// A keeper whose state cannot be read may not be able to read a message either. But every
		// keeper quotes the first line that a failed worker has printed.
		fmt.Fprintln(os.Stderr, err)
		syscall.Exit(1)
	}
	if err := work.Check(l.First()); err != nil {
		l.Exit(err)
	}
	go l.listen()
	go l.leaveSignalsToKeeper(StopSignals())
	send(workerSocket, message{Kind: prepared})
	l.openMessage = <-l.replies
	kept, err := stash.Open(stash.Files{l.openMessage.fd(stashFd), l.openMessage.fd(spareStashFd)})
	if err != nil {
		l.Exit(err)
	}
	l.stash = kept
	return l
}

// listen ignores kinds of message that it does not know, so that a later release can add some.
func (l *Link) listen() {
	beginStopping := sync.OnceFunc(func() { close(l.stopping) })
	buffer := make([]byte, maxMessage)
	for {
		sleepUntilReadable([]unix.PollFd{readable(workerSocket)}, noDeadline)
		m, err := receive(workerSocket, buffer)
		if err != nil {
			break
		}
		switch m.Kind {
		case open, serve, detached:
			l.replies <- m
		case helped:
			l.helpers <- m
		case changing, changed:
			closeAll(l.unmounter)
			l.unmounter = m.fd(helperFd)
			l.keeperChanging.Store(m.Kind == changing)
		case stop:
			beginStopping()
		case ping:
			l.answerPing()
		case retire:
			go l.retire()
		case reloaded:
			if answer, found := l.reloads.LoadAndDelete(m.Request); found {
				answer.(chan error) <- m.err()
			}
		}
	}
	if !l.keeperChanging.Load() {
		syscall.Exit(1)
	}
	signal.Ignore(syscall.SIGPIPE) // The keeper was the one that read this worker's output.
	close(l.alone)
	beginStopping()
}

// leaveSignalsToKeeper puts off the first stop signal. pkill and the end of a login send one to the keeper
// too, which then stops this worker in good order. A signal that was for this process alone ends it.
func (l *Link) leaveSignalsToKeeper(signals chan os.Signal) {
	const keeperPatience = 2 * time.Second
	received := <-signals
	select {
	case <-l.stopping:
	case <-time.After(keeperPatience):
		signal.Reset(received)
		_ = unix.Kill(os.Getpid(), received.(syscall.Signal))
	}
}

func (l *Link) retire() {
	<-l.serving
	l.beforeRetire()
	syscall.Exit(0)
}

// First reports whether this is the first worker, for which the mount is yet to be made.
func (l *Link) First() bool { return l.keeper.Device == none }

// KeeperPID returns the keeper's process id, which is the daemon's for as long as the mount lasts.
func (l *Link) KeeperPID() int { return l.keeper.PID }

// Restarts returns how many workers have died. Those that retired for a reload do not count.
func (l *Link) Restarts() int { return l.openMessage.Restarts }

// Death returns how the last worker died, or nil if there was none or it retired.
func (l *Link) Death() error { return l.openMessage.err() }

// Stash returns what the last worker has left, which this one must keep up to date for the next.
func (l *Link) Stash() *stash.Stash { return l.stash }

// Disk returns the real disk, except that the keeper holds the data directory's lock. So no other
// process can take the directory between two workers.
func (l *Link) Disk() vfs.FS { return keptDisk{link: l} }

type keptDisk struct {
	vfs.OS
	link *Link
}

func (d keptDisk) Lock(path string) (io.Closer, error) {
	if d.link.openMessage.fd(lockFd) == none && d.link.newLock == none {
		fd, err := vfs.LockForGood(path)
		if err != nil {
			return nil, err
		}
		d.link.newLock = fd
	}
	return io.NopCloser(nil), nil
}

// Opened tells the keeper that the store is open, and waits for the device. It reports false if the
// mount could not be made.
func (l *Link) Opened() bool {
	send(workerSocket, message{Kind: opened, fds: map[string]int{lockFd: l.newLock}})
	select {
	case l.serveMessage = <-l.replies:
		return true
	case <-l.stopping:
		return false
	}
}

// Device returns the connection to the kernel, once Opened has reported true.
func (l *Link) Device() device.Options {
	return device.Options{
		Device:     l.serveMessage.fd(deviceFd),
		Intake:     l.serveMessage.fd(intakeFd),
		Stash:      l.stash,
		AfterCrash: l.Death() != nil,
		Forward:    func(notification []byte) { l.ask(message{Kind: askNotify, Notification: notification}) },
	}
}

// Listener returns the socket that was given to Keeper.HoldListener, once Opened has reported true.
func (l *Link) Listener() int { return l.serveMessage.fd(listenerFd) }

// Restored tells the keeper that the open files have been taken over.
func (*Link) Restored() { send(workerSocket, message{Kind: restored}) }

// Serving tells the keeper that the mount works. At a reload, beforeRetire is called while requests
// are still being served, and the process exits as soon as it returns.
func (l *Link) Serving(beforeRetire func()) {
	l.beforeRetire = beforeRetire
	send(workerSocket, message{Kind: serving})
	close(l.serving)
}

// Served is closed once Serving has been called. From then on, a reload that started this worker has succeeded.
func (l *Link) Served() <-chan struct{} { return l.serving }

// Stopping is closed when the keeper wants the daemon to stop.
func (l *Link) Stopping() <-chan struct{} { return l.stopping }

// ask sends a message once this worker serves. Until then the keeper expects only the steps of its start.
func (l *Link) ask(m message) {
	<-l.serving
	send(workerSocket, m)
}

// Detach has the keeper unmount lazily. An unmount can send a request to the worker. If the worker
// itself unmounted, and was killed while it waited for its own answer, it could never exit.
func (l *Link) Detach() error {
	l.ask(message{Kind: askDetach})
	select {
	case m := <-l.replies:
		return m.err()
	case <-l.alone:
		return l.work.Detach()
	}
}

// Reload asks the keeper for a reload, on behalf of the FUSE request with that id. If the reload
// goes ahead, this process exits. The next worker calls Reload for the same request, and gets the result.
func (l *Link) Reload(request uint64, change string) error {
	file, err := fileInMemory([]byte(change))
	if err != nil {
		return err
	}
	defer file.Close()
	answer := make(chan error, 1)
	l.reloads.Store(request, answer)
	l.ask(message{Kind: askReload, Request: request, fds: map[string]int{changeFd: int(file.Fd())}})
	return <-answer
}

// ExitIfAlone exits if the keeper has died or is dying. The worker would soon do that anyway, once
// the keeper's socket has closed.
func (l *Link) ExitIfAlone() {
	if l.keeperChanging.Load() {
		return
	}
	if unix.Getppid() != l.keeper.PID || isDying(l.keeper.PID) {
		syscall.Exit(1)
	}
}

// isDying reports whether a process has been sent SIGKILL. kill(2) returns well before it has gone.
func isDying(pid int) bool {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	_, line, _ := strings.Cut(string(status), "ShdPnd:")
	var pending uint64
	_, _ = fmt.Sscanf(line, "%x", &pending)
	return pending&(1<<(unix.SIGKILL-1)) != 0
}

// Exit ends the worker. If it was serving, the daemon ends too, with err as its result. Otherwise
// err says why this worker could not start.
func (*Link) Exit(err error) {
	send(workerSocket, message{Kind: finished, Failure: failureOf(err)})
	syscall.Exit(0)
}
