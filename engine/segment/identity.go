package segment

import (
	"encoding/binary"
	"hash/fnv"
	"slices"

	"topicfs/internal/data/datadir"
	"topicfs/internal/data/format"
	"topicfs/internal/sys/vfs"
)

// ID identifies the records that a segment shows, so that a copy of them can be told from a stale one.
type ID struct {
	Base int64
	// Version changes if any rendered byte of the records changes or moves. It is the same in every process.
	Version uint64
}

// ID identifies the bytes of the segment's records in a format, from an offset on. Packing changes it only
// for the batches format. Any other rewrite changes it for all.
func (s *Segment) ID(f *format.Format, from int64) (ID, error) {
	files, err := s.loadLineage()
	if err != nil {
		return ID{}, err
	}
	file := files.first()
	if f == format.Batches {
		file = files.last()
	}
	hash := fnv.New64a() // Writing to a hash cannot fail.
	_ = binary.Write(hash, binary.BigEndian, []uint64{file, uint64(from)})
	if s.dir.ReadUncommitted {
		_, _ = hash.Write([]byte{1})
	}
	return ID{s.Base, hash.Sum64()}, nil
}

// lineage lists the identities of the log files that have had a segment's records, from the one that they were
// first written to up to the present one. Each is a packed copy of the one before. It is never empty.
//
// Packing saves the list before it commits. A file that the saved list does not name stands alone, so the
// list does no harm if the swap never happens, or if something else replaces the log later.
type lineage []uint64

func (l lineage) first() uint64 { return l[0] }
func (l lineage) last() uint64  { return l[len(l)-1] }

func (s *Segment) loadLineage() (lineage, error) {
	if known := s.lineage.Load(); known != nil {
		return *known, nil
	}
	own, err := s.fileIdentity()
	if err != nil {
		return nil, err
	}
	var saved lineage
	err = datadir.ReadEnvelope(s.dir.FS, s.pathIn(s.dir.Path, datadir.LineageSuffix), &saved)
	if err != nil && !datadir.IsLost(err) {
		return nil, err
	}
	files := lineage{own}
	if i := slices.Index(saved, own); i > 0 {
		files = saved[:i+1]
	}
	s.lineage.Store(&files)
	return files, nil
}

// fileIdentity tells the log's file from all others on its filesystem, across renames and reboots. Inode
// numbers are reused, so it mixes in the file's time of birth, where the filesystem keeps that.
func (s *Segment) fileIdentity() (uint64, error) {
	if !s.HasFile() {
		return 0, nil
	}
	s.naming.RLock()
	defer s.naming.RUnlock()
	stamp, err := s.stampNow()
	// Once the segment is freed, its name may be another's.
	if gone := s.Usable(); gone != nil {
		return 0, gone
	}
	const spread = 0x9e3779b97f4a7c15
	return stamp.inode*spread + uint64(stamp.born), err
}

// stampNow returns the stamp of the log's file, with its time of birth. The caller holds naming.
func (s *Segment) stampNow() (fileStamp, error) {
	if s.dir.ReadOnly { // Another process may have replaced the file since it was loaded.
		return s.loadedAs, nil
	}
	info, err := s.dir.FS.Stat(s.LogPath())
	if err != nil {
		return fileStamp{}, err
	}
	stamp := stampOf(info)
	stamp.born, err = s.dir.FS.Born(s.LogPath())
	return stamp, err
}

// descendFrom durably notes that the segment is a packed copy of old.
func (s *Segment) descendFrom(old *Segment) error {
	earlier, err := old.loadLineage()
	if err != nil {
		return err
	}
	own, err := s.fileIdentity()
	if err != nil {
		return err
	}
	files := append(slices.Clone(earlier), own)
	s.lineage.Store(&files)
	s.dir.scratch.Lock()
	defer s.dir.scratch.Unlock()
	return vfs.Replace(s.dir.FS, s.pathIn(s.dir.Path, datadir.LineageSuffix), s.dir.PathOf(datadir.ScratchFile), datadir.Envelope(files, 0))
}

// IsPackedCopy reports whether packing has made the segment's log.
func (s *Segment) IsPackedCopy() (bool, error) {
	files, err := s.loadLineage()
	return len(files) > 1, err
}

// LoadPackedCopy returns the packed copy by which another process has replaced the segment, or nil if the
// segment's records are not all there. The caller must then call EndBefore or Recover on it.
func (s *Segment) LoadPackedCopy() *Segment {
	own, err := s.fileIdentity()
	if err != nil {
		return nil
	}
	// In the middle of the swap, the copy has no summary, and is under another name that it may lose at any moment.
	loadSwap := func(dir *Dir, base int64) (*Segment, error) {
		return statSegment(dir, base, fileNames{ordinaryNames(base).log + datadir.SwapSuffix, dir.newAlias()})
	}
	for _, load := range []func(*Dir, int64) (*Segment, error){loadSwap, Load} {
		if packed, err := load(s.dir, s.Base); err == nil {
			if files, _ := packed.loadLineage(); slices.Contains(files, own) {
				return packed
			}
		}
	}
	return nil
}
