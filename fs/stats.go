package fs

import (
	"context"
	"encoding/json"

	"topicfs/internal/backend"
)

// statsJSON is the content of a partition's stats file. Scripts rely on its keys.
type statsJSON struct {
	Start          int64       `json:"start"`
	End            int64       `json:"end"`
	FirstTimestamp *int64      `json:"first_timestamp"`
	LastTimestamp  *int64      `json:"last_timestamp"`
	Segments       int         `json:"segments"`
	DiskBytes      int64       `json:"disk_bytes"`
	Refusals       int64       `json:"refusals"`
	Failure        *string     `json:"failure"`
	Damage         *string     `json:"damage"`
	Cleaner        cleanerJSON `json:"cleaner"`
	Stale          *string     `json:"stale"`
}

type cleanerJSON struct {
	Compacting  bool    `json:"compacting"`
	CompactedTo int64   `json:"compacted_to"`
	LastCheck   *int64  `json:"last_check"`
	Error       *string `json:"error"`
}

func (d *partitionDir) stats(ctx context.Context, p backend.Partition) (snapshotFile, error) {
	st, err := p.Status(ctx)
	if err != nil {
		return snapshotFile{}, err
	}
	cleaning := st.Cleaner
	content, err := json.Marshal(statsJSON{
		Start: st.Start, End: st.End,
		FirstTimestamp: timestampOrNull(st.FirstTimestamp), LastTimestamp: timestampOrNull(st.LastTimestamp),
		Segments: st.Segments, DiskBytes: st.DiskBytes,
		Refusals: d.s.journal.refusalsOf(d.path()),
		Failure:  errorOrNull(st.Failure), Damage: errorOrNull(st.Damage),
		Stale:   errorOrNull(st.Stale),
		Cleaner: cleanerJSON{cleaning.Compacting, st.CompactedTo, timestampOrNull(cleaning.Checked.UnixMilli()), errorOrNull(cleaning.Err)},
	})
	return snapshotFile{string(content) + "\n", st.Modified, modeReadOnly}, err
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
	return new(printable(err.Error()))
}
