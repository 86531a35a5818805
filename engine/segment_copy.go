package engine

import (
	"errors"
	"io/fs"
	"path/filepath"

	"topicfs/internal/data/datadir"
	"topicfs/internal/sys/vfs"
)

// copyProducerState copies a broker's producer state file, if the segment has one. It may
// be all that shows that a transaction with no marker has ended.
func (s *segment) copyProducerState(dest string) error {
	data, err := vfs.ReadFile(s.home.fs, s.path(datadir.ProducerStateSuffix))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	return vfs.WriteFile(s.home.disk, filepath.Join(dest, datadir.FileName(s.base, 0, datadir.ProducerStateSuffix)), data)
}

// copyDerived copies the summary and indexes if it can, which spares the snapshot a rebuild.
// The summary is read first, since indexes that have grown since then still match it.
func (s *segment) copyDerived(dest string) error {
	suffixes := []string{datadir.SummarySuffix}
	for _, file := range new(summary).derivedFiles() {
		suffixes = append(suffixes, file.suffix)
	}
	contents := map[string][]byte{}
	for _, suffix := range suffixes {
		data, err := vfs.ReadFile(s.home.fs, s.path(suffix))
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
		if err := vfs.WriteFile(s.home.disk, filepath.Join(dest, datadir.FileName(s.base, 0, suffix)), data); err != nil {
			return err
		}
	}
	return nil
}

// copyLog copies the first size bytes of the log into the directory dest, with the file's time.
func (s *segment) copyLog(dest string, size int64) error {
	path := s.logPathIn(dest)
	if err := s.copyBytes(s.home.disk, path, 0, size); err != nil {
		return err
	}
	return s.home.disk.Chtimes(path, s.modTime())
}

// LinkLog makes a hard link to the log in the directory dest.
func (s *segment) LinkLog(dest string) error { return s.home.fs.Link(s.logPath(), s.logPathIn(dest)) }

func (s *segment) logPathIn(dir string) string {
	return filepath.Join(dir, datadir.FileName(s.base, 0, datadir.LogSuffix))
}
