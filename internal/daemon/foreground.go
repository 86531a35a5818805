package daemon

import (
	"fmt"
	"io"
	"syscall"

	systemd "github.com/coreos/go-systemd/v22/daemon"

	"topicfs/internal/fault"
)

// ServeInForeground tells a service manager when the mount works. A background
// daemon does not: its NOTIFY_SOCKET is that of whichever service ran the command.
func ServeInForeground(c *Config, stdout, stderr io.Writer) error {
	return c.serve(stderr, func() error {
		fmt.Fprintln(stdout, c.summary())
		if _, err := systemd.SdNotify(true, systemd.SdNotifyReady); err != nil {
			return fault.New(syscall.EIO, "cannot tell the service manager that the mount is ready: %w; unset NOTIFY_SOCKET if there is none", err)
		}
		return nil
	})
}
