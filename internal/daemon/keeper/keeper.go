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
)

// Host is the daemon's part of the keeper's process. It does all that concerns the mount point.
type Host interface {
	// Log returns where the workers' output goes, and the logger for the keeper's own messages.
	Log() (io.Writer, *slog.Logger)
	// Mount is called once the first worker has opened the store. It returns the FUSE device.
	Mount() (device int, err error)
	// Ready is called once the mount works.
	Ready() error
	// Detach unmounts lazily. It may be called from another goroutine, and more than once.
	Detach() error
	// Amend changes the config for a reload. listener is the socket that the keeper holds, or NoListener.
	Amend(change string, listener int) (Amendment, error)
	// Abort has the kernel fail all requests, if that can be done.
	Abort()
}

// Keeper keeps a worker running. It belongs to the goroutine that calls Run or Resume.
type Keeper struct {
	state
	config any
	host   Host
	log    io.Writer
	logger *slog.Logger

	buffer         [maxMessage]byte
	posted         chan func()
	postedEvent    int // is an eventfd that becomes readable when something is posted
	notifications  chan []byte
	releaseSignals func()
	stopping       bool
	lastStart      time.Time // is when the latest worker was told to open the store
	backoff        backoff
}

func newKeeper(config any) (*Keeper, error) {
	event, err := unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK)
	if err != nil {
		return nil, err
	}
	return &Keeper{config: config, posted: make(chan func(), 16), postedEvent: event, notifications: make(chan []byte, 1024)}, nil
}

// New returns a keeper that has no mount yet. config points to a struct in package handover's
// encoding. Each worker is given that as it is at the time, and so is the keeper's next program.
func New(config any, mountpoint string) (*Keeper, error) {
	k, err := newKeeper(config)
	if err != nil {
		return nil, err
	}
	k.state = state{Version: stash.Version, PID: os.Getpid(), Mountpoint: mountpoint, Device: none, Lock: none, Listener: none}
	k.escapeOOMKiller()
	if k.Program, err = Program(); err != nil {
		return nil, err
	}
	if k.Binary, err = openBinary(ownBinary); err != nil {
		return nil, err
	}
	if k.Intake, err = device.NewIntake(); err != nil {
		return nil, err
	}
	if k.Stash, err = stash.NewFiles(); err != nil {
		return nil, err
	}
	return k, nil
}

// HoldListener has the keeper give a listening socket to each worker in turn. It must come before Run.
func (k *Keeper) HoldListener(fd int) { k.Listener = fd }

func (k *Keeper) setHost(host Host) {
	k.host = host
	k.log, k.logger = host.Log()
}

// Run starts a worker and mounts. It returns when the mount is gone and the store is on disk.
func (k *Keeper) Run(host Host) error {
	k.setHost(host)
	if _, err := k.startWorker(nil); err != nil {
		if !isExplained(err) {
			err = fmt.Errorf("the worker did not start: %w", err)
		}
		return errors.Join(err, k.dropMount())
	}
	readyErr := host.Ready()
	if readyErr != nil {
		k.stop("the start failed")
	}
	return errors.Join(readyErr, k.keep())
}

// keep does what the worker asks for, and replaces it when it dies, until a worker has finished.
func (k *Keeper) keep() error {
	go k.forwardNotifications(k.Device)
	for {
		m, death := k.next(k.Worker, noDeadline)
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
		case m.Kind == askHelper:
			k.giveHelper(m.Role, helped)
		case m.Kind == askNotify:
			k.queueNotification(m.Notification)
		}
		if err != nil {
			return k.giveUp(err)
		}
	}
}

// giveUp leaves the dead mount in place, unless the daemon was asked to stop. Writers then get
// errors, instead of filling the directory that lies under the mount.
func (k *Keeper) giveUp(cause error) error {
	k.logger.Error("giving up: no worker can start", "cause", cause.Error())
	k.host.Abort()
	if k.stopping {
		cause = errors.Join(cause, k.dropMount())
	}
	return fmt.Errorf("no worker can start: %w", cause)
}

// dropMount unmounts, if there is a mount, when no worker serves it. It closes the device first, or
// else the unmount could wait for an answer that never comes.
func (k *Keeper) dropMount() error {
	if k.Device == none {
		return nil
	}
	closeAll(k.Device)
	return k.host.Detach()
}

func (k *Keeper) stop(cause string) {
	if !k.stopping {
		k.stopping = true
		k.logger.Info("stopping", "cause", cause)
	}
	k.tell(message{Kind: stop})
}

// detach unmounts in another goroutine. The unmount may need an answer from a worker, so the keeper
// must stay free to start one if this one dies.
func (k *Keeper) detach() {
	k.stop("unmounted")
	asker := k.Worker
	fd := k.Device
	go func() {
		var err error
		// Once the connection has ended, a new mount at the same path may have got its device number.
		if !device.HasEnded(fd) {
			err = k.host.Detach()
		}
		k.post(func() { send(asker.Socket, message{Kind: detached, Failure: failureOf(err)}) })
	}()
}

// queueNotification drops the notification if too many are waiting. The kernel then only remembers a name for longer.
func (k *Keeper) queueNotification(notification []byte) {
	select {
	case k.notifications <- notification:
	default:
	}
}

// forwardNotifications writes the workers' notifications to the device. It has a goroutine of its
// own, since the kernel can hold such a write up until a worker has answered some request.
func (k *Keeper) forwardNotifications(device int) {
	for notification := range k.notifications {
		_, _ = unix.Write(device, notification) // This fails if the kernel has forgotten the name already.
	}
}
