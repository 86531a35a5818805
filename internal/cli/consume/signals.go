package consume

import (
	"context"
	"os"
	"os/signal"
	"path/filepath"
	"runtime"
	"syscall"
	"time"

	"topicfs/internal/sys/stall"

	"golang.org/x/sys/unix"
)

// watchSignals returns a context that ends at SIGINT or SIGTERM. A second signal kills the process as usual.
func (c *Consumer) watchSignals(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, stop := signal.NotifyContext(ctx, syscall.SIGINT, syscall.SIGTERM)
	c.signals = make(chan os.Signal, 1)
	signal.Notify(c.signals, syscall.SIGINT, syscall.SIGTERM)
	context.AfterFunc(ctx, func() {
		stop()
		signal.Stop(c.signals)
	})
	return ctx, stop
}

// isStopped reports whether ctx has ended, or is about to for a signal that has been sent. Ctrl-C reaches the
// command too, which may exit with a good status before the signal has made its way to ctx.
func (c *Consumer) isStopped(ctx context.Context) bool {
	takePendingSignals()
	awaitOtherThreads()
	// Stop returns only once every signal that the runtime has taken is in its channels.
	flush := make(chan os.Signal, 1)
	signal.Notify(flush, syscall.SIGTERM)
	signal.Stop(flush)
	if len(c.signals) > 0 {
		<-ctx.Done()
	}
	return ctx.Err() != nil
}

// takePendingSignals does not leave them to the thread that the kernel has chosen, which may be waiting for a
// processor. A thread that unblocks a pending signal handles it at once.
func takePendingSignals() {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	var blocked, before unix.Sigset_t
	blocked.Val[0] = 1<<(syscall.SIGINT-1) | 1<<(syscall.SIGTERM-1)
	if unix.PthreadSigmask(unix.SIG_BLOCK, &blocked, &before) == nil {
		_ = unix.PthreadSigmask(unix.SIG_SETMASK, &before, nil)
	}
}

// awaitOtherThreads waits until each has been seen asleep, so none is halfway through taking a signal.
func awaitOtherThreads() {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	own, _ := os.Readlink("/proc/thread-self")
	threads, _ := os.ReadDir("/proc/self/task")
	deadline := time.Now().Add(time.Second)
	for _, thread := range threads {
		for thread.Name() != filepath.Base(own) && stall.StateOf("/proc/self/task/"+thread.Name()) == "R" && time.Now().Before(deadline) {
			// time.Sleep would wake the other threads.
			_ = unix.Nanosleep(&unix.Timespec{Nsec: 20_000}, nil)
		}
	}
}
