package keeper

import (
	"encoding/binary"
	"errors"
	"os"
	"os/signal"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// One goroutine does all of a keeper's reading, in next. So when the keeper execs, nothing is half
// read. Whatever the old program has not taken is still in the socket or the pipe for the new one.

var (
	noDeadline time.Time
	errLate    = errors.New("it did not answer in time")
)

// next returns the next message from w. Meanwhile it copies the workers' output, and runs what is
// posted. If w dies or hangs, or the deadline passes, it reaps w and returns the cause.
func (k *Keeper) next(w *process, deadline time.Time) (message, error) {
	for {
		// A daemon that was asked to stop must not wait for ever for a worker that does not start.
		if k.stopping && w != k.Worker && deadline.IsZero() {
			deadline = time.Now().Add(candidatePatience)
		}
		if !deadline.IsZero() && time.Now().After(deadline) {
			_ = k.reap(w)
			return message{}, errLate
		}
		if err := k.takePulse(w); err != nil {
			return message{}, k.endHung(w, err)
		}
		wake := w.pulse.nextBeat
		if !deadline.IsZero() && deadline.Before(wake) {
			wake = deadline
		}
		if !k.poll(w, wake) {
			continue
		}
		m, err := k.receiveFrom(w)
		switch {
		case m.Kind != pong:
			return m, err
		case m.Failure != "":
			return message{}, k.endHung(w, m.err())
		}
		w.pulse = pulse{nextBeat: w.pulse.nextBeat}
	}
}

// poll waits for any event, until the deadline at most. It reports whether w's socket can be
// read, and deals with the other events itself.
func (k *Keeper) poll(w *process, deadline time.Time) bool {
	workers := []*process{w}
	if k.Worker != nil && k.Worker != w {
		workers = append(workers, k.Worker)
	}
	watched := []unix.PollFd{readable(w.Socket), readable(k.postedEvent)}
	for _, worker := range workers {
		watched = append(watched, readable(worker.Output))
	}
	sleepUntilReadable(watched, deadline)
	for _, worker := range workers {
		worker.copyOutput(k.log, k.buffer[:])
	}
	k.runPosted()
	return watched[0].Revents != 0
}

func (k *Keeper) receiveFrom(w *process) (message, error) {
	m, err := receive(w.Socket, k.buffer[:])
	if err == nil {
		return m, nil
	}
	death := k.reap(w)
	if errors.Is(err, errIncompatible) {
		return m, explained{err}
	}
	return m, death
}

// tell sends a message to the worker that serves, if there is one.
func (k *Keeper) tell(m message) {
	if k.Worker != nil {
		send(k.Worker.Socket, m)
	}
}

// post has the keeper's goroutine run f. Any goroutine may call it.
func (k *Keeper) post(f func()) {
	k.posted <- f
	_, _ = unix.Write(k.postedEvent, binary.NativeEndian.AppendUint64(nil, 1))
}

func (k *Keeper) runPosted() {
	_, _ = unix.Read(k.postedEvent, make([]byte, 8))
	for len(k.posted) > 0 {
		f := <-k.posted
		f()
	}
}

// StopSignals returns a channel for the signals that ask a daemon to stop.
func StopSignals() chan os.Signal {
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGTERM, syscall.SIGINT)
	if !signal.Ignored(syscall.SIGHUP) { // Under nohup, SIGHUP must stay ignored.
		signal.Notify(signals, syscall.SIGHUP)
	}
	return signals
}

// catchSignals makes the first stop signal stop the daemon in good order. Later ones are caught and
// ignored, so that they cannot cut the last sync short. It sets releaseSignals, which undoes that,
// and acts on any signal that has been caught by then.
func (k *Keeper) catchSignals() {
	signals := StopSignals()
	done := make(chan struct{})
	go func() {
		defer close(done)
		if received, ok := <-signals; ok {
			k.post(func() { k.stop(received.String()) })
		}
	}()
	k.releaseSignals = func() {
		signal.Stop(signals)
		close(signals)
		<-done
		k.runPosted()
	}
}
