package daemon

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"topicfs/internal/sys/fault"
)

const maxSymlinks = 40

// Resolve makes path absolute and free of symbolic links, as the kernel's mount
// table spells it. Unlike filepath.EvalSymlinks it accepts a path that does not
// exist yet, and a dead mount, which cannot be stat'ed.
func Resolve(path string) (string, error) {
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
		links++
		if links > maxSymlinks {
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

// fileID identifies a file whatever its path.
type fileID struct {
	Device uint64 `cbor:"device,omitempty"`
	Inode  uint64 `cbor:"inode,omitempty"`
}

func identify(path string) (fileID, error) {
	var st syscall.Stat_t
	if err := syscall.Stat(path, &st); err != nil {
		return fileID{}, &os.PathError{Op: "stat", Path: path, Err: err}
	}
	return fileID{st.Dev, st.Ino}, nil
}
