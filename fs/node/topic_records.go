package node

import (
	"context"
	"errors"
	"slices"
	"strings"
	"syscall"
	"time"

	"topicfs/engine/keys"
	"topicfs/engine/merge"
	"topicfs/engine/partition"
	"topicfs/engine/view"
	"topicfs/fs/access"
	"topicfs/internal/data/format"
	"topicfs/internal/data/record"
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
	n, err := name.Parse(entry, time.Now(), suffixes)
	switch {
	case err != nil:
		return n, err
	case n.From.Kind == name.Offset || n.To != nil && n.To.Kind == name.Offset || n.OffsetOnly:
		return n, fault.New(syscall.ENOENT, "each partition has offsets of its own, so a topic has none; use start, end, ts=TIME, cursor=NAME or -COUNT, or name a partition")
	case n.Format == format.Batches.Name:
		return n, fault.New(syscall.ENOENT, "batches cannot be merged; read them from each partition")
	}
	return n, nil
}

// topicFormat returns the format in which a topic shows a name. Its jsonl also says which partition each record is in.
func topicFormat(n name.Name) string {
	if n.Format == format.JSONL.Name {
		return format.TopicJSONL.Name
	}
	return n.Format
}

// topicRecords is all of a topic's partitions, to be read through one node.
type topicRecords struct {
	topicRef
	// granted says who could read them all when the node was looked up, and so may have it open.
	granted access.Rights
}

func (r topicRef) records() topicRecords { return topicRecords{r, r.layout().rights} }

// mayJoin keeps a new partition out of an open file, unless all who could open the file may read that partition.
func (r topicRecords) mayJoin(number int) error {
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
		if err := r.mayJoin(number); err != nil {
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
		if err := r.mayJoin(log.Number()); err != nil {
			return nil, nil, err
		}
	}
	topic, err := r.stored()
	if err != nil {
		return nil, nil, err
	}
	return topic.OpenTable(ctx, formatName, logs)
}

// newMerge merges the records that a name means now. The cleaner may delete some of them at any moment, so callers retry.
func (r topicRecords) newMerge(ctx context.Context, n name.Name) (*merge.Merge, error) {
	ranges, err := r.ranges(ctx, n)
	if err != nil {
		return nil, err
	}
	topic, err := r.stored()
	if err != nil {
		return nil, err
	}
	mayJoin := r.mayJoin
	if n.To != nil { // A range that has an end takes in no new partitions.
		mayJoin = nil
	}
	return merge.New(ctx, topic, topicFormat(n), ranges, n.Period(), mayJoin)
}

// fetchNewPartitions starts to fetch the partitions that a cluster has gained, if a merge would take them in.
func (r topicRecords) fetchNewPartitions(content view.Composite) {
	if m, ok := content.(*merge.Merge); !ok || !m.Grows() || !r.Backend.IsRemote() {
		return
	}
	for _, number := range r.topic.Partitions() {
		if owner, err := r.topic.Partition(context.Background(), number); err == nil {
			_, _ = owner.StoredRecords() // If this fails, the next call tries again.
		}
	}
}

// ranges returns the offsets that a name means now, in each partition.
func (r topicRecords) ranges(ctx context.Context, n name.Name) ([]merge.Share, error) {
	if err := n.CheckTimes(time.Now()); err != nil {
		return nil, err
	}
	partitions, err := r.partitions(ctx)
	if err != nil {
		return nil, err
	}
	ranges := make([]merge.Share, len(partitions))
	for i, p := range partitions {
		ranges[i] = merge.Share{Partition: p.Partition, From: p.Start(), To: p.End()}
	}
	from, err := r.resolve(ctx, partitions, ranges, n.Period(), n.From, name.Point.Resolve)
	if err != nil {
		return nil, err
	}
	if n.To == nil {
		for i := range ranges {
			ranges[i].From, ranges[i].To = from[i], record.NoEnd
		}
		return ranges, nil
	}
	isCount := n.To.Kind == name.Ahead
	if isCount { // The count starts at from, and not at each partition's start.
		for i := range ranges {
			ranges[i].From, ranges[i].To = from[i], max(from[i], ranges[i].To)
		}
	}
	to, err := r.resolve(ctx, partitions, ranges, n.Period(), *n.To, name.Point.ResolveEnd)
	if err != nil {
		return nil, err
	}
	var count int64
	var anyIsBackwards bool
	for i := range ranges {
		ranges[i].From, ranges[i].To = from[i], max(from[i], to[i])
		count += ranges[i].To - ranges[i].From
		anyIsBackwards = anyIsBackwards || to[i] < from[i]
	}
	if n.Follow && isCount && count < n.To.N {
		return nil, fault.New(syscall.EINVAL, "a topic cannot wait for a count of records; follow it with no end, and use head")
	}
	if anyIsBackwards && count == 0 {
		return nil, fault.New(syscall.ERANGE, "the range ends before it starts")
	}
	return ranges, nil
}

// resolve returns the offset that a point means in each partition. A count such as -100 or +10 is shared among
// the ranges, in the order in which their records are merged. Any other point is given to inPartition.
func (r topicRecords) resolve(ctx context.Context, partitions []records, ranges []merge.Share, period record.Period, point name.Point,
	inPartition func(name.Point, context.Context, name.Log) (int64, error),
) ([]int64, error) {
	if point.Kind == name.Ahead || point.Kind == name.Back && point.N > 0 {
		topic, err := r.stored()
		if err != nil {
			return nil, err
		}
		if point.Kind == name.Back {
			return merge.Split(ctx, topic, ranges, record.AllTime, -point.N)
		}
		return merge.Split(ctx, topic, ranges, period, point.N)
	}
	offsets := make([]int64, len(partitions))
	missing := 0
	for i, p := range partitions {
		offset, err := inPartition(point, ctx, p)
		// A partition that lacks the cursor has not been consumed yet. It is an error only if they all lack it.
		if errors.Is(err, partition.ErrNoCursor) && missing+1 < len(partitions) {
			offset = p.Start()
			missing++
		} else if err != nil {
			return nil, err
		}
		offsets[i] = offset
	}
	return offsets, nil
}
