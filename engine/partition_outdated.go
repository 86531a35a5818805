package engine

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"slices"
	"strings"
	"syscall"

	"topicfs/internal/data/datadir"
	"topicfs/internal/sys/fault"
	"topicfs/internal/sys/vfs"
)

// A read-only store has no lock, so the directory's owner may go on cleaning it. A segment is opened only
// when it is needed, and its name may be another file's by then. The partition is then outdated, and the
// next caller gets a new one.

// maxReloads bounds how often a partition is loaded again because it changed meanwhile.
const maxReloads = 50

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

func (h *home) markOutdated() error {
	h.outdated.Store(true)
	return fault.Of(datadir.ErrOutdated, "%s has been compacted or cut by its owner since it was first read; open the file again", h.dir)
}

// openUnchanged opens the log for reading, if it is still the file that was found. Inode numbers are
// used again, so a sealed segment must have its size too.
func (s *segment) openUnchanged() (vfs.File, error) {
	f, err := s.home.fs.OpenFile(s.logPath(), os.O_RDONLY)
	if err != nil {
		return nil, s.home.outdatedIfMissing(err)
	}
	info, err := s.home.fs.Stat(s.logPath())
	if err == nil && s.found != (fileStamp{}) {
		if now := stampOf(info); now.inode != s.found.inode || now.size != s.found.size && s.sealed.Load() {
			err = s.home.markOutdated()
		}
	}
	if err != nil {
		return nil, errors.Join(s.home.outdatedIfMissing(err), f.Close())
	}
	return f, nil
}

// outdatedIfMissing explains the loss of a file that was there a moment ago.
func (h *home) outdatedIfMissing(err error) error {
	if h.readOnly && errors.Is(err, fs.ErrNotExist) {
		return h.markOutdated()
	}
	return err
}

// checkListing lists the directory again. A listing made during a swap can lack a segment, whose records
// would pass for compacted. Segments after the last may have come since.
func (p *Partition) checkListing(before []fs.DirEntry, segments []*segment) error {
	last := int64(NoEnd)
	if len(segments) > 0 {
		last = segments[len(segments)-1].base
	}
	logs := func(entries []fs.DirEntry) (names []string) {
		for _, e := range entries {
			if base, suffix, ok := datadir.ParseSegmentName(e.Name()); ok && base <= last && strings.TrimSuffix(suffix, datadir.SwapSuffix) == datadir.LogSuffix {
				names = append(names, e.Name())
			}
		}
		return names
	}
	now, err := p.fs.ReadDir(p.dir)
	if err == nil && !slices.Equal(logs(before), logs(now)) {
		return p.markOutdated()
	}
	return err
}

// loadCurrent loads p, or a new partition in its place if p is outdated.
func (t *Topic) loadCurrent(ctx context.Context, p *Partition) (*Partition, error) {
	for reloads := 0; ; reloads++ {
		if p.outdated.Load() {
			p = t.replace(p)
		}
		if err := p.ensureLoaded(ctx); !p.outdated.Load() || reloads == maxReloads {
			return p, err
		}
	}
}

func (t *Topic) replace(old *Partition) *Partition {
	t.store.mu.Lock()
	current := t.partitions[old.number]
	first := current == old
	if first {
		current = t.newPartition(old.number)
		t.partitions[old.number] = current
	}
	t.store.mu.Unlock()
	if first && old.awaitLoad() {
		_ = old.whileUnchanging(func() error { old.shut(old.markOutdated()); return nil })
	}
	return current
}
