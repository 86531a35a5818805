package monitor

import (
	"cmp"

	"topicfs/engine/txn"
	"topicfs/internal/backend"
	"topicfs/internal/sys/fault"
)

// Stats describes one partition.
type Stats struct {
	Start          int64              `json:"start"`
	End            int64              `json:"end"`
	FirstTimestamp *int64             `json:"first_timestamp"`
	LastTimestamp  *int64             `json:"last_timestamp"`
	Segments       int                `json:"segments"`
	DiskBytes      int64              `json:"disk_bytes"`
	Refusals       int64              `json:"refusals"`
	Failure        *string            `json:"failure"`
	Damage         *string            `json:"damage"`
	Cleaner        CleanerStats       `json:"cleaner"`
	Stale          *string            `json:"stale"`
	Dropped        int64              `json:"dropped"`
	Cluster        bool               `json:"cluster,omitempty"`
	InCluster      *backend.Bounds    `json:"in_cluster,omitempty"`
	Transactions   []TransactionStats `json:"transactions,omitempty"`
}

// TransactionStats describes an open transaction, which holds the partition's readers back.
type TransactionStats struct {
	// Name and Began are null unless this daemon is the transaction's coordinator.
	Name     *string `json:"name"`
	Producer int64   `json:"producer,string"` // As a number it would be too large for jq.
	First    int64   `json:"first"`
	Began    *int64  `json:"began"`
}

func newTransactionStats(all []txn.Open) (described []TransactionStats) {
	for _, open := range all {
		stats := TransactionStats{Producer: open.Producer.ID, First: open.First, Began: timestampOrNull(open.Began.UnixMilli())}
		if open.Name != "" {
			stats.Name = &open.Name
		}
		described = append(described, stats)
	}
	return described
}

// CleanerStats describes a partition's retention and compaction.
type CleanerStats struct {
	Compacting  bool    `json:"compacting"`
	CompactedTo int64   `json:"compacted_to"`
	LastCheck   *int64  `json:"last_check"`
	Error       *string `json:"error"`
}

// NewStats joins a partition's status with what the journal has counted for it.
func NewStats(status backend.Status, counts Counts, onCluster bool) Stats {
	return Stats{
		Start:          status.Start,
		End:            status.End,
		FirstTimestamp: timestampOrNull(status.FirstTimestamp),
		LastTimestamp:  timestampOrNull(status.LastTimestamp),
		Segments:       status.Segments,
		DiskBytes:      status.DiskBytes,
		Refusals:       counts.allRefusals(),
		Failure:        errorOrNull(cmp.Or(status.Failure, status.WriteFault)),
		Damage:         errorOrNull(status.Damage),
		Cleaner: CleanerStats{
			Compacting:  status.Cleaner.Compacting,
			CompactedTo: status.CompactedTo,
			LastCheck:   timestampOrNull(status.Cleaner.Checked.UnixMilli()),
			Error:       errorOrNull(status.Cleaner.Err),
		},
		Stale:        errorOrNull(status.Stale),
		Dropped:      counts.DroppedLines,
		Cluster:      onCluster,
		InCluster:    status.InCluster,
		Transactions: newTransactionStats(status.Transactions),
	}
}

func timestampOrNull(ms int64) *int64 {
	if ms < 0 {
		return nil
	}
	return &ms
}

func errorOrNull(err error) *string {
	if err == nil {
		return nil
	}
	return new(fault.Printable(ErrorText(err)))
}
