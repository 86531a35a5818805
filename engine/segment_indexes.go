package engine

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

func (s *segment) newIndex(suffix string, layout index.Layout) *index.Index {
	return index.New(s.home.fs, s.home.mappings, s.path(suffix), layout)
}

// startIndexes makes empty indexes. The caller holds mu, or has not shared s.
func (s *segment) startIndexes() {
	s.offsets = s.newIndex(datadir.OffsetsSuffix, offsetLayout)
	s.times = s.newIndex(datadir.TimesSuffix, timeLayout)
	s.gaps = s.newIndex(datadir.GapsSuffix, gapLayout)
	s.dates = s.newIndex(datadir.DatesSuffix, dateLayout)
	s.positions = nil
	for _, f := range format.Rendered() {
		if f.Size != nil {
			s.positions = append(s.positions, s.newPositionIndex(f, place{0, s.base}))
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
		files = append(files, derivedFile{positionsSuffix(f), positionLayout, sum.Positions[f.Name].Index})
	}
	return files
}

func (s *segment) loadIndexes() error {
	var loaded []*index.Index
	for _, file := range s.sum.derivedFiles() {
		x := s.newIndex(file.suffix, file.layout)
		loaded = append(loaded, x)
		if err := x.Load(file.digest, !s.home.readOnly); err != nil {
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
		px := s.newPositionIndex(f, place{0, s.base})
		if saved, ok := s.sum.Positions[f.Name]; ok {
			px.end, px.lastEntry, px.index = saved.End, saved.LastEntry, loaded[4+i]
		}
		s.positions = append(s.positions, px)
	}
	return nil
}

// removeDerived removes all of the segment's files but the log, the summary first.
func (s *segment) removeDerived() error {
	if s.home.readOnly {
		return nil
	}
	err := datadir.RemoveIfPresent(s.home.fs, s.path(datadir.SummarySuffix))
	for _, file := range new(summary).derivedFiles() {
		if err == nil {
			err = datadir.RemoveIfPresent(s.home.fs, s.path(file.suffix))
		}
	}
	return err
}

// indexBatch adds the next batch to the summary and the indexes, with the same entries
// as Kafka would. The caller holds mu, and busy too if the segment is shared.
func (s *segment) indexBatch(b record.Batch, interval int64) {
	sum, at, last := &s.sum, s.sum.End, b.LastOffset()
	if sum.FirstTime < 0 {
		sum.FirstTime = b.MaxTimestamp()
	}
	if timestamp := b.MaxTimestamp(); timestamp > sum.MaxTime {
		sum.MaxTime, sum.MaxTimeOffset = timestamp, last
	}
	if sum.Unindexed > interval {
		s.offsets.Append(index.Entry{last - s.base, at.Position})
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

func (s *segment) indexTime() {
	if s.sum.MaxTime > s.sum.IndexedTime {
		s.times.Append(index.Entry{s.sum.MaxTime, s.sum.MaxTimeOffset - s.base})
		s.sum.IndexedTime = s.sum.MaxTime
	}
}

// closeTimeIndex adds the entry that Kafka expects at the end of a closed time
// index, and reports whether the summary on disk is then out of date.
func (s *segment) closeTimeIndex() bool {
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
func (s *segment) indexes(dst []*index.Index) []*index.Index {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.indexesLocked(dst)
}

func (s *segment) indexesLocked(dst []*index.Index) []*index.Index {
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

func (s *segment) spillIndexes() {
	for _, x := range s.indexes(make([]*index.Index, 0, 16)) {
		_ = x.Spill()
	}
}

func (s *segment) flushIndexes() {
	for _, x := range s.indexes(nil) {
		_ = x.Flush()
	}
}

func (s *segment) createKafkaIndexes() { _ = errors.Join(s.offsets.Create(), s.times.Create()) }

// search looks in one of the segment's indexes.
func (s *segment) search(x *index.Index, column int, value int64) (index.Split, error) {
	split, err := x.Search(column, value)
	if err != nil {
		return split, s.indexFailed(err)
	}
	return split, nil
}

// indexFailed has the next prepare rebuild all of the indexes, and returns the error for the caller.
func (s *segment) indexFailed(cause error) error {
	if gone := s.usable(); gone != nil {
		return gone
	}
	if !errors.Is(cause, os.ErrClosed) {
		s.distrusted.Store(true)
		s.prepared.Store(false)
	}
	return fmt.Errorf("an index of %s failed and is being rebuilt; try again: %w", s.logPath(), cause)
}
