package cli

import (
	"fmt"
	"io"
	"log/slog"
	"syscall"

	systemd "github.com/coreos/go-systemd/v22/daemon"
	"github.com/urfave/cli/v2"

	"topicfs/internal/fault"
)

var logHandlers = map[string]func(io.Writer) slog.Handler{
	"text": func(w io.Writer) slog.Handler { return slog.NewTextHandler(w, nil) },
	"json": func(w io.Writer) slog.Handler { return slog.NewJSONHandler(w, nil) },
}

func logFormatFlag() cli.Flag {
	return &cli.StringFlag{
		Name: "log-format", Usage: "write the daemon's log as `F`, text or json", Value: "text",
		Action: func(c *cli.Context, format string) error {
			if logHandlers[format] == nil {
				return usagef(c, "--log-format %q is neither text nor json", format)
			}
			return nil
		},
	}
}

// serveInForeground tells a service manager when the mount works. A background
// daemon does not: its NOTIFY_SOCKET is that of whichever service ran the command.
func serveInForeground(request *mountRequest, stdout, stderr io.Writer) error {
	return request.serve(stderr, func() error {
		fmt.Fprintln(stdout, request.summary())
		if _, err := systemd.SdNotify(true, systemd.SdNotifyReady); err != nil {
			return fault.New(syscall.EIO, "cannot tell the service manager that the mount is ready: %w; unset NOTIFY_SOCKET if there is none", err)
		}
		return nil
	})
}
