package daemon

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"syscall"

	"topicfs/internal/fault"
)

// logPath makes a place for a background daemon's log. A read-only mount may not
// write to the data directory, so it gets a directory elsewhere for each mount point.
func (c *Config) logPath() (string, error) {
	if !c.Store.ReadOnly {
		return filepath.Join(c.DataDir, logName), nil
	}
	sum := sha256.Sum256([]byte(c.Mountpoint))
	name := fmt.Sprintf("%.32s-%x", filepath.Base(c.Mountpoint), sum[:4])
	if state, ok := c.resolveOutside(stateDir()); ok {
		if dir := filepath.Join(state, name); os.MkdirAll(dir, 0o700) == nil {
			return filepath.Join(dir, logName), nil
		}
	}
	temp, ok := c.resolveOutside(os.TempDir())
	if !ok {
		return "", fault.New(syscall.EROFS, "no place for it outside the data directory; set XDG_STATE_HOME")
	}
	dir, err := os.MkdirTemp(temp, "topicfs-")
	return filepath.Join(dir, logName), err
}

// resolveOutside resolves dir, and reports whether it is outside both the data directory
// and the mount.
func (c *Config) resolveOutside(dir string) (string, bool) {
	if !filepath.IsAbs(dir) || within(c.Mountpoint, dir) {
		return "", false
	}
	dir, err := Resolve(dir)
	return dir, err == nil && !within(c.DataDir, dir) && !within(c.Mountpoint, dir)
}

// stateDir follows the XDG rules. It returns "" for a user with no home.
func stateDir() string {
	if base := os.Getenv("XDG_STATE_HOME"); filepath.IsAbs(base) {
		return filepath.Join(base, "topicfs")
	}
	home, err := os.UserHomeDir()
	if err != nil {
		return ""
	}
	return filepath.Join(home, ".local", "state", "topicfs")
}
