package keeper

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// candidatePatience is how long a new program gets to prepare, and at least how long to start.
	candidatePatience = 10 * time.Second
	// retirePatience outlasts a write to a cluster, by default.
	retirePatience = 35 * time.Second
	keptReloads    = 16
)

// reload moves the mount to the program on disk. The request that asks for it outlives the worker, so
// the next one asks again, and is given the result. An error means that no worker can start.
func (k *Keeper) reload(request uint64, change string) error {
	isAnswer := func(m message) bool { return m.Request == request }
	if !slices.ContainsFunc(k.Reloads, isAnswer) {
		undo, err := k.Host.Amend(change)
		if err != nil {
			k.tell(message{Kind: reloaded, Request: request, Failure: err.Error()})
			return nil
		}
		k.Reloads = append(k.Reloads[max(0, len(k.Reloads)+1-keptReloads):], message{Kind: reloaded, Request: request})
		asker, err := k.Worker, k.replaceWorker()
		if err != nil {
			undo()
			err = fmt.Errorf("%s cannot serve the mount, so the old program goes on: %w", k.Program, err)
		} else if err = k.exec(); err != nil {
			err = fmt.Errorf("%s serves the mount, but the keeper is still the old program: %w", k.Program, err)
		}
		k.Logger.Error("the reload failed", "cause", err.Error())
		if k.Reloads[len(k.Reloads)-1].Failure = err.Error(); k.Worker == nil {
			return k.restart(nil)
		} else if k.Worker != asker {
			return nil
		}
	}
	k.tell(k.Reloads[slices.IndexFunc(k.Reloads, isAnswer)])
	return nil
}

var errStopping = errors.New("the daemon is stopping")

// replaceWorker leaves the old worker alone unless the new program is known to run, and to take this state.
func (k *Keeper) replaceWorker() error {
	binary, err := openBinary(k.Program)
	if err != nil {
		return err
	}
	defer func() { closeAll(binary) }()
	candidate, err := k.prepare(binary, time.Now().Add(candidatePatience))
	if err != nil {
		return err
	}
	if k.stopping {
		_ = k.reap(candidate)
		return errStopping
	}
	// What else the old worker asks for meanwhile, the next will ask for again.
	k.tell(message{Kind: retire})
	for deadline := time.Now().Add(retirePatience); k.Worker != nil; {
		_, _ = k.next(k.Worker, deadline)
	}
	if _, err = k.start(candidate, nil, time.Now().Add(max(candidatePatience, 10*k.LongestStart))); err == nil {
		k.Binary, binary = binary, k.Binary
	}
	return err
}

// exec turns this process into the new program. It returns only if that fails.
func (k *Keeper) exec() error {
	saved, err := k.save()
	if err != nil {
		return err
	}
	defer saved.Close()
	k.tell(message{Kind: changing})
	defer k.tell(message{Kind: changed})
	k.releaseSignals() // one that was caught would be forgotten
	defer k.catchSignals()
	if k.stopping {
		return errStopping
	}
	inherited := append(k.descriptors(), int(saved.Fd()))
	setCloseOnExec(inherited, 0)
	defer setCloseOnExec(inherited, unix.FD_CLOEXEC)
	return syscall.Exec(pathOf(k.Binary), os.Args, append(os.Environ(), fmt.Sprint(keeperVariable, "=", saved.Fd())))
}

func setCloseOnExec(fds []int, flag int) {
	for _, fd := range fds {
		_, _ = unix.FcntlInt(uintptr(fd), unix.F_SETFD, flag) // it fails only for none
	}
}

// Inherit returns the keeper that this process was before a reload, and fills in config.
func Inherit(config any) (*Keeper, error) {
	k, err := newKeeper(config)
	if err != nil {
		return nil, err
	}
	k.catchSignals()
	fd, err := strconv.Atoi(os.Getenv(keeperVariable))
	if err == nil {
		err = errors.Join(k.load(fd), os.Unsetenv(keeperVariable))
	}
	if err != nil {
		return nil, err
	}
	setCloseOnExec(k.descriptors(), unix.FD_CLOEXEC)
	k.tell(message{Kind: changed})
	return k, nil
}

// Resume is Run for a keeper that Inherit returned.
func (k *Keeper) Resume() error {
	go k.forwardNotices(k.Device)
	return k.keep()
}
