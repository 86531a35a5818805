package node

import (
	"context"
	"errors"
	"syscall"
	"time"

	"topicfs/engine/merge"
	"topicfs/engine/partition"
	"topicfs/internal/backend"
	"topicfs/internal/data/format"
	"topicfs/internal/data/record"
	"topicfs/internal/syntax/name"
	"topicfs/internal/sys/fault"
)

// mergeable is the partitions that a merged file draws on: one topic's, or several topics'.
type mergeable interface {
	// partitions returns them in order of topic and number, to be read.
	partitions(ctx context.Context) ([]records, error)
	scope() (merge.Scope, error)
	// formatOf returns the format that shows a name. It says where each record is from, if the name's own would.
	formatOf(n name.Name) string
	// mayJoin is a merge.MayJoin.
	mayJoin(topic string, number int) error
	// fetchNewPartitions starts to fetch the partitions that a cluster has gained. Nothing arrives from them until then.
	fetchNewPartitions()
	// readsPath returns the path in whose metrics reads are counted.
	readsPath() string
}

// parseMergedName parses log or an @ name, and refuses those that only a single partition can have.
func parseMergedName(entry string) (name.Name, error) {
	n, err := name.Parse(entry, time.Now(), suffixes)
	switch {
	case err != nil:
		return n, err
	case n.From.Kind == name.Offset || n.To != nil && n.To.Kind == name.Offset || n.OffsetOnly:
		return n, fault.New(syscall.ENOENT, "each partition has offsets of its own, so a merge has none; use start, end, ts=TIME, cursor=NAME or -COUNT, or name a partition")
	case n.Format == format.Batches.Name:
		return n, fault.New(syscall.ENOENT, "batches cannot be merged; read them from each partition")
	}
	return n, nil
}

// newMerge merges the records that a name means now. The cleaner may delete some of them at any moment, so callers retry.
func newMerge(ctx context.Context, r mergeable, n name.Name) (*merge.Merge, error) {
	shares, err := sharesOf(ctx, r, n)
	if err != nil {
		return nil, err
	}
	scope, err := r.scope()
	if err != nil {
		return nil, err
	}
	mayJoin := r.mayJoin
	if n.To != nil { // A range that has an end takes in no new partitions.
		mayJoin = nil
	}
	return merge.New(ctx, scope, r.formatOf(n), shares, n.Period(), mayJoin)
}

// restoreMerge returns the merge that an earlier process had open under a name, or nil if it had none.
func restoreMerge(r mergeable, savedName string) (*merge.Merge, error) {
	scope, err := r.scope()
	if err != nil {
		return nil, err
	}
	return merge.Restore(scope, savedName, r.mayJoin)
}

// startFetching makes sure that each partition of a cluster's topic has a replica that is being filled.
func startFetching(topic backend.Topic) {
	for _, number := range topic.Partitions() {
		if owner, err := topic.Partition(context.Background(), number); err == nil {
			_, _ = owner.StoredRecords() // If this fails, the next call tries again.
		}
	}
}

// sharesOf returns the offsets that a name means now, in each partition.
func sharesOf(ctx context.Context, r mergeable, n name.Name) ([]merge.Share, error) {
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
	from, err := resolveInEach(ctx, r, partitions, ranges, n.Period(), n.From, name.Point.Resolve)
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
	to, err := resolveInEach(ctx, r, partitions, ranges, n.Period(), *n.To, name.Point.ResolveEnd)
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
		return nil, fault.New(syscall.EINVAL, "merged partitions cannot wait for a count of records; follow them with no end, and use head")
	}
	if anyIsBackwards && count == 0 {
		return nil, fault.New(syscall.ERANGE, "the range ends before it starts")
	}
	return ranges, nil
}

// resolveInEach returns the offset that a point means in each partition. A count such as -100 or +10 is shared
// among the ranges, in the order in which their records are merged. Any other point is given to inPartition.
func resolveInEach(ctx context.Context, r mergeable, partitions []records, ranges []merge.Share, period record.Period, point name.Point,
	inPartition func(name.Point, context.Context, name.Log) (int64, error),
) ([]int64, error) {
	if point.Kind == name.Back && point.N > 0 {
		return merge.SplitFromEnd(ctx, ranges, point.N)
	}
	if point.Kind == name.Ahead {
		scope, err := r.scope()
		if err != nil {
			return nil, err
		}
		return merge.Split(ctx, scope, ranges, period, point.N)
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
