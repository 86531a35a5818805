package enginetest

import (
	"encoding/binary"
	"hash/crc32"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"topicfs/engine/verify"
	"topicfs/internal/data/datadir"
	"topicfs/internal/data/record"
)

// Rewritten edits a copy of a v2 batch, and corrects its length and checksum.
func Rewritten(batch []byte, edit func([]byte) []byte) []byte {
	batch = edit(slices.Clone(batch))
	binary.BigEndian.PutUint32(batch[8:], uint32(len(batch)-12))
	binary.BigEndian.PutUint32(batch[17:], crc32.Checksum(batch[21:], crc32.MakeTable(crc32.Castagnoli)))
	return batch
}

// Problems returns the damage that a Verifier finds.
func (r *Rig) Problems() string {
	var found string
	v := verify.Verifier{Found: func(problem error, isDamage bool) {
		if isDamage {
			found += problem.Error() + "\n"
		}
	}}
	Must(r.T, v.Verify(r.T.Context(), r.Dir))
	return found
}

// Contents returns every file in the data directory, by path.
func (r *Rig) Contents() map[string]string {
	files := map[string]string{}
	Must(r.T, filepath.WalkDir(r.Dir, func(path string, e fs.DirEntry, err error) error {
		files[path] = ""
		if err == nil && !e.IsDir() {
			files[path] = string(r.ReadFile(path))
		}
		return err
	}))
	return files
}

// StoredBatches splits the logs in a partition's directory, up to any tail that is no batch.
func (r *Rig) StoredBatches(dir string) []record.Batch {
	paths, err := filepath.Glob(dir + "/*" + datadir.LogSuffix)
	Must(r.T, err)
	var batches []record.Batch
	for _, path := range paths {
		data := r.ReadFile(path)
		for b, ok := record.Split(data); ok; b, ok = record.Split(data) {
			batches = append(batches, b)
			data = data[len(b):]
		}
	}
	return batches
}

// PartitionDir returns the directory of events/0.
func (r *Rig) PartitionDir() string { return filepath.Join(r.Dir, "events-0") }

// SegmentFile returns the path of one of a segment's files.
func (r *Rig) SegmentFile(base int64, suffix string) string {
	return filepath.Join(r.PartitionDir(), datadir.SegmentName(base)+suffix)
}

// Files lists the partition's files that have a suffix.
func (r *Rig) Files(suffix string) []string {
	r.T.Helper()
	paths, err := filepath.Glob(filepath.Join(r.PartitionDir(), "*"+suffix))
	Must(r.T, err)
	return paths
}

// Bases lists the segments that are on disk.
func (r *Rig) Bases() []int64 {
	var bases []int64
	for _, path := range r.Files(datadir.LogSuffix) {
		base, _, _ := datadir.ParseSegmentName(filepath.Base(path))
		bases = append(bases, base)
	}
	return bases
}

// ReadFile returns a file's content.
func (r *Rig) ReadFile(path string) []byte {
	r.T.Helper()
	data, err := os.ReadFile(path)
	Must(r.T, err)
	return data
}

// EditFile replaces a file's content by what edit makes of it.
func (r *Rig) EditFile(path string, edit func([]byte) []byte) {
	r.T.Helper()
	Must(r.T, os.WriteFile(path, edit(r.ReadFile(path)), 0o600))
}
