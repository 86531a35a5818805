package segment

import (
	"context"
	"errors"
	"maps"

	"topicfs/index"
	"topicfs/internal/data/datadir"
	"topicfs/internal/data/format"
	"topicfs/internal/data/record"
	"topicfs/internal/sys/vfs"
)

// summaryInterval is how far the active segment grows between summaries. It bounds how much synced data
// a recovery has to read again.
const summaryInterval = 1 << 20

const summaryVersion = 1

// summary describes a segment's log up to End, and has the digests that its indexes are
// checked against. The one on disk covers only synced bytes, so it is true after any
// crash, and indexing can go on from its End. The one in memory is under the segment's mu.
type summary struct {
	Version int   `json:"version"`
	Base    int64 `json:"base"`
	End     place `json:"end"`

	// Began is when the first append came, or 0. After the summary was lost, it is the next one's time.
	Began int64 `json:"began,omitempty"`
	// FirstTime is the largest timestamp of the first batch that has one.
	FirstTime     int64 `json:"first_time"`
	MaxTime       int64 `json:"max_time"`
	MaxTimeOffset int64 `json:"max_time_offset"`
	IndexedTime   int64 `json:"indexed_time"` // that of the time index's last entry
	// Unindexed counts the bytes since the last entry of the offset index.
	Unindexed int64 `json:"unindexed"`
	// DeleteHorizon is the earliest time at which compaction may drop a tombstone or marker here, or -1.
	DeleteHorizon int64 `json:"delete_horizon"`
	// DamagedAt is the position of the first damage that indexing met, or -1.
	DamagedAt int64 `json:"damaged_at"`
	// Partition is the number that its positions were measured with, since some formats show that.
	Partition    int               `json:"partition,omitempty"`
	Transactions *transactions     `json:"transactions,omitempty"`
	Producers    batchesByProducer `json:"producers,omitempty"`
	Contents     contents          `json:"contents"`

	// The indexes' digests, as they were loaded. draftSummary takes fresh ones from the indexes.
	Offsets   index.Extent              `json:"index"`
	Times     index.Extent              `json:"timeindex"`
	Gaps      index.Extent              `json:"gaps"`
	Positions map[string]savedPositions `json:"positions"`
}

func emptySummary(base int64) summary {
	const none = record.NoTimestamp
	return summary{
		Version: summaryVersion, Base: base, End: place{0, base}, Contents: contents{End: place{0, base}},
		FirstTime: none, MaxTime: none, IndexedTime: none, DeleteHorizon: none, DamagedAt: -1,
	}
}

// loadSummary takes the summary on disk, if there is a sound one.
func (s *Segment) loadSummary() error {
	sum := emptySummary(s.Base)
	sum.Base = -1
	err := datadir.ReadEnvelope(s.home.FS, s.PathOf(datadir.SummarySuffix), &sum)
	if err == nil && !s.home.FromBroker && sum.Version == summaryVersion && sum.Base == s.Base {
		if t := sum.Transactions; t != nil && t.Uncommitted != s.home.ReadUncommitted {
			t.Uncommitted, sum.Positions = s.home.ReadUncommitted, nil
		}
		if sum.Partition != s.home.Number { // the directory has been renamed
			delete(sum.Positions, format.Stamped.Name)
			delete(sum.Positions, format.TopicJSONL.Name)
		}
		s.sum, s.savedSize = sum, sum.End.Position
	}
	if datadir.IsLost(err) {
		return nil
	}
	return err
}

// Facts is what a segment's summary tells its partition. Times are in epoch milliseconds, or -1 for none.
type Facts struct {
	// End is how much of the log they cover.
	End place
	// FirstTime is the largest timestamp of the first batch that has one.
	FirstTime, MaxTime int64
	// DeleteHorizon is the earliest time at which compaction may drop a tombstone or a marker here.
	DeleteHorizon int64
	// DamagedAt is the position of the first damage that indexing met, or -1.
	DamagedAt       int64
	HasTransactions bool
}

// Known returns the facts as far as the log has been indexed. It reads nothing.
func (s *Segment) Known() Facts {
	s.mu.Lock()
	defer s.mu.Unlock()
	sum := &s.sum
	return Facts{sum.End, sum.FirstTime, sum.MaxTime, sum.DeleteHorizon, sum.DamagedAt, sum.Transactions != nil}
}

// Describe returns the facts of the whole log, which it first indexes if need be.
func (s *Segment) Describe(ctx context.Context) (Facts, error) {
	for {
		end := s.Limit()
		known := s.Known()
		if known.End.Position >= end.Position {
			return known, nil
		}
		if err := s.Prepare(ctx); err != nil {
			return known, err
		}
	}
}

// SummaryDraft is a summary that is yet to be saved, with the indexes that must be synced first.
type SummaryDraft struct {
	summary
	indexes []*index.Index
}

func (s *Segment) DraftSummary() SummaryDraft {
	s.mu.Lock()
	defer s.mu.Unlock()
	draft := SummaryDraft{s.sum, s.indexesLocked(nil)}
	draft.Partition, draft.Transactions = s.home.Number, draft.Transactions.clone()
	if draft.Producers = maps.Clone(draft.Producers); s.offsets == nil {
		return draft
	}
	draft.Offsets, draft.Times, draft.Gaps = s.offsets.Extent(), s.times.Extent(), s.gaps.Extent()
	draft.Contents.Index = s.dates.Extent()
	draft.Positions = map[string]savedPositions{}
	maps.Copy(draft.Positions, s.sum.Positions)
	for _, px := range s.positions {
		draft.Positions[px.format.Name] = savedPositions{px.end, px.lastEntry, px.index.Extent()}
	}
	return draft
}

// SaveSummary writes a draft whose bytes of log are synced by now. The directory needs
// no sync, since an older summary is true too. The caller holds upkeep.mu.
func (s *Segment) SaveSummary(draft SummaryDraft) error {
	if s.retired.Load() {
		return nil
	}
	for _, x := range draft.indexes {
		if err := x.Sync(); err != nil {
			return err
		}
	}
	s.home.scratch.Lock()
	defer s.home.scratch.Unlock()
	fsys, scratch := s.home.FS, s.home.PathOf(datadir.ScratchFile)
	err := vfs.WriteFile(fsys, scratch, datadir.Envelope(draft.summary, 0))
	if err == nil {
		err = fsys.Rename(scratch, s.PathOf(datadir.SummarySuffix))
	}
	if err != nil {
		return errors.Join(err, datadir.RemoveIfPresent(fsys, scratch))
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.savedSize = draft.End.Position
	return nil
}
