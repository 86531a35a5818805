package keeper

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// candidatePatience is how long a worker of a new program gets to prepare. It then gets at least
	// as long again to take over.
	candidatePatience = 10 * time.Second
	// retirePatience is how long the old worker gets to finish its writes. It is longer than the
	// default timeout of a write to a cluster.
	retirePatience = 35 * time.Second
	keptReloads    = 16
)

var errStopping = errors.New("the daemon is stopping")

// NoListener stands for the socket of a daemon that does not listen.
const NoListener = none

// Amendment is a change to the config that is on trial.
type Amendment struct {
	// Listener is the socket for the workers from now on. If it is not the old one, the keeper closes one of the two at the end.
	Listener int
	// End is told whether a worker now serves with the change. If none does, it puts the old config back.
	End func(isKept bool)
}

// reload moves the mount to the program that is now on disk. An error means that no worker can start.
//
// The FUSE request that asks for a reload outlives the old worker, so the new worker asks again on
// its behalf. That is why the answer is kept in k.Reloads, and given when the same request comes back.
func (k *Keeper) reload(request uint64, change string) error {
	for _, answer := range k.Reloads {
		if answer.Request == request {
			k.tell(answer)
			return nil
		}
	}
	if k.stopping {
		k.tell(message{Kind: reloaded, Request: request, Failure: errStopping.Error()})
		return nil
	}
	amendment, err := k.host.Amend(change, k.Listener)
	if err != nil {
		k.tell(message{Kind: reloaded, Request: request, Failure: err.Error()})
		return nil
	}
	// The answer is noted as a success beforehand, since a successful exec does not return.
	if len(k.Reloads) >= keptReloads {
		k.Reloads = k.Reloads[1:]
	}
	k.Reloads = append(k.Reloads, message{Kind: reloaded, Request: request})
	asker := k.Worker
	err = k.changeProgram(amendment)

	k.logger.Error("the reload failed", "cause", err.Error())
	answer := &k.Reloads[len(k.Reloads)-1]
	answer.Failure = err.Error()
	switch k.Worker {
	case nil:
		return k.restart(nil)
	case asker:
		k.tell(*answer)
	}
	return nil
}

// changeProgram replaces the worker, and then this process. It returns only if that fails.
func (k *Keeper) changeProgram(amendment Amendment) error {
	if err := k.try(amendment); err != nil {
		return fmt.Errorf("%s cannot serve the mount, so the old program goes on: %w", k.Program, err)
	}
	err := k.exec()
	return fmt.Errorf("%s serves the mount, but the keeper is still the old program: %w", k.Program, err)
}

// try replaces the worker with one that has the amendment, or else takes the amendment back.
func (k *Keeper) try(amendment Amendment) error {
	spare := k.Listener
	k.Listener = amendment.Listener
	err := k.replaceWorker()
	amendment.End(err == nil)
	if err != nil {
		k.Listener, spare = spare, k.Listener
	}
	if spare != k.Listener {
		closeAll(spare)
	}
	return err
}

// replaceWorker leaves the old worker alone until the new program has run and has read the keeper's state.
func (k *Keeper) replaceWorker() error {
	binary, err := openBinary(k.Program)
	if err != nil {
		return err
	}
	if err := k.replaceWorkerWith(binary); err != nil {
		closeAll(binary)
		return err
	}
	closeAll(k.Binary)
	k.Binary = binary
	return nil
}

func (k *Keeper) replaceWorkerWith(binary int) error {
	candidate, err := k.prepare(binary, time.Now().Add(candidatePatience))
	if err != nil {
		return err
	}
	if k.stopping {
		_ = k.reap(candidate)
		return errStopping
	}
	k.tell(message{Kind: retire})
	deadline := time.Now().Add(retirePatience)
	for k.Worker != nil {
		// The old worker's last messages are dropped. The next worker will ask for the same things again.
		_, _ = k.next(k.Worker, deadline)
	}
	patience := max(candidatePatience, 10*k.LongestStart)
	_, err = k.handOver(candidate, nil, time.Now().Add(patience))
	return err
}

// exec turns this process into the program that k.Binary is open on. It returns only if that fails.
func (k *Keeper) exec() error {
	// A stop signal that was caught just before the exec would be forgotten. So signals are left to
	// kill the keeper for that moment, and the worker is told to finish the stop alone if one does.
	k.giveHelper(Unmounter, changing)
	defer k.tell(message{Kind: changed})
	k.releaseSignals()
	defer k.catchSignals()
	if k.stopping {
		return errStopping
	}
	saved, err := k.save(k.config)
	if err != nil {
		return err
	}
	defer saved.Close()
	inherited := append(k.descriptors(), int(saved.Fd()))
	setDescriptorFlags(inherited, 0)
	defer setDescriptorFlags(inherited, unix.FD_CLOEXEC)
	return syscall.Exec(pathOf(k.Binary), os.Args, append(os.Environ(), fmt.Sprint(keeperVariable, "=", saved.Fd())))
}

func setDescriptorFlags(fds []int, flags int) {
	for _, fd := range fds {
		_, _ = unix.FcntlInt(uintptr(fd), unix.F_SETFD, flags) // This fails only if fd is none.
	}
}

// Inherit returns the keeper that this process was before a reload, and fills in what config points to.
func Inherit(config any) (*Keeper, error) {
	k, err := newKeeper(config)
	if err != nil {
		return nil, err
	}
	k.catchSignals()
	TakeOwnName()
	fd, err := strconv.Atoi(os.Getenv(keeperVariable))
	if err != nil {
		return nil, err
	}
	if err := os.Unsetenv(keeperVariable); err != nil {
		return nil, err
	}
	if err := k.load(fd, config); err != nil {
		return nil, err
	}
	setDescriptorFlags(k.descriptors(), unix.FD_CLOEXEC)
	for _, pid := range k.Helpers {
		go k.awaitHelper(pid)
	}
	k.tell(message{Kind: changed})
	return k, nil
}

// Resume takes the place of Run for a keeper that Inherit returned.
func (k *Keeper) Resume(host Host) error {
	k.setHost(host)
	return k.keep()
}
