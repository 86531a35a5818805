package segment

import (
	"context"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"syscall"

	"topicfs/index"
	"topicfs/internal/data/datadir"
	"topicfs/internal/data/record"
	"topicfs/internal/sys/fault"
	"topicfs/internal/sys/vfs"
)

// IndexCheck compares the entries of the offset index and the time index with the batches, for a caller
// that reads through the log. The zero value checks nothing.
type IndexCheck struct {
	seg            *Segment
	offsets, times []index.Entry // These entries have yet to be compared.
	latest         int64
	problem        error
}

// NewIndexCheck reads the indexes as they are on disk, and checks them against the summary. It calls
// noteMissing for each that is not there, which is no damage.
func (s *Segment) NewIndexCheck(noteMissing func(error)) IndexCheck {
	c := IndexCheck{seg: s, latest: record.NoTimestamp}
	exists := func(path string) bool {
		_, err := s.dir.Disk.Stat(path)
		return err == nil
	}
	var saved summary
	err := datadir.ReadEnvelope(s.dir.Disk, s.PathOf(datadir.SummarySuffix), &saved)
	hasSummary := err == nil && saved.Version == summaryVersion
	for _, file := range saved.indexFiles() {
		x := s.newIndex(file.suffix, file.layout)
		err := x.Load(file.digest, false)
		x.Close()
		if err != nil && !exists(s.PathOf(file.suffix)) {
			noteMissing(fmt.Errorf("%s is missing; a mount rebuilds it on first use", s.PathOf(file.suffix)))
		} else if err != nil {
			c.problem = err
		}
	}
	// A file that cannot be read gives no entries to compare.
	c.offsets, _ = index.ReadAll(s.dir.Disk, s.PathOf(datadir.OffsetsSuffix), offsetLayout)
	c.times, _ = index.ReadAll(s.dir.Disk, s.PathOf(datadir.TimesSuffix), timeLayout)
	// In an index that topicfs wrote, entries beyond the summary's count are never used, so they need not be right.
	if hasSummary || exists(s.dir.PathOf(datadir.StateFile)) && !s.IsSealed() {
		c.offsets = c.offsets[:min(len(c.offsets), saved.Offsets.Entries)]
		c.times = c.times[:min(len(c.times), saved.Times.Entries)]
	}
	return c
}

// Batch compares the log's next batch, which starts at position, with the index entries that point to it.
func (c *IndexCheck) Batch(position int64, b record.Batch) {
	if c.seg == nil {
		return
	}
	if len(c.offsets) > 0 && c.offsets[0][byPosition] <= position {
		e := c.offsets[0]
		c.offsets = c.offsets[1:]
		// In a Kafka broker's index, an entry's offset can belong to a later batch than the one at its position.
		offset := c.seg.Base + e[byOffset]
		isOutside := offset < b.FirstOffset() || offset >= c.seg.end.Offset && c.seg.IsSealed()
		isOutOfOrder := len(c.offsets) > 0 && c.offsets[0][byOffset] <= e[byOffset]
		if e[byPosition] != position || isOutside || isOutOfOrder {
			c.fail(datadir.OffsetsSuffix, e)
		}
	}
	c.latest = max(c.latest, b.MaxTimestamp())
	for len(c.times) > 0 && c.seg.Base+c.times[0][timeOffset] <= b.LastOffset() {
		if c.times[0][timeMax] != c.latest {
			c.fail(datadir.TimesSuffix, c.times[0])
		}
		c.times = c.times[1:]
	}
}

func (c *IndexCheck) fail(suffix string, e index.Entry) {
	if c.problem == nil {
		c.problem = fmt.Errorf("%s has the entry (%d, %d), which does not fit the log", c.seg.PathOf(suffix), e[0], e[1])
	}
}

