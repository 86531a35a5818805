package daemon

import (
	"crypto/sha256"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"topicfs/internal/sys/fault"
)

const logName = "topicfs.out"

// logLimit is the size at which the log is rotated. Two such files count against MaxBytes.
func (c *Config) logLimit() int64 {
	const largest = 16 << 20
	if c.MaxBytes == 0 {
		return largest
	}
	return min(c.MaxBytes/128, largest)
}

var logHandlers = map[string]func(io.Writer) slog.Handler{
	"text": func(w io.Writer) slog.Handler { return slog.NewTextHandler(w, nil) },
	"json": func(w io.Writer) slog.Handler { return slog.NewJSONHandler(w, nil) },
}

func (c *Config) newLogger(w io.Writer) *slog.Logger { return slog.New(logHandlers[c.LogFormat](w)) }

// IsLogFormat reports whether Config.LogFormat can be name.
func IsLogFormat(name string) bool { return logHandlers[name] != nil }

// logFile is a background daemon's log. It redirects standard error to the file, so that Go's own
// panics land there too. Lines are held back until release is called, because a mount that is
// refused must leave no file in the data directory. At limit bytes the file is renamed to path.1,
// which replaces the one before.
type logFile struct {
	limit int64
	fd    int

	mu       sync.Mutex // guards the fields below
	path     string     // is set once the file is open
	held     []byte     // has the lines that were written before release
	released bool
}

func (l *logFile) open(path string) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	err := redirect(l.fd, path)
	if err == nil {
		l.path = path
	}
	return err
}

// release writes the lines that were held back, and lets later ones through.
func (l *logFile) release() {
	l.mu.Lock()
	defer l.mu.Unlock()
	_, _ = unix.Write(l.fd, l.held)
	l.held = nil
	l.released = true
}

func (l *logFile) Write(line []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.released {
		l.held = append(l.held, line...)
		return len(line), nil
	}
	if l.path != "" && l.isFull() {
		// If either step fails, the old file goes on taking lines.
		_ = os.Rename(l.path, l.path+".1")
		_ = redirect(l.fd, l.path)
	}
	n, err := unix.Write(l.fd, line)
	return max(n, 0), err
}

func (l *logFile) isFull() bool {
	var stat unix.Stat_t
	err := unix.Fstat(l.fd, &stat)
	return err == nil && stat.Size >= l.limit
}

// redirect makes fd append to the file at path.
func redirect(fd int, path string) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	defer file.Close()
	return unix.Dup3(int(file.Fd()), fd, 0)
}

// logPath returns the path for a background daemon's log. A read-only mount may not
// write to the data directory, so it gets a directory elsewhere for each mount point.
func (c *Config) logPath() (string, error) {
	if !c.ReadOnly {
		return filepath.Join(c.DataDir, logName), nil
	}
	sum := sha256.Sum256([]byte(c.Mountpoint))
	name := fmt.Sprintf("%.32s-%x", filepath.Base(c.Mountpoint), sum[:4])
	if state, ok := c.resolveOutside(stateDir()); ok {
		dir := filepath.Join(state, name)
		if err := os.MkdirAll(dir, 0o700); err == nil {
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

// stateDir returns the directory that the XDG rules give this program for logs. It returns "" for a user with no home.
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
