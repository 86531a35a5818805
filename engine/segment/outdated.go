package segment

import (
	"errors"
	"io/fs"
	"os"
	"syscall"

	"topicfs/internal/data/datadir"
	"topicfs/internal/sys/fault"
	"topicfs/internal/sys/vfs"
)

// A read-only store has no lock, so the directory's owner may go on cleaning it. A segment is opened only
// when it is needed, and its name may be another file's by then. The partition is then outdated, and the
// next caller gets a new one.

// fileStamp is what a segment's file looked like when its partition was loaded.
type fileStamp struct {
	inode uint64
	size  int64
}

func stampOf(info fs.FileInfo) fileStamp {
	stamp := fileStamp{size: info.Size()}
	if st, ok := info.Sys().(*syscall.Stat_t); ok {
		stamp.inode = st.Ino
	}
	return stamp
}

func (h *Dir) MarkOutdated() error {
	h.outdated.Store(true)
	return fault.Of(datadir.ErrOutdated, "%s has been compacted or cut by its owner since it was first read; open the file again", h.Path)
}

// openUnchanged opens the log for reading, if it is still the file that was found. Inode numbers are
// used again, so a sealed segment must have its size too.
func (s *Segment) openUnchanged() (vfs.File, error) {
	f, err := s.home.FS.OpenFile(s.LogPath(), os.O_RDONLY)
	if err != nil {
		return nil, s.home.outdatedIfMissing(err)
	}
	info, err := s.home.FS.Stat(s.LogPath())
	if err == nil && s.found != (fileStamp{}) {
		if now := stampOf(info); now.inode != s.found.inode || now.size != s.found.size && s.IsSealed() {
			err = s.home.MarkOutdated()
		}
	}
	if err != nil {
		return nil, errors.Join(s.home.outdatedIfMissing(err), f.Close())
	}
	return f, nil
}

// outdatedIfMissing explains the loss of a file that was there a moment ago.
func (h *Dir) outdatedIfMissing(err error) error {
	if h.ReadOnly && errors.Is(err, fs.ErrNotExist) {
		return h.MarkOutdated()
	}
	return err
}

// IsOutdated reports whether the directory must be loaded again.
func (h *Dir) IsOutdated() bool { return h.outdated.Load() }
