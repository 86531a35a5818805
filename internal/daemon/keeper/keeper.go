package keeper

import (
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"topicfs/fs/device"
	"topicfs/internal/daemon/stash"
	"topicfs/internal/monitor"
)

const (
	// The keeper gives up when this many workers in a row have failed to start, over at least this long.
	startAttempts = 5
	startPatience = 3 * time.Second
	// A worker that takes this long to start is mentioned in the log. It is not killed: it may be
	// recovering a large log, and the next would only begin again.
	slowStart = 5 * time.Second
	// A worker that ends by itself within this time delays the next, up to maxPause.
	shortLife = time.Second
	maxPause  = 250 * time.Millisecond
)

// Host is what a keeper leaves to the daemon.
type Host interface {
	// Mount is called once the first worker has opened the store. It returns the device.
	Mount() (device int, err error)
	// Ready is called once the mount works.
	Ready() error
	// Detach unmounts lazily. It runs in a goroutine of its own, and may be called again.
	Detach() error
	// Amend changes the config for a reload.
	Amend(change string) (undo func(), err error)
	// Abort has the kernel fail all requests, if that can be done.
	Abort()
}

// Keeper keeps a worker running. The caller sets the exported fields before Run or Resume, and
// from then on all of it belongs to that call's goroutine.
type Keeper struct {
	Host   Host
	Log    io.Writer // takes what the workers print
	Logger *slog.Logger

	state
	buffer         [maxMessage]byte
	posted         chan func()
	bell           int // an eventfd, which says that something is posted
	notices        chan []byte
	releaseSignals func()
	stopping       bool
	started        time.Time     // when the latest worker was told to open the store
	pause          time.Duration // before the next restart
}

func newKeeper(config any) (k *Keeper, err error) {
	k = &Keeper{posted: make(chan func(), 16), notices: make(chan []byte, 1024)}
	k.state = state{config: config, PID: os.Getpid(), Device: none, Lock: none, Listener: none}
	k.bell, err = unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK)
	return k, err
}

// New returns a keeper with no mount yet. config points to what each worker, and the keeper's own
// next program, must know. Each is sent its exported fields, as they are at that time.
func New(config any, mountpoint string) (*Keeper, error) {
	k, err := newKeeper(config)
	k.Mountpoint = mountpoint
	errs := [5]error{err}
	k.Program, errs[1] = Program()
	k.Binary, errs[2] = openBinary(ownBinary)
	k.Intake, errs[3] = device.NewIntake()
	k.Stash, errs[4] = stash.NewFiles()
	if err := errors.Join(errs[:]...); err != nil {
		return nil, fmt.Errorf("cannot start the daemon: %w", err)
	}
	return k, nil
}

// Hold has the keeper keep a listening socket, for each worker in turn. It comes before Run.
func (k *Keeper) Hold(listener int, address string) { k.Listener, k.Listen = listener, address }

// Run mounts, and returns when the mount is gone and the store is on disk.
func (k *Keeper) Run() error {
	w, err := k.prepare(k.Binary, time.Time{})
	if err == nil {
		_, err = k.start(w, nil, time.Time{})
	}
	if err != nil {
		if k.Device != none {
			closeAll(k.Device)
			err = errors.Join(err, k.Host.Detach())
		}
		if _, explained := errors.AsType[ownWords](err); !explained {
			err = fmt.Errorf("the worker did not start: %w", err)
		}
		return err
	}
	go k.forwardNotices(k.Device)
	if err = k.Host.Ready(); err != nil {
		k.stop("the start failed")
	}
	return errors.Join(err, k.keep())
}

// ownWords is a failure that says what failed, as opposed to how a process ended.
type ownWords struct{ error }

func (o ownWords) Unwrap() error { return o.error }

// keep serves the worker's requests, and replaces it when it dies, until one has finished.
func (k *Keeper) keep() error {
	for {
		m, death := k.next(k.Worker, time.Time{})
		var err error
		switch {
		case death != nil:
			err = k.restart(death)
		case m.Kind == finished:
			_ = k.reap(k.Worker)
			return m.err()
		case m.Kind == askReload:
			err = k.reload(m.Request, m.Change)
		case m.Kind == askDetach:
			k.detach()
		case m.Kind == askNotice && len(k.notices) < cap(k.notices): // if one is dropped, a name is only kept longer
			k.notices <- m.Notice
		}
		if err != nil {
			// Unless it was to stop, the dead mount stays, so that writers get errors and do not fill the directory under it.
			k.Logger.Error("giving up: no worker can start", "cause", err.Error())
			if k.Host.Abort(); k.stopping {
				closeAll(k.Device)
				err = errors.Join(err, k.Host.Detach())
			}
			return fmt.Errorf("no worker can start: %w", err)
		}
	}
}

