package segment

import (
	"errors"
	"fmt"
	"os"

	"topicfs/index"
	"topicfs/internal/data/datadir"
	"topicfs/internal/data/format"
	"topicfs/internal/data/record"
)

// These give the width in bytes of each index's columns. An offset is stored less the segment's base,
// except in the gap index.
var (
	offsetLayout   = index.Layout{4, 4}    // An entry has a batch's last offset, and its position.
	timeLayout     = index.Layout{8, 4}    // An entry has the largest timestamp so far, and its offset.
	gapLayout      = index.Layout{4, 8}    // An entry has the position of a batch that follows a gap, and its offset field.
	dateLayout     = index.Layout{4, 8, 8} // An entry has the offset after a block of records, and their earliest and latest timestamps.
	positionLayout = index.Layout{4, 4, 8} // An entry has an offset, its position, and the number of bytes rendered before it.
)

// These name the columns of the indexes.
const (
	byOffset, byPosition, byRendered = 0, 1, 2 // The offset index has the first two, and a position index all three.
	timeMax, timeOffset              = 0, 1
	gapPosition, gapOffset           = 0, 1
	dateEnd, dateMin, dateMax        = 0, 1, 2
)

// indexFile is one of a segment's index files, with the entry count and checksum that a summary expects of it.
type indexFile struct {
	suffix string
	layout index.Layout
	digest index.Digest
}

// indexFiles lists the offset, time, gap and date indexes, and then a position index for each format.
func (sum *summary) indexFiles() []indexFile {
	files := []indexFile{
		{datadir.OffsetsSuffix, offsetLayout, sum.Offsets},
		{datadir.TimesSuffix, timeLayout, sum.Times},
		{datadir.GapsSuffix, gapLayout, sum.Gaps},
		{datadir.DatesSuffix, dateLayout, sum.Contents.Index},
	}
	for _, f := range format.Rendered() {
		files = append(files, indexFile{PositionsSuffix(f), positionLayout, sum.Positions[f.Name].Index})
	}
	return files
}

func (s *Segment) newIndex(suffix string, layout index.Layout) *index.Index {
	return index.New(s.dir.FS, s.dir.mappings, s.PathOf(suffix), layout)
}

// startIndexes gives the segment empty indexes. The caller holds mu, unless no other goroutine knows the segment yet.
func (s *Segment) startIndexes() {
	s.offsets = s.newIndex(datadir.OffsetsSuffix, offsetLayout)
	s.times = s.newIndex(datadir.TimesSuffix, timeLayout)
	s.gaps = s.newIndex(datadir.GapsSuffix, gapLayout)
	s.dates = s.newIndex(datadir.DatesSuffix, dateLayout)
	s.positions = nil
	for _, f := range format.Rendered() {
		if f.Size != nil {
			s.positions = append(s.positions, s.newPositionIndex(f, s.beginning()))
		}
	}
}

