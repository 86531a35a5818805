package verify

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"

	"topicfs/engine/partition"
	"topicfs/engine/segment"
	"topicfs/internal/data/datadir"
	"topicfs/internal/data/record"
	"topicfs/internal/sys/fault"
	"topicfs/internal/sys/vfs"
)

// Verifier checks or repairs what lies under a path. It belongs to one goroutine.
type Verifier struct {
	// Found is told of each problem. If isDamage is false, nothing that was synced is
	// lost, and the next mount puts it right.
	Found func(problem error, isDamage bool)
	// Progress, if set, is told how many bytes of log are checked, of how many.
	Progress func(done, total int64)
	// FS stands in for the disk. It may be nil.
	FS vfs.FS

	// Verify adds what it has checked, and the damage that it has found, to these counts.
	Partitions, Segments, Records, Bytes, Damaged int64

	total int64
}

func (v *Verifier) reportDamage(problem error) {
	v.Damaged++
	v.Found(problem, true)
}

// Verify checks a data directory, a partition's directory or one segment.
func (v *Verifier) Verify(ctx context.Context, path string) error {
	if v.FS == nil {
		v.FS = vfs.OS{}
	}
	paths, err := v.findPartitions(path)
	if err != nil {
		return err
	}
	for _, path := range paths {
		err := v.verifyPartition(ctx, path)
		if ctx.Err() != nil {
			return ctx.Err()
		}
		if err != nil {
			v.reportDamage(fmt.Errorf("%s cannot be checked: %w", path, err))
		}
	}
	return nil
}

// findPartitions returns the paths to check under path. On the way it checks the store's
// own files, and adds the logs' sizes to total.
func (v *Verifier) findPartitions(path string) ([]string, error) {
	info, err := v.FS.Stat(path)
	if err != nil {
		return nil, err
	}
	if !info.IsDir() {
		v.total += info.Size()
		return []string{path}, nil
	}
	if v.countLogs(path) > 0 {
		return []string{path}, nil
	}
	entries, err := v.FS.ReadDir(path)
	if err != nil {
		return nil, err
	}
	var paths []string
	isStore := false
	for _, e := range entries {
		name := filepath.Join(path, e.Name())
		isStore = isStore || e.Name() == datadir.VersionFile || e.Name() == datadir.BrokerIdentityFile
		if _, _, ok := datadir.ParsePartitionDirName(e.Name()); ok && !e.Type().IsRegular() && v.countLogs(name) > 0 {
			paths = append(paths, name)
		} else if e.Name() == datadir.DefaultsFile {
			v.verifyEnvelope(name)
		} else if strings.HasSuffix(e.Name(), datadir.TopicSuffix) {
			v.verifyTopicFile(name)
		} else if slices.Contains(datadir.Checkpoints, e.Name()) {
			v.verifyCheckpoint(name)
		}
	}
	if len(paths) == 0 && !isStore {
		return nil, fault.Of(datadir.ErrNoLogs, "%s is neither a data directory nor a partition's", path)
	}
	return paths, nil
}

// countLogs counts the logs in dir, and adds their sizes to total. It gives 1 for a
// directory that cannot be read, so that checking it reports the error.
func (v *Verifier) countLogs(dir string) int {
	entries, err := v.FS.ReadDir(dir)
	if err != nil {
		return 1
	}
	count := 0
	for _, e := range entries {
		if _, suffix, ok := datadir.ParseSegmentName(e.Name()); ok && suffix == datadir.LogSuffix {
			count++
			if info, err := e.Info(); err == nil {
				v.total += info.Size()
			}
		}
	}
	return count
}

func (v *Verifier) verifyEnvelope(path string) {
	if err := datadir.ReadEnvelope(v.FS, path, new(any)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		v.reportDamage(err)
	}
}

func (v *Verifier) verifyTopicFile(path string) {
	if _, _, err := datadir.ReadTopicFile(v.FS, path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		v.reportDamage(err)
	}
}