// Finish is called after the log's last batch. It returns what is wrong with the indexes, or nil.
func (c *IndexCheck) Finish() error {
	// If a cleaner has replaced the log meanwhile, the indexes that were read may be those of the new one.
	if c.seg == nil || c.seg.isReplaced() {
		return nil
	}
	// Entries that are left over are wrong, unless a running broker has appended to the log meanwhile.
	if info, err := c.seg.dir.FS.Stat(c.seg.LogPath()); err == nil && info.Size() <= c.seg.end.Position {
		if len(c.offsets) > 0 {
			c.fail(datadir.OffsetsSuffix, c.offsets[0])
		}
		if len(c.times) > 0 {
			c.fail(datadir.TimesSuffix, c.times[0])
		}
	}
	return c.problem
}

// ReadIndex returns the names of an index file's columns, and its entries with absolute offsets. It fails
// with ENOTSUP if the file is not named like an index.
func ReadIndex(path string) (columns []string, entries [][]int64, err error) {
	base, suffix, _ := datadir.ParseSegmentName(filepath.Base(path))
	var layout index.Layout
	switch {
	case suffix == datadir.OffsetsSuffix:
		columns, layout = []string{"offset", "position"}, offsetLayout
	case suffix == datadir.TimesSuffix:
		columns, layout = []string{"timestamp", "offset"}, timeLayout
	case suffix == datadir.GapsSuffix:
		columns, layout = []string{"position", "offset"}, gapLayout
		base = 0 // The gap index has absolute offsets already.
	case suffix == datadir.DatesSuffix:
		columns, layout = []string{"offset", "earliest", "latest"}, dateLayout
	case filepath.Ext(suffix) == datadir.PositionSuffix:
		columns, layout = []string{"offset", "position", "rendered"}, positionLayout
	default:
		return nil, nil, fault.New(syscall.ENOTSUP, "%s is not an index", path)
	}
	raw, err := index.ReadAll(vfs.OS{}, path, layout)
	for _, e := range raw {
		e[slices.Index(columns, "offset")] += base
		entries = append(entries, e[:len(layout)])
	}
	if err != nil {
		err = fmt.Errorf("cannot read the index: %w", err)
	}
	return columns, entries, err
}

// BatchInfo describes a stored batch, for a user who inspects a log.
type BatchInfo struct {
	Segment, Position       int64 // These are the segment's base offset, and the byte of its log at which the batch starts.
	Size                    int
	FirstOffset, LastOffset int64
	Records                 int64
	Magic                   int
	Codec                   string
	MaxTimestamp            int64
	Transactional, Control  bool
	ProducerID              int64 // It is -1 if the batch has none.
	LeaderEpoch             int32 // It is -1 if the batch has none.
}

// Describe describes the batch just read. One in Kafka's old formats has no count of records, so it is decoded.
func (w *Walker) Describe(b record.Batch) (BatchInfo, error) {
	info := BatchInfo{
		Segment: w.seg.Base, Position: w.batchStart.Position, Size: len(b),
		FirstOffset: b.FirstOffset(), LastOffset: b.LastOffset(), Magic: int(b.Magic()), Codec: b.Codec().String(),
		MaxTimestamp: b.MaxTimestamp(), Transactional: b.Transactional(), Control: b.Control(), ProducerID: -1, LeaderEpoch: b.LeaderEpoch(),
	}
	if b.Magic() == 2 {
		info.Records, info.ProducerID = int64(b.Count()), b.Producer().ID
		return info, nil
	}
	w.Open(b)
	for w.decoder.Next(&w.record) {
		info.Records++
	}
	return info, w.Undecodable()
}

// EachBatchOrDamage reads the whole log, and passes each intact batch to keep, and each stretch of damage to drop.
func (s *Segment) EachBatchOrDamage(ctx context.Context, keep func(record.Batch, record.Tally) error, drop func(*DamageError) error) error {
	var w Walker
	defer w.Release()
	if err := w.StartAtBeginning(ctx, s); err != nil {
		return err
	}
	for ctx.Err() == nil {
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
