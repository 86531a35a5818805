package node

import (
	"context"
	"slices"
	"strings"
	"syscall"

	"topicfs/engine/keys"
	"topicfs/engine/merge"
	"topicfs/engine/view"
	"topicfs/fs/access"
	"topicfs/internal/data/format"
	"topicfs/internal/syntax/name"
	"topicfs/internal/sys/fault"
)

const latestName = "latest"

// parseTopicName parses log, latest or an @ name in a topic's directory. For latest it gives only the format.
func parseTopicName(entry string) (name.Name, error) {
	if suffix, isLatest := strings.CutPrefix(entry, latestName); isLatest {
		formatName := strings.TrimPrefix(suffix, ".")
		if suffix != "" && (!slices.Contains(suffixes, formatName) || formatName == format.Batches.Name) {
			return name.Name{}, fault.New(syscall.ENOENT, "no file %q: latest takes a line format, such as .kv or .jsonl", entry)
		}
		return name.Name{Format: formatName}, nil
	}
	return parseMergedName(entry)
}

// topicRecords is all of a topic's partitions, to be read through one node.
type topicRecords struct {
	topicRef
	// granted says who could read them all when the node was looked up, and so may have it open.
	granted access.Rights
}

var _ mergeable = topicRecords{}

func (r topicRef) records() topicRecords { return topicRecords{r, r.layout().rights} }

// mayJoin keeps a new partition out of an open file, unless all who could open the file may read that partition.
func (r topicRecords) mayJoin(_ string, number int) error {
	if r.Policy.AllowOther && r.granted.LimitedBy(r.partitionRights(number)).Only(modeReadOnly) != r.granted.Only(modeReadOnly) {
		return fault.New(syscall.ESTALE, "the topic's partition %d has another owner or mode than at the open; open the file again", number)
	}
	return nil
}

// checkPartitionsAfter applies mayJoin to the partitions whose serial numbers are above the one given.
// The kernel may have checked the opener's rights before those were made.
func (r topicRecords) checkPartitionsAfter(serial int64) error {
	for _, number := range r.topic.Partitions() {
		if r.topic.Serial(number) <= serial {
			continue
		}
		if err := r.mayJoin(r.topic.Name(), number); err != nil {
			return err
		}
	}
	return nil
}

func (r topicRecords) openTable(ctx context.Context, formatName string) (*keys.Table, view.CompositeReader, error) {
	logs, err := r.logs(ctx)
	if err != nil {
		return nil, nil, err
	}
	for _, log := range logs {
		if err := r.mayJoin(r.topic.Name(), log.Number()); err != nil {
			return nil, nil, err
		}
	}
	topic, err := r.stored()
	if err != nil {
		return nil, nil, err
	}
	return topic.OpenTable(ctx, formatName, logs)
}

func (r topicRecords) scope() (merge.Scope, error) { return r.stored() }

func (r topicRecords) readsPath() string { return r.topic.Name() }

// formatOf makes jsonl also say which partition each record is in.
func (topicRecords) formatOf(n name.Name) string {
	if n.Format == format.JSONL.Name {
		return format.TopicJSONL.Name
	}
	return n.Format
}

func (r topicRecords) fetchNewPartitions() { startFetching(r.topic) }
