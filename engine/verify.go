package engine

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"strings"
	"syscall"

	"topicfs/index"
	"topicfs/internal/fault"
	"topicfs/internal/record"
	"topicfs/internal/vfs"
)

// Verifier checks every checksum, offset, record and index entry under a path.
// It needs no lock and changes nothing.
type Verifier struct {
	// Found is told of each problem. One that is no damage is put right by the
	// next mount, and has lost nothing that was synced.
	Found func(problem error, isDamage bool)
	// Progress, if set, is told how many bytes of log are checked, of how many.
	Progress func(done, total int64)
	// FS is for this module's tests.
	FS vfs.FS

	// Verify adds to these.
	Partitions, Segments, Records, Bytes, Damaged int64

	total int64
}

func (v *Verifier) damage(problem error) {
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
		if err := v.verifyPartition(ctx, path); ctx.Err() != nil {
			return ctx.Err()
		} else if err != nil {
			v.damage(fmt.Errorf("%s cannot be checked: %w", path, err))
		}
	}
	return nil
}

// findPartitions also checks the store's own files, and adds up the work.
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
		isStore = isStore || e.Name() == versionFile || e.Name() == brokerIdentityFile
		if _, _, ok := parsePartitionDirName(e.Name()); ok && !e.Type().IsRegular() && v.countLogs(name) > 0 {
			paths = append(paths, name)
		} else if e.Name() == defaultsFile || strings.HasSuffix(e.Name(), topicSuffix) {
			v.verifyEnvelope(name)
		} else if e.Name() == startCheckpoint || e.Name() == recoveryCheckpoint || e.Name() == cleanerCheckpoint {
			v.verifyCheckpoint(name)
		}
	}
	if len(paths) == 0 && !isStore {
		return nil, fault.New(syscall.EINVAL, "%s is neither a data directory nor a partition's; name the directory given to --data, not the mount point", path)
	}
	return paths, nil
}

// countLogs counts a directory that cannot be read as one log, so that it is tried.
func (v *Verifier) countLogs(dir string) int {
	entries, err := v.FS.ReadDir(dir)
	if err != nil {
		return 1
	}
	count := 0
	for _, e := range entries {
		if _, suffix, ok := parseSegmentName(e.Name()); ok && suffix == logSuffix {
			count++
			if info, err := e.Info(); err == nil {
				v.total += info.Size()
			}
		}
	}
	return count
}

func (v *Verifier) verifyEnvelope(path string) {
	if err := readEnvelope(v.FS, path, new(any)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		v.damage(err)
	}
}

func (v *Verifier) verifyPartition(ctx context.Context, path string) error {
	p, done, err := Inspect(ctx, path, Options{FS: v.FS, ReadUncommitted: true, Report: func(_ string, err error) {
		if lost, ok := errors.AsType[loss](err); ok && lost.certain {
			v.damage(err)
		} else if ok {
			v.Found(err, false)
		}
	}})
	if err != nil {
		return err
	}
	defer done()
	v.Partitions++
	v.verifyEnvelope(p.path(stateFile))
	v.verifyEnvelope(p.path(cursorsFile))
	v.verifySnapshots(p)
	for i, seg := range p.segments() {
		v.Segments++
		if i > 0 && p.abutting.Load() {
			v.verifyContinuity(p.segments()[i-1], seg)
		}
		// A live cleaner may have removed the segment since it was listed.
		if err := v.verifySegment(ctx, seg); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		if seg != p.active() {
			seg.release()
		}
	}
	return nil
}

func (v *Verifier) verifyContinuity(before, seg *segment) {
	if end := before.sum.End.Offset; end < seg.base && before.sum.End.Position == before.end.Position {
		v.damage(fmt.Errorf("offsets %d to %d are missing before %s", end, seg.base-1, seg.logPath()))
	}
}

