package backend

// StatsFile is the content of a partition's stats file. Scripts rely on its keys.
type StatsFile struct {
	Start          int64        `json:"start"`
	End            int64        `json:"end"`
	FirstTimestamp *int64       `json:"first_timestamp"`
	LastTimestamp  *int64       `json:"last_timestamp"`
	Segments       int          `json:"segments"`
	DiskBytes      int64        `json:"disk_bytes"`
	Refusals       int64        `json:"refusals"`
	Failure        *string      `json:"failure"`
	Damage         *string      `json:"damage"`
	Cleaner        CleanerStats `json:"cleaner"`
	Stale          *string      `json:"stale"`
	Dropped        int64        `json:"dropped"`
	Cluster        bool         `json:"cluster,omitempty"`
}

// CleanerStats is the cleaner's part of a StatsFile.
type CleanerStats struct {
	Compacting  bool    `json:"compacting"`
	CompactedTo int64   `json:"compacted_to"`
	LastCheck   *int64  `json:"last_check"`
	Error       *string `json:"error"`
}
