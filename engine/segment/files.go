package segment

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"topicfs/index"
	"topicfs/internal/data/datadir"
	"topicfs/internal/sys/vfs"
)

// fileNames is what a segment's files are called. A rename replaces the whole value.
type fileNames struct {
	log   string
	alias int64 // Unless it is 0, this number is part of the names of the other files.
}

func ordinaryNames(base int64) fileNames {
	return fileNames{log: datadir.FileName(base, 0, datadir.LogSuffix)}
}

// LogPath returns the path of the segment's log.
func (s *Segment) LogPath() string { return s.dir.PathOf(s.name.Load().log) }

// PathOf returns the path of the file beside the log that has a suffix, such as ".index".
func (s *Segment) PathOf(suffix string) string {
	return s.dir.PathOf(datadir.FileName(s.Base, s.Alias(), suffix))
}

// Alias returns the number that sets the segment's file names apart from those of a live segment with
// the same base. It is 0 for a live segment.
func (s *Segment) Alias() int64 { return s.name.Load().alias }

// HasFile is false only for the empty segment that a read-only partition gets if its directory has no log.
func (s *Segment) HasFile() bool { return s.name.Load().log != "" }

// acquire returns the open log. The caller must call s.file.Release.
func (s *Segment) acquire() (vfs.File, error) {
	if err := s.Usable(); err != nil {
		return nil, err
	}
	f, err := s.file.Acquire(s.dir.Files, s.open)
	if errors.Is(err, errReplaced) && !s.dir.owner.FollowPacking(s) {
		err = s.dir.MarkOutdated()
	}
	// If the segment was freed meanwhile, the file just opened may be another segment's with the same name.
	if gone := s.Usable(); gone != nil {
		if err == nil {
			s.file.Drop()
			s.file.Release()
		}
		return nil, gone
	}
	return f, err
}

// withLog calls use with the open log.
func (s *Segment) withLog(use func(vfs.File) error) error {
	f, err := s.acquire()
	if err != nil {
		return err
	}
	defer s.file.Release()
	return use(f)
}

func (s *Segment) open() (vfs.File, error) {
	s.naming.RLock()
	defer s.naming.RUnlock()
	if !s.dir.ReadOnly {
		return s.dir.FS.OpenFile(s.LogPath(), os.O_RDWR)
	}
	f, err := s.dir.FS.OpenFile(s.LogPath(), os.O_RDONLY)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, errReplaced
	} else if err != nil {
		return nil, err
	}
	if err := s.checkSameFile(); err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return f, nil
}

// fileStamp tells a log's file from a later one with the same name.
type fileStamp struct {
	inode uint64
	size  int64
	born  int64 // It is looked up only where it is needed.
}

func stampOf(info fs.FileInfo) fileStamp {
	stamp := fileStamp{size: info.Size()}
	if st, ok := info.Sys().(*syscall.Stat_t); ok {
		stamp.inode = st.Ino
	}
	return stamp
}

// errReplaced means that another process has replaced or removed a log since it was loaded. That can happen to a
// read-only store, which does not lock the directory.
var errReplaced = errors.New("the log has been replaced")

// isReplaced reports whether the owner of a read-only partition has replaced or removed the log.
func (s *Segment) isReplaced() bool {
	return s.dir.ReadOnly && errors.Is(s.checkSameFile(), errReplaced)
}

// NoticePacking has a read-only partition put a packed copy in the segment's place now, if its owner has made
// one. Otherwise that happens only when the log is next opened.
func (s *Segment) NoticePacking() {
	if s.isReplaced() {
		s.dir.owner.FollowPacking(s)
	}
}

// checkSameFile fails with errReplaced unless the log's name still leads to the file that was loaded.
func (s *Segment) checkSameFile() error {
	info, err := s.dir.FS.Stat(s.LogPath())
	if errors.Is(err, fs.ErrNotExist) {
		return errReplaced
	}
	if err != nil || s.loadedAs == (fileStamp{}) {
		return err
	}
	// Inode numbers are reused, so the size is compared too, unless the log can still grow, and the time of birth.
	now := stampOf(info)
	if now.inode != s.loadedAs.inode || now.size != s.loadedAs.size && s.IsSealed() {
		return errReplaced
	}
	born, err := s.dir.FS.Born(s.LogPath())
	if errors.Is(err, fs.ErrNotExist) || err == nil && born != s.loadedAs.born {
		return errReplaced
	}
	return err
}

// rename gives the log and the indexes new names, without disturbing readers.
func (s *Segment) rename(to fileNames) error {
	s.busy.Lock()
	defer s.busy.Unlock()
	open := s.indexes(nil)
	s.naming.Lock()
	defer s.naming.Unlock()
	oldAlias := s.Alias()
	if err := s.dir.FS.Rename(s.LogPath(), s.dir.PathOf(to.log)); err != nil {
		return err
	}
	s.name.Store(&to)
	if to.alias == oldAlias {
		return nil
	}
	var failure error
	for _, file := range new(summary).indexFiles() {
		from := s.dir.PathOf(datadir.FileName(s.Base, oldAlias, file.suffix))
		var err error
		if i := slices.IndexFunc(open, func(x *index.Index) bool { return x.Path() == from }); i >= 0 {
			err = open[i].Move(s.PathOf(file.suffix))
		} else {
			err = s.dir.FS.Rename(from, s.PathOf(file.suffix))
		}
		if !errors.Is(err, fs.ErrNotExist) {
			failure = errors.Join(failure, err)
		}
	}
	return failure
}

