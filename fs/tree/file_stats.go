package tree

import (
	"context"
	"encoding/json"

	"topicfs/internal/backend"
	"topicfs/internal/monitor"
)

func (d *partitionDir) stats(ctx context.Context, p backend.Partition) (textFile, error) {
	st, err := p.Status(ctx)
	if err != nil {
		return textFile{}, err
	}
	content, err := json.Marshal(monitor.NewStats(st, d.t.journal.Counts(d.path()), d.t.backend.IsRemote()))
	return textFile{string(content) + "\n", st.Modified, modeReadOnly}, err
}
