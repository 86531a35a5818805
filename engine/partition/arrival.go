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

// arrival is how a partition's records came to be in its directory. A partition that was copied,
// restored or renamed no longer fits the one in its state file.
type arrival struct {
	// Born is when the state file was made, in nanoseconds, or 0 if its filesystem does not tell.
	Born int64 `json:"born"`
	// Name is the CRC of the directory's name, which may be too long for the state file.
	Name uint32 `json:"name"`
	// At is when records that had been written elsewhere were first found here, in epoch milliseconds.
	// No record's age counts from before that.
	At int64 `json:"at,omitempty"`
	// ProducersFrom is where the log ended when it got its name. What producers sent before that, they
	// sent to another partition.
	ProducersFrom int64 `json:"producers_from,omitempty"`
}

// inSnapshot returns the arrival for a snapshot's state file, which fits no directory.
func (a arrival) inSnapshot() arrival {
	a.Born = -1
	return a
}

// findArrival brings a saved arrival up to date, once the partition's segments are loaded.
func (p *Partition) findArrival(saved arrival) (arrival, error) {
	if p.dir.ReadOnly {
		return saved, nil
	}
	born, err := p.dir.FS.Born(p.dir.PathOf(datadir.StateFile))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return saved, err
	}
	found := saved
	found.Born, found.Name = born, crc32.ChecksumIEEE([]byte(filepath.Base(p.dir.Path)))
	isUnknown := saved == arrival{}
	switch {
	case p.Start() == p.LogEnd():
	case isUnknown && p.store.usedWithoutArrivals:
		dirBorn, err := p.dir.FS.Born(p.dir.Path)
		if err != nil {
			return saved, err
		}
		found.At = dirBorn / 1e6
	case isUnknown || found.Born != saved.Born:
		found.At = p.dir.Clock.Now().UnixMilli()
	}
	if isUnknown && slices.ContainsFunc(p.segments.All(), (*segment.Segment).HasOtherNumber) || !isUnknown && found.Name != saved.Name {
		found.ProducersFrom = p.LogEnd()
	}
	return found, nil
}
