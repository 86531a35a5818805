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

var (
	offsetLayout = index.Layout{4, 4} // a batch's last offset less the base, its position
	timeLayout   = index.Layout{8, 4} // the largest timestamp so far, an offset less the base
	gapLayout    = index.Layout{4, 8} // a batch's position, its offset field
)

func (s *Segment) newIndex(suffix string, layout index.Layout) *index.Index {
	return index.New(s.home.FS, s.home.mappings, s.PathOf(suffix), layout)
}

// startIndexes makes empty indexes. The caller holds mu, or has not shared s.
func (s *Segment) startIndexes() {
	s.offsets = s.newIndex(datadir.OffsetsSuffix, offsetLayout)
	s.times = s.newIndex(datadir.TimesSuffix, timeLayout)
	s.gaps = s.newIndex(datadir.GapsSuffix, gapLayout)
	s.dates = s.newIndex(datadir.DatesSuffix, dateLayout)
	s.positions = nil
	for _, f := range format.Rendered() {
		if f.Size != nil {
			s.positions = append(s.positions, s.newPositionIndex(f, place{0, s.Base}))
		}
	}
}

// derivedFile is one of a segment's index files, with the digest that a summary has for it.
type derivedFile struct {
	suffix string
	layout index.Layout
	digest index.Extent
}

// derivedFiles lists the offset, time, gap and date indexes, then one for each rendered format.
func (sum *summary) derivedFiles() []derivedFile {
	files := []derivedFile{
		{datadir.OffsetsSuffix, offsetLayout, sum.Offsets},
		{datadir.TimesSuffix, timeLayout, sum.Times},
		{datadir.GapsSuffix, gapLayout, sum.Gaps},
		{datadir.DatesSuffix, dateLayout, sum.Contents.Index},
	}
	for _, f := range format.Rendered() {
		files = append(files, derivedFile{PositionsSuffix(f), positionLayout, sum.Positions[f.Name].Index})
	}
	return files
}

func (s *Segment) loadIndexes() error {
	var loaded []*index.Index
	for _, file := range s.sum.derivedFiles() {
		x := s.newIndex(file.suffix, file.layout)
		loaded = append(loaded, x)
		if err := x.Load(file.digest, !s.home.ReadOnly); err != nil {
			for _, x := range loaded {
				x.Close()
			}
			return err
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.offsets, s.times, s.gaps, s.dates = loaded[0], loaded[1], loaded[2], loaded[3]
	for i, f := range format.Rendered() {
		px := s.newPositionIndex(f, place{0, s.Base})
		if saved, ok := s.sum.Positions[f.Name]; ok {
			px.end, px.lastEntry, px.index = saved.End, saved.LastEntry, loaded[4+i]
		}
		s.positions = append(s.positions, px)
	}
	return nil
}

// removeDerived removes all of the segment's files but the log, the summary first.
func (s *Segment) removeDerived() error {
	if s.home.ReadOnly {
		return nil
	}
	err := datadir.RemoveIfPresent(s.home.FS, s.PathOf(datadir.SummarySuffix))
	for _, file := range new(summary).derivedFiles() {
		if err == nil {
			err = datadir.RemoveIfPresent(s.home.FS, s.PathOf(file.suffix))
		}
	}
	return err
}

// indexBatch adds the next batch to the summary and the indexes, with the same entries
// as Kafka would. The caller holds mu, and busy too if the segment is shared.
func (s *Segment) indexBatch(b record.Batch, interval int64) {
	sum, at, last := &s.sum, s.sum.End, b.LastOffset()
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
	} else if b.HasOwnProducer() {
		s.indexProducer(b)
	}
	if horizon := b.DeleteHorizon(); horizon >= 0 && (sum.DeleteHorizon < 0 || horizon < sum.DeleteHorizon) {
		sum.DeleteHorizon = horizon
	}
	sum.Unindexed += int64(len(b))
	sum.End = place{at.Position + int64(len(b)), last + 1}
}

func (s *Segment) indexTime() {
	if s.sum.MaxTime > s.sum.IndexedTime {
		s.times.Append(index.Entry{s.sum.MaxTime, s.sum.MaxTimeOffset - s.Base})
		s.sum.IndexedTime = s.sum.MaxTime
	}
}

// CloseTimeIndex adds the entry that Kafka expects at the end of a closed time
// index, and reports whether the summary on disk is then out of date.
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

// spillIndexes, flushIndexes and createKafkaIndexes drop their errors: entries
// that cannot be written stay in memory, and the next summary to be saved reports why.

func (s *Segment) spillIndexes() {
	for _, x := range s.indexes(make([]*index.Index, 0, 16)) {
		_ = x.Spill()
	}
}

func (s *Segment) flushIndexes() {
	for _, x := range s.indexes(nil) {
		_ = x.Flush()
	}
}

func (s *Segment) createKafkaIndexes() { _ = errors.Join(s.offsets.Create(), s.times.Create()) }

// search looks in one of the segment's indexes.
func (s *Segment) search(x *index.Index, column int, value int64) (index.Split, error) {
	split, err := x.Search(column, value)
	if err != nil {
		return split, s.indexFailed(err)
	}
	return split, nil
}

// indexFailed has the next prepare rebuild all of the indexes, and returns the error for the caller.
func (s *Segment) indexFailed(cause error) error {
	if gone := s.Usable(); gone != nil {
		return gone
	}
	if !errors.Is(cause, os.ErrClosed) {
		s.distrusted.Store(true)
		s.prepared.Store(false)
	}
	return fmt.Errorf("an index of %s failed and is being rebuilt; try again: %w", s.LogPath(), cause)
}