// loadIndexes opens the index files. It fails if any of them does not match the summary.
func (s *Segment) loadIndexes() error {
	var loaded []*index.Index
	for _, file := range s.sum.indexFiles() {
		x := s.newIndex(file.suffix, file.layout)
		loaded = append(loaded, x)
		if err := x.Load(file.digest, !s.dir.ReadOnly); err != nil {
			closeAll(loaded)
			return err
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.offsets, s.times, s.gaps, s.dates = loaded[0], loaded[1], loaded[2], loaded[3]
	for i, f := range format.Rendered() {
		saved, isSaved := s.sum.Positions[f.Name]
		if !isSaved && f.Size == nil {
			continue // Appends cannot extend this one, so it need take no memory until a reader makes it.
		}
		px := s.newPositionIndex(f, s.beginning())
		if isSaved {
			px.end, px.lastEntry = saved.End, saved.LastEntry
			px.index = loaded[4+i]
		}
		s.positions = append(s.positions, px)
	}
	return nil
}

func closeAll(indexes []*index.Index) {
	for _, x := range indexes {
		x.Close()
	}
}

// indexBatch adds the log's next batch to the summary and the indexes, and makes the same entries as Kafka
// would. The caller holds mu, and also busy if other goroutines know the segment.
func (s *Segment) indexBatch(b record.Batch, interval int64) {
	sum := &s.sum
	at := sum.End
	last := b.LastOffset()
	if sum.FirstTime < 0 {
		sum.FirstTime = b.MaxTimestamp()
	}
	if timestamp := b.MaxTimestamp(); timestamp > sum.MaxTime {
		sum.MaxTime, sum.MaxTimeOffset = timestamp, last
	}
	if sum.Unindexed > interval {
		s.offsets.Append(index.Entry{last - s.Base, at.Position})
		s.indexTime()
		sum.Unindexed = 0
	}
	if stored := record.StoredOffset(b); stored != at.Offset {
		s.gaps.Append(index.Entry{at.Position, stored})
	}
	if b.Transactional() {
		s.indexTransaction(b)
	}
	if b.IsSequenced() {
		s.indexProducer(b)
	}
	if horizon := b.DeleteHorizon(); horizon >= 0 && (sum.DeleteHorizon < 0 || horizon < sum.DeleteHorizon) {
		sum.DeleteHorizon = horizon
	}
	sum.Unindexed += int64(len(b))
	sum.End = Place{at.Position + int64(len(b)), last + 1}
}

// indexTime adds an entry to the time index, if the largest timestamp has grown since the last one. The caller holds mu.
func (s *Segment) indexTime() {
	if s.sum.MaxTime > s.sum.IndexedTime {
		s.times.Append(index.Entry{s.sum.MaxTime, s.sum.MaxTimeOffset - s.Base})
		s.sum.IndexedTime = s.sum.MaxTime
	}
}

// CloseTimeIndex adds the entry that Kafka expects at the end of a closed time index. It reports whether
// the summary on disk is out of date afterwards.
func (s *Segment) CloseTimeIndex() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.prepared.Load() {
		return false
	}
	changed := s.sum.MaxTime > s.sum.IndexedTime || s.savedSize != s.end.Position
	s.indexTime()
	return changed
}

// FinishIndexes writes out the indexes of a segment that takes no more appends.
func (s *Segment) FinishIndexes() {
	s.CloseTimeIndex()
	s.flushIndexes()
}

// indexes appends every open index to dst.
func (s *Segment) indexes(dst []*index.Index) []*index.Index {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.indexesLocked(dst)
}

func (s *Segment) indexesLocked(dst []*index.Index) []*index.Index {
	if s.offsets != nil {
		dst = append(dst, s.offsets, s.times, s.gaps, s.dates)
	}
	for _, px := range s.positions {
		dst = append(dst, px.index)
	}
	return dst
}

// spillIndexes writes out the indexes that have enough new entries to be worth a write. It can ignore
// errors, because the entries then stay in memory, and saving the next summary reports the cause.
func (s *Segment) spillIndexes() {
	for _, x := range s.indexes(make([]*index.Index, 0, 16)) {
		_ = x.Spill()
	}
}

// flushIndexes writes out all new index entries. Those that cannot be written stay in memory, so it ignores errors.
func (s *Segment) flushIndexes() {
	for _, x := range s.indexes(nil) {
		_ = x.Flush()
	}
}

// createKafkaIndexes creates the two index files that Kafka expects beside every log, even if they are
// empty. The segment works without them, so it ignores errors.
func (s *Segment) createKafkaIndexes() {
	_ = s.offsets.Create()
	_ = s.times.Create()
}

// search finds a value in a column of one of the segment's indexes. If that fails, the next use rebuilds them all.
func (s *Segment) search(x *index.Index, column int, value int64) (index.Split, error) {
	split, err := x.Search(column, value)
	if err != nil {
		return split, s.indexFailed(err)
	}
	return split, nil
}

// indexFailed makes the next Prepare rebuild all of the indexes, and returns the error for the reader that met the failure.
func (s *Segment) indexFailed(cause error) error {
	if gone := s.Usable(); gone != nil {
		return gone
	}
	if !errors.Is(cause, os.ErrClosed) { // A closed index belongs to a rebuild that has begun already.
		s.mustRebuild.Store(true)
		s.prepared.Store(false)
	}
	return fmt.Errorf("an index of %s failed and is being rebuilt; try again: %w", s.LogPath(), cause)
}
