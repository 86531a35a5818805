package daemon

import (
	"fmt"
	"io"
	"syscall"

	systemd "github.com/coreos/go-systemd/v22/daemon"

	"topicfs/internal/fault"
)

// ServeInForeground serves until the mount is gone, and tells a service manager when it
// works. A background daemon must not do that, because the NOTIFY_SOCKET that it
// inherits belongs to whichever service happened to run the command.
func ServeInForeground(c *Config, stdout, stderr io.Writer) error {
	return c.serve(stderr, func() error {
		fmt.Fprintln(stdout, c.summary())
		if _, err := systemd.SdNotify(true, systemd.SdNotifyReady); err != nil {
			return fault.New(syscall.EIO, "cannot tell the service manager that the mount is ready: %w; unset NOTIFY_SOCKET if there is none", err)
		}
		return nil
	})
}
