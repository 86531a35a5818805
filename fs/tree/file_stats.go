package tree

import (
	"cmp"
	"context"
	"encoding/json"

	"topicfs/internal/backend"
	"topicfs/internal/sys/fault"
)

func (d *partitionDir) stats(ctx context.Context, p backend.Partition) (textFile, error) {
	st, err := p.Status(ctx)
	if err != nil {
		return textFile{}, err
	}
	cleaning, counts := st.Cleaner, d.t.journal.countsOf(d.path())
	content, err := json.Marshal(backend.StatsFile{
		Start: st.Start, End: st.End,
		FirstTimestamp: timestampOrNull(st.FirstTimestamp), LastTimestamp: timestampOrNull(st.LastTimestamp),
		Segments: st.Segments, DiskBytes: st.DiskBytes,
		Refusals: counts.refusals(), Dropped: counts[dropped],
		Failure: errorOrNull(cmp.Or(st.Failure, st.WriteFault)), Damage: errorOrNull(st.Damage),
		Stale: errorOrNull(st.Stale), Cluster: d.t.backend.IsRemote(),
		Cleaner: backend.CleanerStats{
			Compacting: cleaning.Compacting, CompactedTo: st.CompactedTo,
			LastCheck: timestampOrNull(cleaning.Checked.UnixMilli()), Error: errorOrNull(cleaning.Err),
		},
	})
	return textFile{string(content) + "\n", st.Modified, modeReadOnly}, err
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
