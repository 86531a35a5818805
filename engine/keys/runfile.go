package keys

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"topicfs/engine/keys/keyrun"
	"topicfs/engine/segment"
	"topicfs/internal/data/datadir"
	"topicfs/internal/sys/pool"
	"topicfs/internal/sys/vfs"
)

// keyRun is the part of an index that covers the offsets in [from, to). It is a file, or is kept in memory if
// the store is read-only or the disk is full.
type keyRun struct {
	*keyrun.Run
	dir      *segment.Dir
	from, to int64
	memory   *bytes.Reader
	file     pool.Slot[vfs.File]
}

func (r *keyRun) path() string {
	return r.dir.PathOf(fmt.Sprintf("%s%d-%d", keysPrefix(r.dir), r.from, r.to))
}

// keysPrefix returns how the names of the index's files begin. An index that includes uncommitted records has
// other names, so that a mount never takes one kind for the other.
func keysPrefix(dir *segment.Dir) string {
	if dir.ReadUncommitted {
		return datadir.KeysPrefix + "uncommitted."
	}
	return datadir.KeysPrefix
}

func (r *keyRun) ReadAt(dst []byte, position int64) (int, error) {
	if r.memory != nil {
		return r.memory.ReadAt(dst, position)
	}
	f, err := r.file.Acquire(r.dir.Files, func() (vfs.File, error) { return r.dir.FS.OpenFile(r.path(), os.O_RDONLY) })
	if datadir.IsLost(err) {
		return 0, keyrun.ErrDamaged
	} else if err != nil {
		return 0, err
	}
	defer r.file.Release()
	if err := r.dir.Readable(); err != nil { // The partition was closed meanwhile, and nobody else would close this file.
		r.file.Drop()
		return 0, err
	}
	return f.ReadAt(dst, position)
}

// discard closes and removes the run's file. It ignores errors, since the next load removes what is left.
func (r *keyRun) discard() {
	r.file.Drop()
	if r.memory == nil && !r.dir.ReadOnly {
		_ = r.dir.FS.Remove(r.path())
	}
}

func (r *keyRun) writeFile(entries keyrun.Source, hasRoom func(size int) bool) error {
	dir := r.dir
	scratch := dir.PathOf(datadir.KeysPrefix + "tmp")
	f, err := dir.FS.OpenFile(scratch, os.O_WRONLY|os.O_CREATE|os.O_TRUNC)
	if err != nil {
		return err
	}
	r.Run, err = keyrun.Write(withinQuota{hasRoom, io.NewOffsetWriter(f, 0)}, entries)
	if err = errors.Join(err, f.Close()); err == nil {
		err = dir.FS.Rename(scratch, r.path())
	}
	if err != nil {
		_ = dir.FS.Remove(scratch) // The next load removes what is left.
	}
	return err
}

// withinQuota is a writer that fails once the quota has no free room, rather than have records deleted for it.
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
func RemoveFiles(dir *segment.Dir) (removed bool, err error) {
	entries, err := dir.FS.ReadDir(dir.Path)
	for _, e := range entries {
		if strings.HasPrefix(e.Name(), datadir.KeysPrefix) {
			removed = true
			err = errors.Join(err, dir.FS.Remove(dir.PathOf(e.Name())))
		}
	}
	return removed, err
}
