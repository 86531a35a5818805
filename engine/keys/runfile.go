package keys

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"topicfs/engine/segment"
	"topicfs/internal/data/datadir"
	"topicfs/internal/keyrun"
	"topicfs/internal/sys/pool"
	"topicfs/internal/sys/vfs"
)

// keyRun is one run. It is in memory if the store is read-only, or the disk is full.
type keyRun struct {
	*keyrun.Run
	home     *segment.Dir
	from, to int64
	memory   *bytes.Reader
	file     pool.Slot[vfs.File]
}

func (r *keyRun) path() string {
	return r.home.PathOf(fmt.Sprintf("%s%d-%d", keysPrefix(r.home), r.from, r.to))
}

// keysPrefix keeps the index of committed records apart from that of all.
func keysPrefix(h *segment.Dir) string {
	if h.ReadUncommitted {
		return datadir.KeysPrefix + "uncommitted."
	}
	return datadir.KeysPrefix
}

func (r *keyRun) ReadAt(dst []byte, position int64) (int, error) {
	if r.memory != nil {
		return r.memory.ReadAt(dst, position)
	}
	f, err := r.file.Acquire(r.home.Files, func() (vfs.File, error) { return r.home.FS.OpenFile(r.path(), os.O_RDONLY) })
	if datadir.IsLost(err) {
		return 0, keyrun.ErrDamaged
	} else if err != nil {
		return 0, err
	}
	defer r.file.Release()
	if err := r.home.Readable(); err != nil { // the partition has closed its files already
		r.file.Drop()
		return 0, err
	}
	return f.ReadAt(dst, position)
}

// discard ignores errors, since load removes what is left.
func (r *keyRun) discard() {
	if r.file.Drop(); r.memory == nil && !r.home.ReadOnly {
		_ = r.home.FS.Remove(r.path())
	}
}

func (r *keyRun) writeFile(entries keyrun.Source, hasRoom func(size int) bool) error {
	h := r.home
	scratch := h.PathOf(datadir.KeysPrefix + "tmp")
	f, err := h.FS.OpenFile(scratch, os.O_WRONLY|os.O_CREATE|os.O_TRUNC)
	if err != nil {
		return err
	}
	r.Run, err = keyrun.Write(withinQuota{hasRoom, io.NewOffsetWriter(f, 0)}, entries)
	if err = errors.Join(err, f.Close()); err == nil {
		err = h.FS.Rename(scratch, r.path())
	}
	if err != nil {
		_ = h.FS.Remove(scratch) // load removes what is left
	}
	return err
}

// withinQuota is a writer that takes only the room that is free.
type withinQuota struct {
	hasRoom func(size int) bool
	to      io.Writer
}

func (w withinQuota) Write(p []byte) (int, error) {
	if !w.hasRoom(len(p)) {
		return 0, datadir.ErrOverQuota
	}
	return w.to.Write(p)
}

func entriesOf(runs []*keyRun) (sources []keyrun.Source) {
	for _, r := range runs {
		sources = append(sources, r.Entries(r))
	}
	return sources
}

// RemoveFiles removes all files of a partition's key index, and reports whether there were any.
func RemoveFiles(h *segment.Dir) (removed bool, err error) {
	entries, err := h.FS.ReadDir(h.Path)
	for _, e := range entries {
		if strings.HasPrefix(e.Name(), datadir.KeysPrefix) {
			removed, err = true, errors.Join(err, h.FS.Remove(h.PathOf(e.Name())))
		}
	}
	return removed, err
}
