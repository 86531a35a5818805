package engine

import (
	"errors"
	"os"
)

// stateSize is one sector, which disks write whole or not at all. Overwriting
// it in place needs no free space.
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
	Sparse    bool  `json:"sparse"`
	// Abutting means that, though sparse, each segment ends where the next begins.
	Abutting bool `json:"abutting,omitempty"`

	unsettled bool // written, but not synced
}

// writeState saves next and makes it the partition's state. The caller holds syncing.
func (p *Partition) writeState(next state, durably bool) error {
	p.stateIsDurable = false
	f, err := p.fs.OpenFile(p.path(stateFile), os.O_WRONLY|os.O_CREATE)
	if err != nil {
		return err
	}
	if _, err = f.WriteAt(envelope(next, stateSize), 0); err == nil && durably {
		err = f.Sync()
	}
	if err = errors.Join(err, f.Close()); err == nil {
		next.unsettled = !durably
		p.state, p.stateIsDurable = next, durably
	}
	return err
}

// settleState syncs a state that was only written. The caller holds syncing.
func (p *Partition) settleState() error {
	if !p.state.unsettled {
		return nil
	}
	return p.writeState(p.state, true)
}

// changeState durably changes the state. It syncs the records first, so that the
// state cannot outlive any that it speaks of.
func (p *Partition) changeState(change func(*state)) error {
	p.syncing.Lock()
	defer p.syncing.Unlock()
	return p.changeStateLocked(change)
}

func (p *Partition) changeStateLocked(change func(*state)) error {
	if err := p.writable(); err != nil {
		return err
	}
	before := p.state
	if err := p.syncSegments(); err != nil {
		return err
	}
	next := p.state
	if change(&next); next == before && p.stateIsDurable {
		return nil
	}
	return p.store.reserve.spend(func() error { return p.writeState(next, true) })
}

// makeSparse must come before the first gap between batches is written. None may
// be left at the end of a segment.
func (p *Partition) makeSparse() error {
	if p.sparseIsSaved.Load() {
		return nil
	}
	err := p.changeState(func(s *state) { s.Sparse, s.Abutting = true, p.abutting.Load() })
	if err == nil {
		p.sparse.Store(true)
		p.sparseIsSaved.Store(true)
	}
	return err
}
