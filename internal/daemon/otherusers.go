package daemon

import (
	"log/slog"
	"os"
	"strings"
	"syscall"

	"topicfs/internal/fault"
)

const fuseConfig = "/etc/fuse.conf"

// checkAllowOther refuses --allow-other if fusermount3 would. Its own refusal is a bare
// exit status, and comes only after the data directory has been opened.
func checkAllowOther() error {
	if mayMountDirectly() || os.Getuid() == 0 {
		return nil
	}
	config, err := os.ReadFile(fuseConfig)
	if os.IsPermission(err) {
		return nil // fusermount3 may still be able to read it
	}
	for line := range strings.Lines(string(config)) {
		if setting, _, _ := strings.Cut(line, "#"); strings.TrimSpace(setting) == "user_allow_other" {
			return nil
		}
	}
	return fault.New(syscall.EPERM, "only root may use --allow-other here; mount as root, or run `echo user_allow_other >> %s` as root", fuseConfig)
}

// makeDataPrivate keeps other users from getting round the mount's modes by
// reading the segments. A sticky directory, such as /tmp, is shared on purpose.
func (c *Config) makeDataPrivate(logger *slog.Logger) {
	info, err := os.Stat(c.DataDir)
	switch {
	case c.Store.ReadOnly, err == nil && info.Mode()&0o077 == 0:
		return
	case err == nil && info.Mode()&os.ModeSticky != 0:
		err = fault.New(syscall.EPERM, "it is a shared directory")
	case err == nil:
		err = os.Chmod(c.DataDir, 0o700)
	}
	if err != nil {
		logger.Warn("cannot make the data directory private, so other users may read its records; use one of your own", "data", c.DataDir, "cause", err)
	}
}
