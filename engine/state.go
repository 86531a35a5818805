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
	// LastStamp is the last time that the partition gave to a record.
	LastStamp int64 `json:"last_stamp"`
	Sparse    bool  `json:"sparse"`

	unsettled bool // written, but not synced
}

// writeState saves next and makes it the partition's state. The caller holds syncing.
func (p *Partition) writeState(next state, durably bool) error {
	f, err := p.store.fs.OpenFile(p.path(stateFile), os.O_WRONLY|os.O_CREATE)
	if err != nil {
		return err
	}
	if _, err = f.WriteAt(envelope(next, stateSize), 0); err == nil && durably {
		err = f.Sync()
	}
	if err = errors.Join(err, f.Close()); err == nil {
		next.unsettled = !durably
		p.state = next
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
