package keeper

import (
	"errors"
	"fmt"
	"time"
)

const (
	// The keeper gives up when startAttempts workers in a row have failed to start, and it has
	// tried for at least startPatience.
	startAttempts = 5
	startPatience = 3 * time.Second
	// A worker that takes this long to start is mentioned in the log. It is not killed, since it may
	// be recovering a large log, and the next worker would only begin that again.
	slowStart = 5 * time.Second
	// If a worker ends by itself within shortLife, the keeper pauses before it starts the next.
	shortLife = time.Second
	maxPause  = 250 * time.Millisecond
)

// explained marks an error that says what failed, as opposed to one that only says how a process ended.
type explained struct{ error }

func (e explained) Unwrap() error { return e.error }

func isExplained(err error) bool {
	_, ok := errors.AsType[explained](err)
	return ok
}

// startWorker starts a worker of the running program. death and hadRestored are as for handOver.
func (k *Keeper) startWorker(death error) (hadRestored bool, err error) {
	w, err := k.prepare(k.Binary, noDeadline)
	if err != nil {
		return false, err
	}
	return k.handOver(w, death, noDeadline)
}

// prepare returns a new worker that has read the keeper's state, and has changed nothing yet.
func (k *Keeper) prepare(binary int, deadline time.Time) (*process, error) {
	w, err := k.spawn(binary)
	if err != nil {
		return nil, err
	}
	_, err = k.expect(w, prepared, deadline)
	if err != nil && !isExplained(err) && w.firstLine != nil {
		err = fmt.Errorf("%w, and printed %q", err, w.firstLine)
	}
	return w, err
}

// expect waits for a starting worker to take the next step. If it returns an error, w has been reaped.
func (k *Keeper) expect(w *process, step kind, deadline time.Time) (message, error) {
	m, err := k.next(w, deadline)
	if err != nil || m.Kind == step {
		return m, err
	}
	_ = k.reap(w)
	if m.Failure == "" {
		return m, fmt.Errorf("it said %q in place of %q", m.Kind, step)
	}
	return m, explained{m.err()}
}

// handOver has a prepared worker take over the mount. No other worker may be alive. death says how
// the last one died, and is nil if there was none or it retired.
//
// If handOver fails, w has been reaped. hadRestored then reports whether w had taken over the open
// files, which means that it died of an unanswered request and not of being unable to start.
func (k *Keeper) handOver(w *process, death error, deadline time.Time) (hadRestored bool, err error) {
	k.lastStart = time.Now()
	warning := time.AfterFunc(slowStart, func() {
		k.logger.Warn("the worker is slow to start, and callers are waiting", "worker_pid", w.PID)
	})
	defer warning.Stop()

	send(w.Socket, message{
		Kind:     open,
		Restarts: k.Restarts,
		Failure:  failureOf(death),
		fds:      map[string]int{stashFd: k.Stash[0], spareStashFd: k.Stash[1], lockFd: k.Lock},
	})
	m, err := k.expect(w, opened, deadline)
	if err != nil {
		return false, err
	}
	if k.Lock == none {
		k.Lock = m.fd(lockFd)
	}
	if k.Device == none {
		if err := k.mount(w); err != nil {
			return false, err
		}
	}

	send(w.Socket, message{Kind: serve, fds: map[string]int{deviceFd: k.Device, intakeFd: k.Intake, listenerFd: k.Listener}})
	if _, err := k.expect(w, restored, deadline); err != nil {
		return false, err
	}
	if _, err := k.expect(w, serving, deadline); err != nil {
		return true, err
	}
	k.Worker = w
	k.LongestStart = max(k.LongestStart, time.Since(k.lastStart))
	if k.stopping {
		k.tell(message{Kind: stop})
	}
	return true, nil
}

// mount makes the mount for the first worker. If that fails, the worker closes the store and is reaped.
func (k *Keeper) mount(first *process) error {
	k.catchSignals()
	fd, err := k.host.Mount()
	if err != nil {
		send(first.Socket, message{Kind: stop})
		_, _ = k.expect(first, serving, noDeadline) // It answers with finished instead.
		return explained{err}
	}
	k.Device = fd
	return nil
}

// restart starts workers until one serves. death says how the last one died, and is nil if it retired.
func (k *Keeper) restart(death error) error {
	failures := failedStarts{since: time.Now()}
	for {
		if death != nil {
			k.Restarts++
			k.logger.Error("the worker has died; starting another", "cause", death.Error(), "restarts", k.Restarts)
			diedAtOnce := !errors.Is(death, errKilled) && time.Since(k.lastStart) < shortLife
			time.Sleep(k.backoff.next(diedAtOnce || failures.count > 0))
		}
		hadRestored, err := k.startWorker(death)
		if err == nil {
			return nil
		}
		failures.add(time.Now(), hadRestored)
		if failures.areTooMany(time.Now()) || errors.Is(err, errLate) {
			return err
		}
		death = err
	}
}

// failedStarts counts the workers in a row that could not start.
type failedStarts struct {
	count int
	since time.Time
}

// add begins the count afresh for a worker that had restored the open files. A request killed that
// one, and a request that keeps doing so is soon refused.
func (f *failedStarts) add(now time.Time, hadRestored bool) {
	if hadRestored {
		*f = failedStarts{since: now}
	} else {
		f.count++
	}
}

func (f *failedStarts) areTooMany(now time.Time) bool {
	return f.count >= startAttempts && now.Sub(f.since) >= startPatience
}

// backoff gives the pause before each restart. That grows for as long as workers keep failing at once.
type backoff struct{ pause time.Duration }

func (b *backoff) next(failing bool) time.Duration {
	if !failing {
		b.pause = 0
		return 0
	}
	pause := b.pause
	b.pause = min(2*pause+time.Millisecond, maxPause)
	return pause
}
