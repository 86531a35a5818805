package engine

import (
	"cmp"
	"errors"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"

	"topicfs/internal/data/datadir"
	"topicfs/internal/sys/fault"
	"topicfs/internal/sys/vfs"
)

const (
	maxDroppedFiles = 100
	maxDroppedBytes = 16 << 20
	// droppedBlock is what a file's size is rounded up to, as the quota does for every other file.
	droppedBlock = 4096
)

// droppedFiles are the files that keep dropped lines: unfinished last lines that could not be stored as
// records, when it may have been too late to tell their writers. The user may remove them at any time.
//
// No record may be deleted for their sake. So the quota's meter does not count them: they take only room that
// is left over, and are removed when anything else needs it.
type droppedFiles struct {
	mu    sync.Mutex   // held to add or remove a file
	bytes atomic.Int64 // the files' total when they were last listed; set under mu
}

// droppedFile describes the file of one dropped line: when it was saved, whose it is, and its size on the disk.
type droppedFile struct {
	millis int64
	user   uint32
	bytes  int64
}

func wholeBlocks(bytes int64) int64 { return (bytes + droppedBlock - 1) / droppedBlock * droppedBlock }

func totalOf(files []droppedFile) (bytes int64) {
	for _, f := range files {
		bytes += f.bytes
	}
	return bytes
}

// KeepDropped durably saves a user's line that could not be stored as a record, in a file of its own. It returns
// the file's path, and how many of the bytes there was room for. Older such files are removed to make room.
func (s *Store) KeepDropped(user uint32, data []byte) (path string, kept int, err error) {
	s.dropped.mu.Lock()
	defer s.dropped.mu.Unlock()
	bound := s.droppedBound()
	most := bound / 2 / droppedBlock * droppedBlock // One long line must not push out all the others.
	if most <= 0 {
		return "", 0, fault.Of(datadir.ErrOverQuota, "the data directory is at its limit")
	}
	data = data[:min(int64(len(data)), most)]
	files, err := s.listDropped()
	if err != nil {
		return "", 0, err
	}
	added := droppedFile{s.clock.Now().UnixMilli(), user, wholeBlocks(int64(len(data)))}
	if len(files) > 0 {
		added.millis = max(added.millis, files[len(files)-1].millis+1)
	}
	if err := s.trimDropped(files, maxDroppedFiles-1, bound-added.bytes); err != nil {
		return "", 0, err
	}
	s.dropped.bytes.Add(added.bytes)
	if s.quota != nil {
		s.quota.EvictKeys(0)
	}
	path = s.droppedPath(added)
	if err := vfs.WriteFile(s.unmetered(), path, data); err != nil {
		return "", 0, errors.Join(err, datadir.RemoveIfPresent(s.unmetered(), path))
	}
	return path, len(data), s.disk.SyncDir(s.dataDir)
}

func (s *Store) droppedPath(f droppedFile) string {
	return filepath.Join(s.dataDir, datadir.DroppedName(f.millis, f.user))
}

// unmetered returns the disk without the quota's meter, so that what is written through it is not counted.
func (s *Store) unmetered() vfs.FS {
	if s.quota == nil {
		return s.disk
	}
	return s.quota.Meter().FS
}

// droppedBound returns how many bytes the files of dropped lines may now take together.
func (s *Store) droppedBound() int64 {
	if s.quota == nil {
		return maxDroppedBytes
	}
	return min(maxDroppedBytes, s.quota.RoomForDropped())
}

// listDropped returns the files of dropped lines, oldest first.
func (s *Store) listDropped() (files []droppedFile, err error) {
	entries, err := s.disk.ReadDir(s.dataDir)
	for _, e := range entries {
		millis, user, ok := datadir.ParseDroppedName(e.Name())
		if !ok {
			continue
		}
		if info, err := s.disk.Stat(s.path(e.Name())); err == nil { // The user may just have removed it.
			files = append(files, droppedFile{millis, user, wholeBlocks(info.Size())})
		}
	}
	slices.SortFunc(files, func(a, b droppedFile) int { return cmp.Compare(a.millis, b.millis) })
	return files, err
}

// trimDropped removes files of dropped lines until at most count files and bytes bytes remain. It takes the
// oldest of the user who has the most, so that one user cannot push out another's. The caller holds dropped.mu.
func (s *Store) trimDropped(files []droppedFile, count int, bytes int64) error {
	for len(files) > 0 && (len(files) > count || totalOf(files) > bytes) {
		shares := map[uint32]int64{}
		var largest int64
		for _, f := range files {
			if len(files) > count {
				shares[f.user]++
			} else {
				shares[f.user] += f.bytes
			}
			largest = max(largest, shares[f.user])
		}
		oldest := slices.IndexFunc(files, func(f droppedFile) bool { return shares[f.user] == largest })
		if err := datadir.RemoveIfPresent(s.unmetered(), s.droppedPath(files[oldest])); err != nil {
			return err
		}
		files = slices.Delete(files, oldest, oldest+1)
	}
	s.dropped.bytes.Store(totalOf(files))
	return nil
}

// uncountDropped takes the files of dropped lines out of the quota's meter, which has just counted the whole directory.
func (s *Store) uncountDropped() error {
	files, err := s.listDropped()
	s.dropped.bytes.Store(totalOf(files))
	for _, f := range files {
		s.quota.Meter().Forget(s.droppedPath(f))
	}
	return err
}

// shrinkDropped removes files of dropped lines, if the quota has just given their room to a write.
func (s *Store) shrinkDropped() {
	if bytes := s.dropped.bytes.Load(); bytes == 0 || bytes <= s.droppedBound() {
		return
	}
	s.dropped.mu.Lock()
	defer s.dropped.mu.Unlock()
	files, err := s.listDropped()
	if err == nil {
		err = s.trimDropped(files, maxDroppedFiles, s.droppedBound())
	}
	if err != nil {
		s.shared.ReportAt("", fault.New(fault.Errno(err), "cannot remove a dropped line's file to make room: %w", err))
	}
}
