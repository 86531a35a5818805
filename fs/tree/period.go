package tree

import (
	"syscall"

	"topicfs/engine/partition"
	"topicfs/internal/data/record"
	"topicfs/internal/sys/fault"
)

// explainDeleted returns a note if a range of time may lack records because they were deleted, or else nil.
func explainDeleted(p *partition.Partition, r record.Range) error {
	if r.Period.Since == record.AllTime.Since || r.From == 0 || r.From != p.Start() {
		return nil
	}
	isEmpty, isBounded := r.From == min(r.To, p.End()), r.Period.Until != record.AllTime.Until
	if !isEmpty && !isBounded {
		return nil
	}
	return fault.New(syscall.ENODATA, "the records before @%d were deleted, so any of them that were in this time range are not shown", r.From)
}