// derivedSuffixes lists the files that can be rebuilt from a log: first the summary, then the indexes.
func derivedSuffixes() []string {
	suffixes := []string{datadir.SummarySuffix}
	for _, file := range new(summary).indexFiles() {
		suffixes = append(suffixes, file.suffix)
	}
	return suffixes
}

// IsDerivedSuffix reports whether a file name's suffix is that of a summary or an index.
func IsDerivedSuffix(suffix string) bool { return slices.Contains(derivedSuffixes(), suffix) }

// removeDerived removes the summary and the indexes. The summary goes first, so that it never vouches for a missing index.
func (s *Segment) removeDerived() error {
	if s.dir.ReadOnly {
		return nil
	}
	for _, suffix := range derivedSuffixes() {
		if err := s.remove(suffix); err != nil {
			return err
		}
	}
	return nil
}

// RemoveDerivedAt removes the summary and the indexes of the segment at base, whose log may be gone already.
func RemoveDerivedAt(dir *Dir, base int64) error {
	return newSegment(dir, base, ordinaryNames(base)).removeDerived()
}

// RemoveDescriptions removes the summary, the lineage, and Kafka's producer snapshot and transaction index.
// Otherwise a later segment with the same base would take them for its own.
func (s *Segment) RemoveDescriptions() error {
	return errors.Join(s.RemoveSummary(), s.remove(datadir.LineageSuffix), s.RemoveProducerState(), s.remove(datadir.TxnIndexSuffix))
}

// RemoveSummary removes the only one of those files that does not hold for a packed copy of the segment.
func (s *Segment) RemoveSummary() error { return s.remove(datadir.SummarySuffix) }

// RemoveProducerState removes the producer snapshot that a Kafka broker may have left beside the log.
func (s *Segment) RemoveProducerState() error { return s.remove(datadir.ProducerStateSuffix) }

func (s *Segment) remove(suffix string) error {
	return datadir.RemoveIfPresent(s.dir.FS, s.PathOf(suffix))
}

// pathIn returns the path of one of the segment's files in a directory, under its ordinary name.
func (s *Segment) pathIn(dest, suffix string) string {
	return filepath.Join(dest, datadir.FileName(s.Base, 0, suffix))
}

// LinkLog makes a hard link to the log in the directory dest.
func (s *Segment) LinkLog(dest string) error {
	return s.dir.FS.Link(s.LogPath(), s.pathIn(dest, datadir.LogSuffix))
}

// CopyLog copies the first size bytes of the log into the directory dest, with tail after them. It keeps the
// log's modification time.
func (s *Segment) CopyLog(dest string, size int64, tail []byte) error {
	path := s.pathIn(dest, datadir.LogSuffix)
	if err := s.copyBytes(s.dir.Disk, path, 0, size, tail); err != nil {
		return err
	}
	return s.dir.Disk.Chtimes(path, s.ModTime())
}

func (s *Segment) copyBytes(fsys vfs.FS, path string, position, size int64, tail []byte) error {
	return s.withLog(func(f vfs.File) error {
		return datadir.CopyToFile(fsys, path, io.MultiReader(io.NewSectionReader(f, position, size), bytes.NewReader(tail)))
	})
}

// CopyProducerState copies Kafka's producer snapshot into the directory dest, if the segment has one. It
// may be the only evidence that a transaction has ended, if the marker has been compacted away.
func (s *Segment) CopyProducerState(dest string) error {
	data, err := vfs.ReadFile(s.dir.FS, s.pathIn(s.dir.Path, datadir.ProducerStateSuffix))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	return vfs.WriteFile(s.dir.Disk, s.pathIn(dest, datadir.ProducerStateSuffix), data)
}

// CopyDerived copies the summary and the indexes into the directory dest, so that they need no rebuild there.
// If they cannot be read, it copies none, and that is no error.
func (s *Segment) CopyDerived(dest string) error {
	files := map[string][]byte{}
	// The summary is read first, because indexes that have grown since then still match it.
	for _, suffix := range derivedSuffixes() {
		data, err := vfs.ReadFile(s.dir.FS, s.PathOf(suffix))
		if err == nil {
			files[suffix] = data
		} else if suffix == datadir.SummarySuffix || !errors.Is(err, fs.ErrNotExist) {
			return nil
		}
	}
	if s.IsRetired() { // The files just read may be those of the segment that has replaced this one.
		return nil
	}
	for suffix, data := range files {
		if err := vfs.WriteFile(s.dir.Disk, s.pathIn(dest, suffix), data); err != nil {
			return err
		}
	}
	return nil
}