// prepare returns a worker that is ready to start, and has changed nothing yet.
func (k *Keeper) prepare(binary int, deadline time.Time) (*worker, error) {
	w, err := k.spawn(binary)
	if err != nil {
		return nil, err
	}
	_, err = k.expect(w, prepared, deadline)
	if _, explained := errors.AsType[ownWords](err); err != nil && !explained && w.firstLine != nil {
		err = fmt.Errorf("%w, and printed %q", err, w.firstLine)
	}
	return w, err
}

// expect waits for a worker that is starting to take a step. If it returns an error, w is reaped.
func (k *Keeper) expect(w *worker, step kind, deadline time.Time) (message, error) {
	m, err := k.next(w, deadline)
	if err != nil || m.Kind == step {
		return m, err
	}
	if _ = k.reap(w); m.Failure == "" {
		return m, fmt.Errorf("it said %q in place of %q", m.Kind, step)
	}
	return m, ownWords{m.err()}
}

// start has a prepared worker take over. No other may be alive. death is how the last one died, if
// it did. If start fails, w is reaped, and couldStart says whether it had got as far as the requests.
func (k *Keeper) start(w *worker, death error, deadline time.Time) (couldStart bool, err error) {
	k.started = time.Now()
	defer time.AfterFunc(slowStart, func() { k.Logger.Warn("the worker is slow to start, and callers are waiting", "worker_pid", w.PID) }).Stop()
	opening := message{Kind: open, Restarts: k.Restarts, fds: []int{k.Stash[0], k.Stash[1]}}
	if k.Lock != none {
		opening.fds = append(opening.fds, k.Lock)
	}
	if death != nil {
		opening.Failure = death.Error()
	}
	send(w.Socket, opening)
	m, err := k.expect(w, opened, deadline)
	if err != nil {
		return false, err
	}
	if len(m.fds) > 0 {
		k.Lock = m.fds[0]
	}
	if k.Device == none {
		if err := k.mount(); err != nil {
			send(w.Socket, message{Kind: stop}) // so that it closes the store
			_, _ = k.expect(w, serving, time.Time{})
			return false, ownWords{err}
		}
	}
	handover := message{Kind: serve, fds: []int{k.Device, k.Intake}}
	if k.Listener != none {
		handover.fds = append(handover.fds, k.Listener)
	}
	send(w.Socket, handover)
	if _, err := k.expect(w, restored, deadline); err != nil {
		return false, err
	}
	if _, err := k.expect(w, serving, deadline); err != nil {
		return true, err
	}
	k.Worker, k.LongestStart = w, max(k.LongestStart, time.Since(k.started))
	if k.stopping {
		k.tell(message{Kind: stop})
	}
	return true, nil
}

func (k *Keeper) mount() error {
	k.catchSignals()
	fd, err := k.Host.Mount()
	if err == nil {
		k.Device = fd
	}
	return err
}

// restart starts workers until one serves. death is how the last one died, or nil if it retired.
func (k *Keeper) restart(death error) error {
	for failures, since := 0, time.Now(); ; {
		if death != nil {
			k.Restarts++
			k.Logger.Error("the worker has died; starting another", "cause", death.Error(), "restarts", k.Restarts)
			k.slowDown(failures > 0 || !errors.Is(death, errKilled) && time.Since(k.started) < shortLife)
		}
		w, err := k.prepare(k.Binary, time.Time{})
		couldStart := false
		if err == nil {
			couldStart, err = k.start(w, death, time.Time{})
		}
		if death = err; err == nil {
			return nil
		} else if couldStart { // a request killed it, and each such request is soon refused
			failures, since = 0, time.Now()
		} else if failures++; failures >= startAttempts && time.Since(since) >= startPatience || errors.Is(err, errLate) {
			return err
		}
	}
}

// slowDown waits longer each time, for as long as workers keep failing at once.
func (k *Keeper) slowDown(failing bool) {
	if !failing {
		k.pause = 0
		return
	}
	time.Sleep(k.pause)
	k.pause = min(2*k.pause+time.Millisecond, maxPause)
}

func (k *Keeper) stop(cause string) {
	if !k.stopping {
		k.stopping = true
		k.Logger.Info("stopping", "cause", cause)
	}
	k.tell(message{Kind: stop})
}

// detach does not wait for the unmount, which may need an answer from a worker that is yet to be started.
func (k *Keeper) detach() {
	k.stop("unmounted")
	asker, fd := k.Worker, k.Device
	go func() {
		var err error
		if !device.HasEnded(fd) { // or else a new mount may have taken this one's number
			err = k.Host.Detach()
		}
		k.post(func() { send(asker.Socket, message{Kind: detached, Failure: textOf(err)}) })
	}()
}

func textOf(err error) string {
	if err == nil {
		return ""
	}
	return monitor.ErrorText(err)
}
