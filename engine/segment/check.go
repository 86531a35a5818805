package segment

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"path/filepath"

	"topicfs/index"
	"topicfs/internal/data/datadir"
	"topicfs/internal/data/record"
	"topicfs/internal/sys/fault"
	"topicfs/internal/sys/vfs"
)

// IndexCheck compares the entries of Kafka's two indexes with the batches, as one goroutine
// reads through the log. The zero value checks nothing. In a broker's files, the offset in
// an entry can belong to a later batch than the one at its position.
type IndexCheck struct {
	seg            *Segment
	offsets, times []index.Entry
	latest         int64
	problem        error
}

// NewIndexCheck reads the indexes as they are on the disk. It tells noteMissing of each that is not there.
func (s *Segment) NewIndexCheck(noteMissing func(error)) IndexCheck {
	c := IndexCheck{seg: s, latest: record.NoTimestamp}
	var saved summary
	ours := datadir.ReadEnvelope(s.home.Disk, s.PathOf(datadir.SummarySuffix), &saved) == nil && saved.Version == summaryVersion
	for _, file := range saved.derivedFiles() {
		x := s.newIndex(file.suffix, file.layout)
		err := x.Load(file.digest, false)
		x.Close()
		if _, absent := s.home.Disk.Stat(s.PathOf(file.suffix)); err != nil && absent != nil {
			noteMissing(fmt.Errorf("%s is missing; a mount rebuilds it on first use", s.PathOf(file.suffix)))
		} else if err != nil {
			c.problem = err
		}
	}
	// In an index that topicfs wrote, entries past the summary's count are never used.
	_, notOurs := s.home.Disk.Stat(s.home.PathOf(datadir.StateFile))
	read := func(suffix string, layout index.Layout, vouched index.Extent) []index.Entry {
		entries, _ := index.ReadAll(s.home.Disk, s.PathOf(suffix), layout)
		if ours || notOurs == nil && !s.IsSealed() {
			return entries[:min(len(entries), vouched.Entries)]
		}
		return entries
	}
	c.offsets, c.times = read(datadir.OffsetsSuffix, offsetLayout, saved.Offsets), read(datadir.TimesSuffix, timeLayout, saved.Times)
	return c
}

func (c *IndexCheck) Batch(position int64, b record.Batch) {
	if c.seg == nil {
		return
	}
	last := b.LastOffset() - c.seg.Base
	if len(c.offsets) > 0 && c.offsets[0][1] <= position {
		e := c.offsets[0]
		c.offsets = c.offsets[1:]
		if e[1] != position || e[0] < b.FirstOffset()-c.seg.Base || c.seg.Base+e[0] >= c.seg.end.Offset && c.seg.IsSealed() ||
			len(c.offsets) > 0 && c.offsets[0][0] <= e[0] {
			c.fail(datadir.OffsetsSuffix, e)
		}
	}
	c.latest = max(c.latest, b.MaxTimestamp())
	for ; len(c.times) > 0 && c.times[0][1] <= last; c.times = c.times[1:] {
		if c.times[0][0] != c.latest {
			c.fail(datadir.TimesSuffix, c.times[0])
		}
	}
}

func (c *IndexCheck) fail(suffix string, e index.Entry) {
	if c.problem == nil {
		c.problem = fmt.Errorf("%s has the entry (%d, %d), which does not fit the log", c.seg.PathOf(suffix), e[0], e[1])
	}
}

func (c *IndexCheck) Finish() error {
	if c.seg == nil {
		return nil
	}
	// Entries that are left over are wrong, unless a live broker has appended to the log since.
	if info, err := c.seg.home.FS.Stat(c.seg.LogPath()); err == nil && info.Size() <= c.seg.end.Position {
		if len(c.offsets) > 0 {
			c.fail(datadir.OffsetsSuffix, c.offsets[0])
		}
		if len(c.times) > 0 {
			c.fail(datadir.TimesSuffix, c.times[0])
		}
	}
	return c.problem
}

// ReadIndex returns the names of an index file's columns and its entries, with
// absolute offsets. It fails with ENOTSUP if the file's name is no index's.
func ReadIndex(path string) (columns []string, entries [][]int64, err error) {
	base, suffix, _ := datadir.ParseSegmentName(filepath.Base(path))
	var layout index.Layout
	relative := math.MaxInt
	switch {
	case suffix == datadir.OffsetsSuffix:
		columns, layout, relative = []string{"offset", "position"}, offsetLayout, 0
	case suffix == datadir.TimesSuffix:
		columns, layout, relative = []string{"timestamp", "offset"}, timeLayout, 1
	case suffix == datadir.GapsSuffix:
		columns, layout = []string{"position", "offset"}, gapLayout
	case suffix == datadir.DatesSuffix:
		columns, layout, relative = []string{"offset", "earliest", "latest"}, dateLayout, 0
	case filepath.Ext(suffix) == datadir.PositionSuffix:
		columns, layout, relative = []string{"offset", "position", "rendered"}, positionLayout, byOffset
	default:
		return nil, nil, fault.Of(errNoIndex, "%s is not an index", path)
	}
	raw, err := index.ReadAll(vfs.OS{}, path, layout)
	for _, e := range raw {
		if relative < len(e) {
			e[relative] += base
		}
		entries = append(entries, e[:len(layout)])
	}
	if err != nil {
		err = fmt.Errorf("cannot read the index: %w", err)
	}
	return columns, entries, err
}

// BatchInfo describes a stored batch. It is a plain value.
type BatchInfo struct {
	Segment, Position       int64 // the segment's base offset, and where in it the batch starts
	Size                    int
	FirstOffset, LastOffset int64
	Records                 int64
	Magic                   int
	Codec                   string
	MaxTimestamp            int64
	Transactional, Control  bool
	ProducerID              int64 // or -1
	LeaderEpoch             int32 // or -1
}

func (w *Walker) Describe(b record.Batch) (BatchInfo, error) {
	info := BatchInfo{
		Segment: w.seg.Base, Position: w.batchAt.Position, Size: len(b),
		FirstOffset: b.FirstOffset(), LastOffset: b.LastOffset(), Magic: int(b.Magic()), Codec: b.Codec().String(),
		MaxTimestamp: b.MaxTimestamp(), Transactional: b.Transactional(), Control: b.Control(), ProducerID: -1, LeaderEpoch: b.LeaderEpoch(),
	}
	if b.Magic() == 2 {
		info.Records, info.ProducerID = int64(b.Count()), b.Producer().ID
		return info, nil
	}
	for w.Open(b); w.decoder.Next(&w.record); {
		info.Records++
	}
	return info, w.Undecodable()
}

// EachBatchOrDamage passes each sound batch to keep, and all else to drop.
func (s *Segment) EachBatchOrDamage(ctx context.Context, keep func(record.Batch, record.Tally) error, drop func(*DamageError) error) error {
	if err := s.Prepare(ctx); err != nil {
		return err
	}
	var w Walker
	defer w.Release()
	for w.start(s, place{0, s.Base}); ctx.Err() == nil; {
		b, tally, err := w.tallyNext()
		if d, ok := errors.AsType[*DamageError](err); ok {
			err = drop(d)
		} else if err == nil {
			err = keep(b, tally)
		}
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
	}
	return ctx.Err()
}
