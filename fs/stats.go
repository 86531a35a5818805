package fs

import (
	"context"
	"encoding/json"

	"topicfs/internal/backend"
)

func (d *partitionDir) stats(ctx context.Context, p backend.Partition) (snapshotFile, error) {
	st, err := p.Status(ctx)
	if err != nil {
		return snapshotFile{}, err
	}
	cleaning := st.Cleaner
	content, err := json.Marshal(backend.StatsFile{
		Start: st.Start, End: st.End,
		FirstTimestamp: timestampOrNull(st.FirstTimestamp), LastTimestamp: timestampOrNull(st.LastTimestamp),
		Segments: st.Segments, DiskBytes: st.DiskBytes,
		Refusals: d.s.journal.refusalsOf(d.path()),
		Failure:  errorOrNull(st.Failure), Damage: errorOrNull(st.Damage),
		Stale: errorOrNull(st.Stale),
		Cleaner: backend.CleanerStats{
			Compacting: cleaning.Compacting, CompactedTo: st.CompactedTo,
			LastCheck: timestampOrNull(cleaning.Checked.UnixMilli()), Error: errorOrNull(cleaning.Err),
		},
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
