package daemon

import (
	"io"
	"log/slog"
	"os"
	"runtime"

	"topicfs/fs/watch"
	"topicfs/internal/daemon/keeper"
)

// nudgerRole is the role of the helper that raises inotify events.
const nudgerRole = "nudger"

func init() {
	// The worker knows the nudger's requests by their thread, and only the main thread's id is the process's id.
	if os.Getenv(keeper.HelperVariable) == nudgerRole {
		runtime.LockOSThread()
	}
}

// runHelper must be called from the main goroutine.
func runHelper(role string) {
	keeper.TakeOwnName()
	mountpoint := os.Args[len(os.Args)-1]
	silent := slog.New(slog.DiscardHandler) // The worker has warned of whatever would fail here.
	switch role {
	case nudgerRole:
		keepOnly(helperNeeds, silent)
		watch.ServeNudges(mountpoint)
	case keeper.Unmounter:
		keepOnlyIfMounter(helperNeeds, silent)
		keeper.ServeUnmount(mountpoint)
	}
}

func (w *worker) newNudger() watch.Nudger {
	return &watch.NudgerProcess{
		Start:  func() (int, io.ReadWriteCloser, error) { return w.link.StartHelper(nudgerRole) },
		Report: func(err error) { w.journal.Report("", err) },
	}
}

// Detach implements keeper.Work.
func (w *worker) Detach() error { return w.ifStillMounted(w.link.UnmountAlone) }
