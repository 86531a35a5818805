package tree

import (
	"context"
	"errors"
	"syscall"
	"time"

	"topicfs/engine"
	"topicfs/engine/keys"
	"topicfs/engine/merge"
	"topicfs/engine/partition"
	"topicfs/engine/view"
	"topicfs/internal/backend"
	"topicfs/internal/data/format"
	"topicfs/internal/data/record"
	"topicfs/internal/syntax/name"
	"topicfs/internal/sys/fault"
)

// topicRecords is all of a topic's partitions, to read. It never changes.
type topicRecords struct {
	t     *Tree
	topic backend.Topic
	// granted is who could read them all at the look-up, and so may have a file open.
	granted rights
}

func (t *Tree) recordsOfTopic(topic backend.Topic) topicRecords {
	r := topicRecords{t: t, topic: topic}
	r.granted = r.rights()
	return r
}

// partitions returns them in order. It leaves out any that is removed meanwhile.
func (r topicRecords) partitions(ctx context.Context) (all []records, err error) {
	for _, number := range r.topic.Partitions() {
		owner, err := r.topic.Partition(ctx, number)
		var p records
		if err == nil {
			p, err = recordsOf(ctx, owner)
		}
		if err == nil {
			all = append(all, p)
		} else if r.topic.HasPartition(number) {
			return nil, err
		}
	}
	return all, nil
}

func (r topicRecords) logs(ctx context.Context) ([]*partition.Partition, error) {
	partitions, err := r.partitions(ctx)
	logs := make([]*partition.Partition, len(partitions))
	for i, p := range partitions {
		logs[i] = p.Partition
	}
	return logs, err
}

// stored returns the store's topic. A cluster's has none until one of its partitions has been used.
func (r topicRecords) stored() (*engine.Topic, error) { return r.t.store.Topic(r.topic.Name()) }

// shownFormat gives jsonl the partition.
func shownFormat(n name.Name) string {
	if n.Format == format.JSONL.Name {
		return format.TopicJSONL.Name
	}
	return n.Format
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

// newMerge tries again if retention deletes what a name has just come to mean.
func (r topicRecords) newMerge(ctx context.Context, n name.Name) (*merge.Merge, error) {
	for tries := 0; ; tries++ {
		ranges, err := r.ranges(ctx, n)
		var topic *engine.Topic
		var made *merge.Merge
		if err == nil {
			topic, err = r.stored()
		}
		if err == nil && n.To == nil {
			made, err = merge.New(ctx, topic, shownFormat(n), ranges, n.Period(), r.mayJoin)
		} else if err == nil {
			made, err = merge.New(ctx, topic, shownFormat(n), ranges, n.Period(), nil)
		}
		if overtaken := errors.Is(err, syscall.ERANGE) || errors.Is(err, syscall.ESTALE); !overtaken || !n.From.Moves() || tries == 10 {
			return made, err
		}
	}
}

func (r topicRecords) rights() rights { return (&routeFile{t: r.t, topic: r.topic}).table().rights }

// mayJoin keeps a new partition out of an open file, unless all who could open that may read it.
func (r topicRecords) mayJoin(partition int) error {
	if r.t.allowOther && r.granted.limitedBy(r.t.logRights(r.topic.Name(), partition)).bits&0o444 != r.granted.bits&0o444 {
		return fault.New(syscall.ESTALE, "the topic's partition %d has another owner or mode than at the open; open the file again", partition)
	}
	return nil
}

// fetchNewPartitions starts the replicas that a merge on a cluster is waiting for.
func (r topicRecords) fetchNewPartitions(content view.Composite) {
	if merge, ok := content.(*merge.Merge); !ok || !merge.Grows() || !r.t.backend.IsRemote() {
		return
	}
	for _, number := range r.topic.Partitions() {
		if owner, err := r.topic.Partition(context.Background(), number); err == nil {
			_, _ = owner.StoredRecords() // the next call tries again
		}
	}
}

// checkTopicName refuses what only a partition has.
func checkTopicName(n name.Name) error {
	isOffset := n.From.Kind == name.Offset || n.To != nil && n.To.Kind == name.Offset
	switch {
	case isOffset || n.OffsetOnly:
		return fault.New(syscall.ENOENT, "each partition has offsets of its own, so a topic has none; use start, end, ts=TIME, cursor=NAME or -COUNT, or name a partition")
	case n.Format == format.Batches.Name:
		return fault.New(syscall.ENOENT, "batches cannot be merged; read them from each partition")
	}
	return nil
}

// ranges returns the offsets that a name means now.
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
	var to []int64
	if n.To != nil {
		if n.To.Kind == name.Ahead {
			for i := range ranges {
				ranges[i].From, ranges[i].To = from[i], max(from[i], ranges[i].To)
			}
		}
		if to, err = r.resolve(ctx, partitions, ranges, n.Period(), *n.To, name.Point.ResolveEnd); err != nil {
			return nil, err
		}
	}
	behind, ahead, count := false, false, int64(0)
	for i := range ranges {
		if ranges[i].From, ranges[i].To = from[i], record.NoEnd; to != nil {
			ranges[i].To, behind, ahead = max(from[i], to[i]), behind || to[i] < from[i], ahead || to[i] > from[i]
			count += ranges[i].To - from[i]
		}
	}
	if n.Follow && n.To != nil && n.To.Kind == name.Ahead && count < n.To.N {
		return nil, fault.New(syscall.EINVAL, "a topic cannot wait for a count of records; follow it with no end, and use head")
	}
	if behind && !ahead {
		return nil, fault.New(syscall.ERANGE, "the range ends before it starts")
	}
	return ranges, nil
}

// resolve returns the offset that a point means in each partition. A count is taken within ranges,
// and +N in the order that a merge of the period has. Any other point goes to inPartition.
func (r topicRecords) resolve(ctx context.Context, partitions []records, ranges []merge.Share, period record.Period, point name.Point,
	inPartition func(name.Point, context.Context, name.Log) (int64, error),
) ([]int64, error) {
	if point.Kind == name.Ahead || point.Kind == name.Back && point.N > 0 {
		topic, err := r.stored()
		if err != nil {
			return nil, err
		}
		if point.Kind == name.Back {
			point.N, period = -point.N, record.AllTime
		}
		return merge.Split(ctx, topic, ranges, period, point.N)
	}
	offsets, missing := make([]int64, len(partitions)), 0
	for i, p := range partitions {
		var err error
		// A partition that lacks the cursor has not been consumed yet.
		if offsets[i], err = inPartition(point, ctx, p); errors.Is(err, partition.ErrNoCursor) && missing+1 < len(partitions) {
			offsets[i], missing = p.Start(), missing+1
		} else if err != nil {
			return nil, err
		}
	}
	return offsets, nil
}
