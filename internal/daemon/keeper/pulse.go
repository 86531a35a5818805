package keeper

import (
	"errors"
	"fmt"
	"time"

	"golang.org/x/sys/unix"

	"topicfs/internal/sys/failpoint"
	"topicfs/internal/sys/stall"
)

const (
	// A worker has hung once it has left a ping unanswered for missedBeats beats. Beats are counted,
	// not time, so that a pause of the keeper or of the whole machine is not held against it.
	missedBeats = 4
	// stacksPatience is how long a worker that has hung gets to print its stacks.
	stacksPatience = 2 * time.Second
)

var errDeadlock = errors.New("it was deadlocked")

// beat returns the time between two pings.
func beat() time.Duration {
	if failpoint.IsSet(failpoint.Impatient) {
		return 300 * time.Millisecond
	}
	return 3 * time.Second
}

// pulse is what the keeper knows of a worker's answers to its pings.
type pulse struct {
	nextBeat time.Time
	waited   int  // counts the beats since the unanswered ping was sent, including that one
	excused  bool // means that the log has said that the worker waits for a disk
}

// takePulse pings w if it is time to, and returns an error if w has hung.
func (k *Keeper) takePulse(w *process) error {
	p := &w.pulse
	if time.Now().Before(p.nextBeat) {
		return nil
	}
	isFirst := p.nextBeat.IsZero()
	p.nextBeat = time.Now().Add(beat())
	switch {
	case isFirst:
		return nil
	case p.waited == 0:
		send(w.Socket, message{Kind: ping})
	case stall.Of(w.PID) == stall.OnDisk:
		// Another worker would wait for the same disk, and could not start before this one had gone.
		if !p.excused {
			k.logger.Warn("the worker waits for a disk, and callers are waiting", "worker_pid", w.PID)
		}
		p.excused = true
		p.waited = 0
	case p.waited >= missedBeats:
		return fmt.Errorf("it had not answered for %v", missedBeats*beat())
	}
	p.waited++
	return nil
}

// endHung has a worker that has hung print its stacks, and reaps it. It returns cause.
func (k *Keeper) endHung(w *process, cause error) error {
	k.logger.Error("the worker has hung; its stacks follow, if it can print them", "cause", cause.Error(), "worker_pid", w.PID)
	_ = unix.Kill(w.PID, unix.SIGQUIT)
	_ = unix.Kill(w.PID, unix.SIGCONT)
	for deadline := time.Now().Add(stacksPatience); time.Now().Before(deadline); {
		if !k.poll(w, deadline) {
			continue
		}
		// Its last messages are dropped. The next worker will ask for the same things again.
		if _, err := receive(w.Socket, k.buffer[:]); err != nil {
			break
		}
	}
	_ = k.reap(w)
	return cause
}

// WatchForDeadlock has the worker look for a deadlock at each ping at which isSlow reports true, and
// at each one while it stops. isSlow is called at every ping.
func (l *Link) WatchForDeadlock(isSlow func() bool) { l.isSlow.Store(&isSlow) }

// answerPing is called only by listen.
func (l *Link) answerPing() {
	var err error
	isSlow := l.isSlow.Load()
	switch {
	case isSlow == nil:
	case !(*isSlow)() && !l.isStopping():
		l.deadlock.Forget()
	case l.deadlock.Look():
		err = errDeadlock
	}
	send(workerSocket, message{Kind: pong, Failure: failureOf(err)})
}

func (l *Link) isStopping() bool {
	select {
	case <-l.stopping:
		return true
	default:
		return false
	}
}
