package segment

import (
	"fmt"
	"maps"
	"strings"
	"time"

	"topicfs/internal/data/datadir"
)

// Saved is what the next process needs to go on serving a retired segment to its readers.
type Saved struct {
	Alias    int64             `cbor:"alias"`
	Summary  summary           `cbor:"summary"`
	End      place             `cbor:"end"`
	Modified time.Time         `cbor:"modified"`
	Outcomes map[int64]Outcome `cbor:"outcomes,omitempty"`
}

// Hide moves a retired segment's files to names that the next mount removes, and leaves them readable.
// It first calls save, so that a process that takes over finds them whenever this one dies.
func (s *Segment) Hide(save func(Saved)) error {
	alias, draft := s.home.newAlias(), s.DraftSummary()
	s.flushIndexes() // The files must hold all that the summary counts.
	s.mu.Lock()
	saved := Saved{Alias: alias, Summary: draft.summary, End: s.end, Modified: s.modified, Outcomes: maps.Clone(s.outcomes)}
	s.mu.Unlock()
	save(saved)
	return s.rename(datadir.FileName(s.Base, alias, datadir.LogSuffix), alias)
}

// Alias returns the number in the file names of a hidden segment, or 0.
func (s *Segment) Alias() int64 { return s.name.Load().alias }

// OwnsFile reports whether a name in the directory is that of one of a hidden segment's files.
func (s *Segment) OwnsFile(name string) bool {
	return strings.HasPrefix(name, fmt.Sprintf("%s.%d.", datadir.SegmentName(s.Base), s.Alias()))
}

// Restore returns a segment that an earlier process has hidden, or nil if its files are not there.
func Restore(h *Dir, saved Saved) *Segment {
	h.lastAlias.Store(max(h.lastAlias.Load(), saved.Alias))
	s := newSegment(h, saved.Summary.Base)
	s.name.Store(&segmentNames{datadir.FileName(s.Base, saved.Alias, datadir.LogSuffix), saved.Alias})
	if s.stat() != nil {
		return nil
	}
	s.sum, s.end, s.modified, s.outcomes = saved.Summary, saved.End, saved.Modified, saved.Outcomes
	return s
}

// StandIn returns a freed segment for the offsets [base, end), whose real segment is gone.
func StandIn(h *Dir, base, end int64) *Segment {
	s := newSegment(h, base)
	s.end = place{Position: 1, Offset: end} // With no bytes it would read as empty, and not as gone.
	s.MarkRetired()
	s.MarkFreed()
	return s
}

// RemoveDescriptions removes the summary and a broker's files, which a later segment with the same base must not find.
func (s *Segment) RemoveDescriptions() error {
	return s.removeFiles(datadir.SummarySuffix, datadir.ProducerStateSuffix, datadir.TxnIndexSuffix)
}

// ProducerState returns the open transactions in a broker's producer state beside the segment, if there is a sound one.
func (s *Segment) ProducerState() (open map[int64]datadir.OpenTransaction, found bool) {
	return datadir.ReadProducerState(s.home.FS, s.PathOf(datadir.ProducerStateSuffix))
}

// RemoveProducerState removes a broker's producer state from beside the segment.
func (s *Segment) RemoveProducerState() error { return s.removeFiles(datadir.ProducerStateSuffix) }