func (v *Verifier) verifySegment(ctx context.Context, seg *segment) error {
	v.verifyEnvelope(seg.path(summarySuffix))
	check := v.newIndexCheck(seg)
	size := seg.end.Position
	if err := seg.prepare(ctx); err != nil {
		return err
	}
	if extra := size - seg.end.Position; extra > 0 {
		v.Found(fmt.Errorf("%s has %d bytes after its last batch, which are ignored", seg.logPath(), extra), false)
	}
	var w walker
	defer w.release()
	before, damaged, aborts := v.Bytes, v.Damaged, map[int64]int64{}
	for w.start(seg, place{0, seg.base}); ctx.Err() == nil; {
		b, err := w.nextBatch(0, NoEnd)
		if err == nil {
			check.batch(w.batchAt.Position, b)
			if b.Control() {
				if _, isAbort := b.Marker(); isAbort {
					aborts[b.LastOffset()] = b.Producer().ID
				}
			}
			for w.open(b); w.decoder.Next(&w.record); {
				if !b.Control() {
					v.Records++
				}
			}
			err = w.undecodable()
		}
		if isDamage(err) {
			v.damage(err)
			check = indexCheck{} // entries may name what is lost
		} else if isEnd(err) {
			break
		} else if err != nil {
			return err
		}
		if v.Bytes = before + w.at.Position; v.Progress != nil {
			v.Progress(v.Bytes, max(v.total, v.Bytes))
		}
	}
	if at := seg.sum.DamagedAt; at >= 0 && v.Damaged == damaged {
		v.damage(fmt.Errorf("%s has stray bytes at byte %d; no record is missing there", seg.logPath(), at))
	}
	if v.Damaged == damaged && ctx.Err() == nil {
		v.verifyTxnIndex(seg, aborts)
	}
	if problem := check.finish(); problem != nil {
		v.damage(fmt.Errorf("%w; a mount rebuilds it on first use", problem))
	}
	return ctx.Err()
}

// indexCheck follows Kafka's two indexes along the log. In a broker's files an
// offset entry can name a later batch than the one at its position.
type indexCheck struct {
	seg            *segment
	offsets, times []index.Entry
	latest         int64
	problem        error
}

func (v *Verifier) newIndexCheck(seg *segment) indexCheck {
	c := indexCheck{seg: seg, latest: record.NoTimestamp}
	var saved summary
	ours := readEnvelope(v.FS, seg.path(summarySuffix), &saved) == nil && saved.Version == summaryVersion
	for _, file := range saved.derivedFiles() {
		x := seg.newIndex(file.suffix, file.layout)
		err := x.Load(file.extent, false)
		x.Close()
		if _, absent := v.FS.Stat(seg.path(file.suffix)); err != nil && absent != nil {
			v.Found(fmt.Errorf("%s is missing; a mount rebuilds it on first use", seg.path(file.suffix)), false)
		} else if err != nil {
			c.problem = err
		}
	}
	// Our own index files count only as far as a summary vouches for them.
	_, notOurs := v.FS.Stat(seg.p.path(stateFile))
	read := func(suffix string, layout index.Layout, vouched index.Extent) []index.Entry {
		entries, _ := index.ReadAll(v.FS, seg.path(suffix), layout)
		if ours || notOurs == nil && seg == seg.p.active() {
			return entries[:min(len(entries), vouched.Entries)]
		}
		return entries
	}
	c.offsets, c.times = read(offsetsSuffix, offsetLayout, saved.Offsets), read(timesSuffix, timeLayout, saved.Times)
	return c
}

func (c *indexCheck) batch(position int64, b record.Batch) {
	if c.seg == nil {
		return
	}
	last := b.LastOffset() - c.seg.base
	if len(c.offsets) > 0 && c.offsets[0][1] <= position {
		e := c.offsets[0]
		c.offsets = c.offsets[1:]
		if e[1] != position || e[0] < b.FirstOffset()-c.seg.base || c.seg.base+e[0] >= c.seg.end.Offset && c.seg != c.seg.p.active() ||
			len(c.offsets) > 0 && c.offsets[0][0] <= e[0] {
			c.fail(offsetsSuffix, e)
		}
	}
	c.latest = max(c.latest, b.MaxTimestamp())
	for ; len(c.times) > 0 && c.times[0][1] <= last; c.times = c.times[1:] {
		if c.times[0][0] != c.latest {
			c.fail(timesSuffix, c.times[0])
		}
	}
}

func (c *indexCheck) fail(suffix string, e index.Entry) {
	if c.problem == nil {
		c.problem = fmt.Errorf("%s has the entry (%d, %d), which does not fit the log", c.seg.path(suffix), e[0], e[1])
	}
}

func (c *indexCheck) finish() error {
	if c.seg == nil {
		return nil
	}
	// A live broker's active segment has grown since it was listed.
	if info, err := c.seg.p.fs.Stat(c.seg.logPath()); err == nil && info.Size() <= c.seg.end.Position {
		if len(c.offsets) > 0 {
			c.fail(offsetsSuffix, c.offsets[0])
		}
		if len(c.times) > 0 {
			c.fail(timesSuffix, c.times[0])
		}
	}
	return c.problem
}
