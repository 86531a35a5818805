package engine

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
func (s *segment) loadSummary() error {
	sum := emptySummary(s.base)
	sum.Base = -1
	err := datadir.ReadEnvelope(s.home.fs, s.path(datadir.SummarySuffix), &sum)
	if err == nil && !s.home.fromBroker && sum.Version == summaryVersion && sum.Base == s.base {
		if t := sum.Transactions; t != nil && t.Uncommitted != s.home.readUncommitted {
			t.Uncommitted, sum.Positions = s.home.readUncommitted, nil
		}
		if sum.Partition != s.home.number { // the directory has been renamed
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
func (s *segment) Known() Facts {
	s.mu.Lock()
	defer s.mu.Unlock()
	sum := &s.sum
	return Facts{sum.End, sum.FirstTime, sum.MaxTime, sum.DeleteHorizon, sum.DamagedAt, sum.Transactions != nil}
}

// describe returns the facts of the whole log, which it first indexes if need be.
func (s *segment) describe(ctx context.Context) (Facts, error) {
	for {
		end := s.limit()
		known := s.Known()
		if known.End.Position >= end.Position {
			return known, nil
		}
		if err := s.prepare(ctx); err != nil {
			return known, err
		}
	}
}

// summaryDraft is a summary that is yet to be saved, with the indexes that must be synced first.
type summaryDraft struct {
	summary
	indexes []*index.Index
}

func (s *segment) draftSummary() summaryDraft {
	s.mu.Lock()
	defer s.mu.Unlock()
	draft := summaryDraft{s.sum, s.indexesLocked(nil)}
	draft.Partition, draft.Transactions = s.home.number, draft.Transactions.clone()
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

// saveSummary writes a draft whose bytes of log are synced by now. The directory needs
// no sync, since an older summary is true too. The caller holds upkeep.mu.
func (s *segment) saveSummary(draft summaryDraft) error {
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
	fsys, scratch := s.home.fs, s.home.path(datadir.ScratchFile)
	err := vfs.WriteFile(fsys, scratch, datadir.Envelope(draft.summary, 0))
	if err == nil {
		err = fsys.Rename(scratch, s.path(datadir.SummarySuffix))
	}
	if err != nil {
		return errors.Join(err, datadir.RemoveIfPresent(fsys, scratch))
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.savedSize = draft.End.Position
	return nil
}
