package daemon

import (
	"time"

	systemd "github.com/coreos/go-systemd/v22/daemon"
)

// feedWatchdog starts to tell systemd that this process lives, if its unit has WatchdogSec.
//
// That does not depend on the worker or on the disk. The keeper replaces a worker that has hung, and
// open files go on, whereas systemd would cut them off.
func feedWatchdog() {
	limit, _ := systemd.SdWatchdogEnabled(false) // It gives 0 with an error.
	if limit == 0 {
		return
	}
	go func() {
		for {
			_, _ = systemd.SdNotify(false, systemd.SdNotifyWatchdog) // The next try comes in time.
			time.Sleep(limit / 3)
		}
	}()
}
