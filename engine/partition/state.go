package partition

import "topicfs/engine/segment"

// stateSize is one sector, which disks write whole or not at all. Overwriting it in
// place needs no free space.
const stateSize = 512

// state is what a partition knows that its segments cannot tell it.
type state struct {
	// Synced is the recovery point: every record below it has been on the disk.
	Synced int64 `json:"synced"`
	Start  int64 `json:"start"`
	// Compacted is the offset below which no key occurs twice.
	Compacted int64 `json:"compacted"`
	// LastStamp is the last time that the partition gave to a record.
	LastStamp int64 `json:"last_stamp"`
	// These three are read and set through the methods below. Sparse means that the log may have gaps in its
	// offsets and transactions, or only what Only names. Abutting rules gaps out at the ends of segments.
	Sparse   bool   `json:"sparse"`
	Abutting bool   `json:"abutting,omitempty"`
	Only     string `json:"only,omitempty"`

	Arrival arrival `json:"arrival,omitzero"`
}

const (
	onlyGaps         = "gaps"
	onlyTransactions = "transactions"
)

func (s *state) gaps() segment.GapRule {
	switch {
	case !s.Sparse || s.Only == onlyTransactions:
		return segment.NoGaps
	case s.Abutting:
		return segment.GapsInsideSegments
	}
	return segment.GapsAnywhere
}

func (s *state) hasTransactions() bool { return s.Sparse && s.Only != onlyGaps }

// allow sets what the log may have.
func (s *state) allow(gaps segment.GapRule, transactions bool) {
	s.Sparse = gaps != segment.NoGaps || transactions
	s.Abutting = s.Sparse && gaps != segment.GapsAnywhere
	switch {
	case gaps != segment.NoGaps && !transactions:
		s.Only = onlyGaps
	case gaps == segment.NoGaps && transactions:
		s.Only = onlyTransactions
	default:
		s.Only = ""
	}
}
