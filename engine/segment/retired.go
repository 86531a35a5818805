package segment

import (
	"fmt"
	"maps"
	"strings"
	"time"

	"topicfs/internal/data/datadir"
)

// Saved is what the next process needs in order to go on serving a deleted segment to the readers that have it open.
type Saved struct {
	Alias    int64             `cbor:"alias"`
	Summary  summary           `cbor:"summary"`
	End      Place             `cbor:"end"`
	Modified time.Time         `cbor:"modified"`
	Outcomes map[int64]Outcome `cbor:"outcomes,omitempty"`
}

func hiddenNames(base, alias int64) fileNames {
	return fileNames{datadir.FileName(base, alias, datadir.LogSuffix), alias}
}

// Hide renames a retired segment's files to *.deleted, where they stay readable, and the next mount removes
// them. It calls save before the rename, so that the next process can find them whenever this one dies.
func (s *Segment) Hide(save func(Saved)) error {
	alias := s.dir.newAlias()
	draft := s.DraftSummary()
	s.flushIndexes() // The index files must have every entry that the saved summary counts.
	s.mu.Lock()
	saved := Saved{Alias: alias, Summary: draft.sum, End: s.end, Modified: s.modified, Outcomes: maps.Clone(s.outcomes)}
	s.mu.Unlock()
	save(saved)
	return s.rename(hiddenNames(s.Base, alias))
}

// OwnsFile reports whether a file name in the directory is one of those that Hide has given the segment.
func (s *Segment) OwnsFile(name string) bool {
	return strings.HasPrefix(name, fmt.Sprintf("%s.%d.", datadir.SegmentName(s.Base), s.Alias()))
}

// Restore returns a segment on which an earlier process called Hide. It returns nil if that process died
// before the rename, or has deleted the files since.
func Restore(dir *Dir, saved Saved) *Segment {
	dir.lastAlias.Store(max(dir.lastAlias.Load(), saved.Alias))
	s, err := statSegment(dir, saved.Summary.Base, hiddenNames(saved.Summary.Base, saved.Alias))
	if err != nil {
		return nil
	}
	s.sum, s.end, s.modified, s.outcomes = saved.Summary, saved.End, saved.Modified, saved.Outcomes
	return s
}

// StandIn returns a placeholder for the offsets [base, end), whose real segment is gone. Reading it fails with ErrGone.
func StandIn(dir *Dir, base, end int64) *Segment {
	s := newSegment(dir, base, ordinaryNames(base))
	s.end = Place{Position: 1, Offset: end} // With no bytes it would read as empty, and not fail.
	s.MarkRetired()
	s.MarkFreed()
	return s
}
