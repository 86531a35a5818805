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

// summaryInterval is how many bytes the active segment grows before its summary is saved again. It bounds
// how much synced data a recovery has to read.
const summaryInterval = 1 << 20

const summaryVersion = 1

// summary describes a segment's log up to End, so that loading need not read the log. The one on disk
// covers only synced bytes, so it is true after any crash, and indexing can go on from its End.
// Times are in epoch milliseconds.
type summary struct {
	Version int   `json:"version"`
	Base    int64 `json:"base"`
	End     Place `json:"end"`

	// Began is the time of the first append since the summary was started, or 0.
	Began int64 `json:"began,omitempty"`
	// FirstTime is the largest timestamp of the first batch that has one.
	FirstTime     int64 `json:"first_time"`
	MaxTime       int64 `json:"max_time"`
	MaxTimeOffset int64 `json:"max_time_offset"`
	// IndexedTime is the timestamp in the time index's last entry.
	IndexedTime int64 `json:"indexed_time"`
	// Unindexed counts the bytes of log since the offset index's last entry.
	Unindexed int64 `json:"unindexed"`
	// DeleteHorizon is the earliest time at which compaction may drop a tombstone or a marker here, or -1.
	DeleteHorizon int64 `json:"delete_horizon"`
	// DamagedAt is the position of the first damage that indexing met, or -1.
	DamagedAt int64 `json:"damaged_at"`
	// Topic and Partition are the partition's when the summary was saved. Some formats print them, so their sizes depend on them.
	Topic        string        `json:"topic,omitempty"`
	Partition    int           `json:"partition,omitempty"`
	Transactions *transactions `json:"transactions,omitempty"`
	// Producers has each idempotent producer's latest batches, newest first. A slice is replaced, and never changed.
	Producers map[int64][]ProducedBatch `json:"producers,omitempty"`
	Contents  Contents                  `json:"contents"`
	Packing   packingEstimate           `json:"packing,omitzero"`

	// These have each index's entry count and checksum. They are brought up to date only in a draft that is to be saved.
	Offsets   index.Digest              `json:"index"`
	Times     index.Digest              `json:"timeindex"`
	Gaps      index.Digest              `json:"gaps"`
	Positions map[string]savedPositions `json:"positions"`
}

func emptySummary(base int64) summary {
	const none = record.NoTimestamp
	return summary{
		Version: summaryVersion, Base: base, End: Place{0, base}, Contents: Contents{End: Place{0, base}},
		FirstTime: none, MaxTime: none, IndexedTime: none, DeleteHorizon: none, DamagedAt: -1,
	}
}

// loadSummary reads the summary on disk. One that is missing, garbled or stale is ignored, and is rebuilt later.
func (s *Segment) loadSummary() error {
	sum := emptySummary(s.Base)
	sum.Base = -1 // The file must name the base itself.
	err := datadir.ReadEnvelope(s.dir.FS, s.PathOf(datadir.SummarySuffix), &sum)
	if datadir.IsLost(err) {
		return nil
	}
	if err != nil || s.dir.FromBroker || sum.Version != summaryVersion || sum.Base != s.Base {
		return err
	}
	// Rendered sizes are dropped if they were measured under the other isolation level, or in a directory of another name.
	if t := sum.Transactions; t != nil && t.Uncommitted != s.dir.ReadUncommitted {
		t.Uncommitted = s.dir.ReadUncommitted
		sum.Positions = nil
	}
	if sum.Partition != s.dir.Number {
		delete(sum.Positions, format.Stamped.Name)
		delete(sum.Positions, format.TopicJSONL.Name)
	}
	if sum.Partition != s.dir.Number || sum.Topic != s.dir.Topic {
		delete(sum.Positions, format.NamedStamped.Name)
		delete(sum.Positions, format.NamedJSONL.Name)
	}
	s.sum = sum
	s.savedSize = sum.End.Position
	return nil
}

// Facts is the part of a segment's summary that its partition needs. Times are in epoch milliseconds, or -1 for none.
type Facts struct {
	// End is how much of the log the facts cover.
	End Place
	// FirstTime is the largest timestamp of the first batch that has one, and MaxTime the largest of all.
	FirstTime, MaxTime int64
	// DeleteHorizon is the earliest time at which compaction may drop a tombstone or a marker here.
	DeleteHorizon int64
	// DamagedAt is the position of the first damage that indexing met, or -1.
	DamagedAt int64
}

// Known returns the facts about as much of the log as has been indexed. It reads no file.
func (s *Segment) Known() Facts {
	s.mu.Lock()
	defer s.mu.Unlock()
	sum := &s.sum
	return Facts{sum.End, sum.FirstTime, sum.MaxTime, sum.DeleteHorizon, sum.DamagedAt}
}

// Describe returns the facts about the whole log. It first indexes any part that the summary does not cover.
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

// SummaryDraft is a copy of a segment's summary that is yet to be saved, with the indexes that must be synced first.
type SummaryDraft struct {
	sum     summary
	indexes []*index.Index
}

// DraftSummary copies the summary as it is now. The caller then syncs the log, and gives the draft to SaveSummary.
func (s *Segment) DraftSummary() SummaryDraft {
	s.mu.Lock()
	defer s.mu.Unlock()
	sum := s.sum
	sum.Partition = s.dir.Number
	sum.Topic = s.dir.Topic
	sum.Transactions = sum.Transactions.clone()
	sum.Producers = maps.Clone(sum.Producers)
	if s.offsets != nil {
		sum.Offsets, sum.Times, sum.Gaps = s.offsets.Digest(), s.times.Digest(), s.gaps.Digest()
		sum.Contents.Index = s.dates.Digest()
		sum.Positions = map[string]savedPositions{}
		maps.Copy(sum.Positions, s.sum.Positions)
		for _, px := range s.positions {
			sum.Positions[px.format.Name] = savedPositions{px.end, px.lastEntry, px.index.Digest()}
		}
	}
	return SummaryDraft{sum, s.indexesLocked(nil)}
}

// SaveSummary syncs the indexes and writes a draft. The log must have been synced since the draft was made,
// and the segment must not be retired or renamed during the call. The directory is not synced, because an
// older summary that comes back after a crash is still true.
func (s *Segment) SaveSummary(draft SummaryDraft) error {
	if s.IsRetired() {
		return nil
	}
	for _, x := range draft.indexes {
		if err := x.Sync(); err != nil {
			return err
		}
	}
	s.dir.scratch.Lock()
	defer s.dir.scratch.Unlock()
	scratch := s.dir.PathOf(datadir.ScratchFile)
	err := vfs.WriteFile(s.dir.FS, scratch, datadir.Envelope(draft.sum, 0))
	if err == nil {
		err = s.dir.FS.Rename(scratch, s.PathOf(datadir.SummarySuffix))
	}
	if err != nil {
		return errors.Join(err, datadir.RemoveIfPresent(s.dir.FS, scratch))
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.savedSize = draft.sum.End.Position
	return nil
}