func (v *Verifier) verifyPartition(ctx context.Context, path string) error {
	p, done, err := partition.Inspect(ctx, path, partition.Options{FS: v.FS, ReadUncommitted: true, Report: func(_ string, err error) {
		if errors.Is(err, partition.ErrMayBeGrowing) {
			v.Found(err, false)
		} else if errors.Is(err, partition.ErrRecordsLost) {
			v.reportDamage(err)
		}
	}})
	if err != nil {
		return err
	}
	defer done()
	v.Partitions++
	v.verifyEnvelope(p.Dir().PathOf(datadir.StateFile))
	v.verifyEnvelope(p.Dir().PathOf(datadir.CursorsFile))
	v.verifyProducerStates(p)
	for i, seg := range p.Set().All() {
		v.Segments++
		if i > 0 && p.Dir().Gaps() != segment.GapsAnywhere {
			v.verifyContinuity(p.Set().All()[i-1], seg)
		}
		err := v.verifySegment(ctx, seg)
		for ; errors.Is(err, segment.ErrGone) && seg.Latest() != seg; err = v.verifySegment(ctx, seg) {
			seg = seg.Latest() // A running daemon has packed it.
		}
		if errors.Is(err, datadir.ErrOutdated) {
			v.Found(fmt.Errorf("%s was not checked, because a cleaner has replaced or removed it meanwhile", seg.LogPath()), false)
		} else if err != nil {
			return err
		}
		if seg != p.Set().Active() {
			seg.Release()
		}
	}
	return nil
}

func (v *Verifier) verifyContinuity(before, seg *segment.Segment) {
	if end := before.Known().End.Offset; end < seg.Base && before.Known().End.Position == before.Limit().Position {
		v.reportDamage(fmt.Errorf("offsets %d to %d are missing before %s", end, seg.Base-1, seg.LogPath()))
	}
}

func (v *Verifier) verifySegment(ctx context.Context, seg *segment.Segment) error {
	v.verifyEnvelope(seg.PathOf(datadir.SummarySuffix))
	check := seg.NewIndexCheck(func(missing error) { v.Found(missing, false) })
	size := seg.Limit().Position
	var w segment.Walker
	defer w.Release()
	if err := w.StartAtBeginning(ctx, seg); err != nil {
		return err
	}
	if extra := size - seg.Limit().Position; extra > 0 {
		v.Found(fmt.Errorf("%s has %d bytes after its last batch, which are ignored", seg.LogPath(), extra), false)
	}
	before, damaged := v.Bytes, v.Damaged
	aborts := map[int64]int64{}
	for ctx.Err() == nil {
		b, err := w.NextBatch(0, record.NoEnd)
		if err == nil {
			check.Batch(w.BatchPosition(), b)
			if b.Control() {
				if _, isAbort := b.Marker(); isAbort {
					aborts[b.LastOffset()] = b.Producer().ID
				}
			}
			w.Open(b)
			for w.Next() != nil {
				if !b.Control() {
					v.Records++
				}
			}
			err = w.Undecodable()
		}
		if segment.IsDamage(err) {
			v.reportDamage(err)
			check = segment.IndexCheck{} // Stop checking the indexes, whose entries may point into the damage.
		} else if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return err
		}
		v.Bytes = before + w.At().Position
		if v.Progress != nil {
			v.Progress(v.Bytes, max(v.total, v.Bytes))
		}
	}
	if at := seg.Known().DamagedAt; at >= 0 && v.Damaged == damaged {
		v.reportDamage(fmt.Errorf("%s has stray bytes at byte %d; no record is missing there", seg.LogPath(), at))
	}
	if v.Damaged == damaged && ctx.Err() == nil {
		v.verifyTxnIndex(seg, aborts)
	}
	if problem := check.Finish(); problem != nil {
		v.reportDamage(fmt.Errorf("%w; a mount rebuilds it on first use", problem))
	}
	return ctx.Err()
}
