package txn

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"

	"topicfs/internal/data/datadir"
	"topicfs/internal/sys/fault"
	"topicfs/internal/sys/vfs"
)

const (
	// roomAhead is how much disk space the log keeps allocated past its end, for the transactions that are open to end in.
	roomAhead = 128 << 10
	// leastToRewrite is the size below which the log is not worth rewriting.
	leastToRewrite = 1 << 20
)

var errLogBroken = errors.New("an earlier write to the log of transactions has failed")

// log is the coordinator's file: a run of envelopes, each with one entry. Coordinator.mu guards it, except that
// sync is called without that.
type log struct {
	disk    vfs.FS
	reserve *datadir.Reserve
	dir     string

	// syncing is held for each fsync, and to replace file.
	syncing sync.Mutex
	file    vfs.File // It is nil until the log exists.
	synced  int64    // This many of the appended entries are on the disk. syncing guards it.

	end, allocated int64
	// rewrittenSize is the size that the last rewrite left.
	rewrittenSize int64
	appended      atomic.Int64
	// isBroken means that the file may lack an entry, so it must be rewritten before it is relied on.
	isBroken atomic.Bool
}

func (l *log) path() string { return filepath.Join(l.dir, datadir.TransactionsFile) }

// load passes each sound entry to apply, and reports whether it has skipped any bytes before the last of them.
// A log that does not exist is empty. With mistrustsCache it reads what the disk really holds, since after a failed
// fsync the kernel keeps pages that were never written.
func (l *log) load(apply func(entry), mistrustsCache bool) (hasHoles bool, _ error) {
	f, err := l.disk.OpenFile(l.path(), os.O_RDWR)
	if errors.Is(err, os.ErrNotExist) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	if mistrustsCache {
		vfs.DropCleanPages(f, 0)
	}
	l.file = f
	l.appended.Store(1) // The process that wrote the file may have died before its sync.
	l.end, hasHoles, err = datadir.ReadEnvelopes(io.NewSectionReader(f, 0, 1<<62), apply)
	return hasHoles, err
}

// keepRoom allocates space past the log's end. It fails only if the disk is full.
func (l *log) keepRoom() error {
	if l.allocated-l.end >= roomAhead {
		return nil
	}
	if err := l.file.Allocate(l.end, 2*roomAhead); fault.IsFull(err) {
		return err
	}
	l.allocated = l.end + 2*roomAhead
	return nil
}

// append adds an entry, and does not sync it. If the disk is full, the entry is not in the log. After any other
// error it may be, and the log is broken.
func (l *log) append(e entry) error {
	data := datadir.Envelope(e, 0)
	err := l.reserve.Spend(func() error {
		_, err := l.file.WriteAt(data, l.end)
		return err
	})
	if err == nil {
		l.end += int64(len(data))
		l.appended.Add(1)
	} else if !fault.IsFull(err) {
		l.isBroken.Store(true)
	}
	return err
}

// sync puts every entry appended so far on the disk. Callers who come during one fsync share the next.
func (l *log) sync() error {
	wanted := l.appended.Load()
	l.syncing.Lock()
	defer l.syncing.Unlock()
	if l.isBroken.Load() {
		return errLogBroken
	}
	if l.synced >= wanted {
		return nil
	}
	f := l.file
	reached := l.appended.Load()
	if err := f.Sync(); err != nil {
		l.isBroken.Store(true) // A second fsync could succeed without writing anything.
		return err
	}
	l.synced = reached
	return nil
}

func (l *log) isDueForRewrite() bool { return l.end > max(leastToRewrite, 2*l.rewrittenSize) }

// rewrite durably replaces the log by one with the given entries.
func (l *log) rewrite(entries []entry) error {
	var data []byte
	for _, e := range entries {
		data = append(data, datadir.Envelope(e, 0)...)
	}
	l.syncing.Lock()
	defer l.syncing.Unlock()
	scratch := l.path() + datadir.ScratchSuffix
	if err := l.reserve.Spend(func() error { return l.writeScratch(scratch, data) }); err != nil {
		return err
	}
	l.isBroken.Store(true) // From here on the name may lead to the new file, even after an error.
	if err := l.disk.Rename(scratch, l.path()); err != nil {
		return err
	}
	if err := l.disk.SyncDir(l.dir); err != nil {
		return err
	}
	f, err := l.disk.OpenFile(l.path(), os.O_RDWR)
	if err != nil {
		return err
	}
	l.closeFile()
	l.file = f
	l.end, l.allocated, l.rewrittenSize = int64(len(data)), 0, int64(len(data))
	l.synced = l.appended.Load()
	l.isBroken.Store(false)
	return nil
}

func (l *log) writeScratch(path string, data []byte) error {
	err := vfs.WriteFile(l.disk, path, data)
	if err != nil {
		_ = l.disk.Remove(path) // A file that stays only wastes room until the next rewrite.
	}
	return err
}

func (l *log) hasVersion(version string) (bool, error) {
	found, err := vfs.ReadFile(l.disk, filepath.Join(l.dir, datadir.VersionFile))
	return string(found) == version, err
}

// setVersion durably changes the data directory's format version.
func (l *log) setVersion(version string) error {
	return l.reserve.Spend(func() error {
		return vfs.Replace(l.disk, filepath.Join(l.dir, datadir.VersionFile), l.path()+datadir.ScratchSuffix, []byte(version))
	})
}

func (l *log) closeFile() {
	if l.file != nil {
		_ = l.file.Close() // Whatever had to last has been synced.
		l.file = nil
	}
}
