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

// One goroutine does all of a keeper's work, and waits only in next. So at an exec nothing is half
// read: what the old program has not taken is still in the socket or the pipe for the new one.

var errLate = errors.New("it did not answer in time")

// next returns the next message of w. Meanwhile it copies the workers' output, and runs what is posted.
// If w has died, or the deadline passes, it reaps w and returns the cause. A zero deadline never passes.
func (k *Keeper) next(w *worker, deadline time.Time) (message, error) {
	for {
		watched := []unix.PollFd{{Fd: int32(w.Socket)}, {Fd: int32(k.bell)}, {Fd: int32(w.Output)}}
		if k.Worker != nil {
			watched = append(watched, unix.PollFd{Fd: int32(k.Worker.Output)})
		}
		for i := range watched {
			watched[i].Events = unix.POLLIN
		}
		if k.stopping && w != k.Worker && deadline.IsZero() { // a stop must not wait for ever for a start
			deadline = time.Now().Add(candidatePatience)
		}
		timeout := -1
		if !deadline.IsZero() {
			if timeout = int(time.Until(deadline).Milliseconds()); timeout <= 0 {
				_ = k.reap(w)
				return message{}, errLate
			}
		}
		_, _ = unix.Poll(watched, timeout) // after a signal, it is only tried again
		if w.copyOutput(k.Log, k.buffer[:]); k.Worker != nil {
			k.Worker.copyOutput(k.Log, k.buffer[:])
		}
		k.runPosted()
		if watched[0].Revents != 0 {
			m, err := receive(w.Socket, &k.buffer)
			if err != nil {
				err = k.reap(w)
			}
			return m, err
		}
	}
}

func (k *Keeper) reap(w *worker) error {
	if k.Worker == w {
		k.Worker = nil
	}
	return w.reap(k.Log, k.buffer[:])
}

// tell sends a message to the worker that serves, if there is one.
func (k *Keeper) tell(m message) {
	if k.Worker != nil {
		send(k.Worker.Socket, m)
	}
}

// post has the keeper's goroutine run f.
func (k *Keeper) post(f func()) {
	k.posted <- f
	_, _ = unix.Write(k.bell, binary.NativeEndian.AppendUint64(nil, 1))
}

func (k *Keeper) runPosted() {
	_, _ = unix.Read(k.bell, make([]byte, 8))
	for len(k.posted) > 0 {
		(<-k.posted)()
	}
}

// StopSignals returns a channel for the signals that ask a daemon to stop.
func StopSignals() chan os.Signal {
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGTERM, syscall.SIGINT)
	if !signal.Ignored(syscall.SIGHUP) { // nohup ignores it, and that must hold
		signal.Notify(signals, syscall.SIGHUP)
	}
	return signals
}

// catchSignals turns a stop signal into a stop in good order. Later ones stay caught, so that they
// cannot cut the last sync short.
func (k *Keeper) catchSignals() {
	signals, done := StopSignals(), make(chan struct{})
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

// forwardNotices writes the workers' notices to the device. The kernel can hold such a write up
// until a worker has answered some request, so it has a goroutine of its own.
func (k *Keeper) forwardNotices(device int) {
	for notice := range k.notices {
		_, _ = unix.Write(device, notice) // the kernel may have forgotten the name already
	}
}
