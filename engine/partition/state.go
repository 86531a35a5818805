package partition

import (
	"errors"
	"hash/crc32"
	"io/fs"
	"path/filepath"
	"slices"

	"topicfs/engine/segment"
	"topicfs/internal/data/datadir"
)

// stateSize is the size of the state file. It is one sector, which disks write whole or not at all, so
// the file can be overwritten in place. That needs no free space.
const stateSize = 512

// state is the content of a partition's topicfs.state file: what its segments cannot tell.
type state struct {
	// Synced is the recovery point: every record below it has reached the disk.
	Synced int64 `json:"synced"`
	Start  int64 `json:"start"`
	// Compacted is the offset below which no key occurs twice.
	Compacted int64 `json:"compacted"`
	// LastStamp is the last timestamp that an append gave to records that had none.
	LastStamp int64 `json:"last_stamp"`

	// Sparse, Abutting and Only say whether the log may have gaps and transactions; use mayHave and setMayHave.
	// Sparse allows both, and Only narrows that to one of them. Abutting rules out gaps between segments.
	//
	// Releases 1 and 2 do not know Only, so they assume both, which is safe. They write the file again,
	// without Only, before they store a gap or a transaction, so it never goes stale.
	Sparse   bool   `json:"sparse"`
	Abutting bool   `json:"abutting,omitempty"`
	Only     string `json:"only,omitempty"`

	Arrival arrival `json:"arrival,omitzero"`
	// UnsavedEpoch is a leader epoch that clients were shown when the disk had no room for the file of epochs.
	UnsavedEpoch int32 `json:"unsaved_epoch,omitempty"`
}

// These are the values of state.Only.
const (
	onlyGaps         = "gaps"
	onlyTransactions = "transactions"
)

// features says whether a log may have gaps in its offsets, and transactions. The zero value allows neither.
// Without gaps, a missing offset is damage. Without transactions, loading need not look for open ones.
type features struct {
	gaps         segment.GapRule
	transactions bool
}

// allFeatures is what must be assumed of a log that has no state file.
var allFeatures = features{gaps: segment.GapsAnywhere, transactions: true}

// with returns the features that allow everything which f or other allows.
func (f features) with(other features) features {
	return features{gaps: max(f.gaps, other.gaps), transactions: f.transactions || other.transactions}
}

func (s *state) mayHave() features {
	f := features{transactions: s.Sparse && s.Only != onlyGaps}
	switch {
	case !s.Sparse || s.Only == onlyTransactions:
		f.gaps = segment.NoGaps
	case s.Abutting:
		f.gaps = segment.GapsInsideSegments
	default:
		f.gaps = segment.GapsAnywhere
	}
	return f
}

func (s *state) setMayHave(f features) {
	hasGaps := f.gaps != segment.NoGaps
	s.Sparse = hasGaps || f.transactions
	s.Abutting = s.Sparse && f.gaps != segment.GapsAnywhere
	switch {
	case hasGaps && !f.transactions:
		s.Only = onlyGaps
	case !hasGaps && f.transactions:
		s.Only = onlyTransactions
	default:
		s.Only = ""
	}
}

// arrival lets a partition notice that its directory was copied, restored or renamed, and records when.
// Retention counts from then, so that the first mount of an old backup does not delete it.
type arrival struct {
	// Born is the state file's creation time in nanoseconds, or 0 if its filesystem does not tell.
	// A copy of the file has another.
	Born int64 `json:"born"`
	// Name is the CRC of the directory's name. The name itself may be too long for the state file.
	Name uint32 `json:"name"`
	// At is when records that had been written elsewhere were first found here, in epoch milliseconds.
	// No record's age counts from before that.
	At int64 `json:"at,omitempty"`
	// ProducersFrom is where the log ended when its directory got this name. The batches before that
	// were sent to another partition, so they do not count when looking for duplicates.
	ProducersFrom int64 `json:"producers_from,omitempty"`
}

// findArrival compares the saved arrival with the partition's directory, and returns the one that holds now.
// The segments must be loaded.
func (p *Partition) findArrival(saved arrival) (arrival, error) {
	if p.dir.ReadOnly {
		return saved, nil
	}
	born, err := p.dir.FS.Born(p.dir.PathOf(datadir.StateFile))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return saved, err
	}
	found := saved
	found.Born = born
	found.Name = crc32.ChecksumIEEE([]byte(filepath.Base(p.dir.Path)))
	isUnknown := saved == arrival{}
	switch {
	case p.Start() == p.LogEnd(): // There are no records to date.
	case isUnknown && p.store.PredatesArrivals: // The records can have been here as long as their directory.
		dirBorn, err := p.dir.FS.Born(p.dir.Path)
		if err != nil {
			return saved, err
		}
		found.At = dirBorn / 1e6
	case isUnknown || found.Born != saved.Born:
		found.At = p.dir.Clock.Now().UnixMilli()
	}
	isRenamed := found.Name != saved.Name
	if isUnknown {
		isRenamed = slices.ContainsFunc(p.segments.All(), (*segment.Segment).HasOtherNumber)
	}
	if isRenamed {
		found.ProducersFrom = p.LogEnd()
	}
	return found, nil
}
