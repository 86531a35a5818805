package cli

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"topicfs/internal/fault"
)

const maxSymlinks = 40

// resolve makes path absolute and free of symbolic links, as the kernel's mount
// table spells it. Unlike filepath.EvalSymlinks it accepts a path that does not
// exist yet, and a dead mount, which cannot be stat'ed.
func resolve(path string) (string, error) {
	resolved := "/"
	if !filepath.IsAbs(path) {
		var err error
		if resolved, err = syscall.Getwd(); err != nil {
			return "", fault.New(syscall.ENOENT, "cannot find %q from the working directory: %w; give an absolute path", path, err)
		}
	}
	links := 0
	for names := strings.Split(path, "/"); len(names) > 0; {
		next := filepath.Join(resolved, names[0])
		names = names[1:]
		target, err := os.Readlink(next)
		if err != nil {
			resolved = next
			continue
		}
		if links++; links > maxSymlinks {
			return "", fault.New(syscall.ELOOP, "the symbolic links in %q form a loop; give the real path", path)
		}
		if filepath.IsAbs(target) {
			resolved = "/"
		}
		names = append(strings.Split(target, "/"), names...)
	}
	return resolved, nil
}

// within reports whether path is dir or lies under it. Both must be resolved.
func within(dir, path string) bool {
	return path == dir || strings.HasPrefix(path, strings.TrimSuffix(dir, "/")+"/")
}

// defaultDataDir follows the XDG rules, under which a relative path is ignored.
func defaultDataDir() (string, error) {
	if base := os.Getenv("XDG_DATA_HOME"); filepath.IsAbs(base) {
		return filepath.Join(base, "topicfs"), nil
	}
	home, err := os.UserHomeDir()
	if err != nil {
		return "", fault.New(syscall.ENOENT, "there is no default data directory, as %w; name one with --data", err)
	}
	return filepath.Join(home, ".local", "share", "topicfs"), nil
}
