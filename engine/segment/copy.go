package segment

import (
	"errors"
	"io/fs"
	"path/filepath"

	"topicfs/internal/data/datadir"
	"topicfs/internal/sys/vfs"
)

// CopyProducerState copies a broker's producer state file, if the segment has one. It may
// be all that shows that a transaction with no marker has ended.
func (s *Segment) CopyProducerState(dest string) error {
	data, err := vfs.ReadFile(s.home.FS, s.PathOf(datadir.ProducerStateSuffix))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	return vfs.WriteFile(s.home.Disk, filepath.Join(dest, datadir.FileName(s.Base, 0, datadir.ProducerStateSuffix)), data)
}

// CopyDerived copies the summary and indexes if it can, which spares the snapshot a rebuild.
// The summary is read first, since indexes that have grown since then still match it.
func (s *Segment) CopyDerived(dest string) error {
	suffixes := []string{datadir.SummarySuffix}
	for _, file := range new(summary).derivedFiles() {
		suffixes = append(suffixes, file.suffix)
	}
	contents := map[string][]byte{}
	for _, suffix := range suffixes {
		data, err := vfs.ReadFile(s.home.FS, s.PathOf(suffix))
		if err == nil {
			contents[suffix] = data
		} else if suffix == datadir.SummarySuffix || !errors.Is(err, fs.ErrNotExist) {
			return nil
		}
	}
	if s.IsRetired() { // the files just read may be those of the segment that replaced it
		return nil
	}
	for suffix, data := range contents {
		if err := vfs.WriteFile(s.home.Disk, filepath.Join(dest, datadir.FileName(s.Base, 0, suffix)), data); err != nil {
			return err
		}
	}
	return nil
}

// CopyLog copies the first size bytes of the log into the directory dest, with the file's time.
func (s *Segment) CopyLog(dest string, size int64) error {
	path := s.logPathIn(dest)
	if err := s.copyBytes(s.home.Disk, path, 0, size); err != nil {
		return err
	}
	return s.home.Disk.Chtimes(path, s.ModTime())
}

// LinkLog makes a hard link to the log in the directory dest.
func (s *Segment) LinkLog(dest string) error { return s.home.FS.Link(s.LogPath(), s.logPathIn(dest)) }

func (s *Segment) logPathIn(dir string) string {
	return filepath.Join(dir, datadir.FileName(s.Base, 0, datadir.LogSuffix))
}
