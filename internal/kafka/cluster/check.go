package cluster

import (
	"context"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"topicfs/engine/segment"
	"topicfs/internal/data/record"
)

// check rebuilds the replica if the leader's offsets or epochs show that it is no prefix of the leader's log.
// The next fetch completes that check. It sets seek if the first offset that is wanted lies beyond the
// replica's end. The caller holds logMu.
func (r *replica) check(ctx context.Context, l leader) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	start, end, err := r.p.bounds(ctx)
	if err != nil {
		return err
	}
	have := r.log.LogEnd()
	r.last = r.lastBatch(ctx)
	why, err := r.contradiction(ctx, l, have, end)
	if err != nil {
		return err
	}
	if why != "" {
		return asLocal(r.rebuild(why))
	}
	if have <= start {
		r.last = nil // The leader has deleted that batch, so there is nothing to compare it with.
	}
	r.seek = -1
	if have < start || have == 0 || !r.state().checked {
		start, err = r.firstWanted(ctx, l, start, end)
		if err != nil {
			return err
		}
		if start > have {
			r.seek, r.last = start, nil
		}
	}
	if r.seek >= end { // No batch will be fetched, so store would never move the start.
		r.seek = -1
		err = r.log.StartAt(end)
		if err != nil {
			return asLocal(err)
		}
	}
	r.update(func(s *replicaState) {
		s.checked = true
		s.sound = r.last == nil
		s.epoch = l.epoch
	})
	return nil
}

func (r *replica) lastBatch(ctx context.Context) (last *segment.BatchInfo) {
	have := r.log.LogEnd()
	for b, err := range r.log.Batches(ctx, record.Offsets(have-1, have)) {
		if err == nil && have > r.log.Start() {
			last = &b
		}
	}
	return last
}

// contradiction returns why the replica, which ends at have, cannot be continued from the leader's log,
// which ends at end. It returns "" if it can.
func (r *replica) contradiction(ctx context.Context, l leader, have, end int64) (string, error) {
	if have > end {
		return fmt.Sprintf("the cluster's partition ends at %d, before the replica's %d", end, have), nil
	}
	last := r.last
	if last == nil {
		return "", nil
	}
	if have < end && r.missedTombstones(end) {
		return "it was away for longer than delete.retention.ms, and may have missed tombstones", nil
	}
	if last.LeaderEpoch < 0 || l.epoch < 0 || last.LeaderEpoch == l.epoch {
		return "", nil
	}
	epochEnd, err := r.p.endOfEpoch(ctx, l, last.LeaderEpoch)
	if err != nil || epochEnd < 0 || epochEnd >= have {
		return "", err
	}
	return fmt.Sprintf("the cluster has truncated the partition to offset %d, and the replica had reached %d", epochEnd, have), nil
}

// missedTombstones reports whether the cluster may have removed tombstones, below end, that this replica
// never fetched. Just after a mount it goes by the time of the replica's last write, so it can say yes for a
// partition that was only idle. After a long outage, or if the topic's settings are unknown, it sets
// wholeUntil instead, and disagreement then looks for gaps in what is fetched.
func (r *replica) missedTombstones(end int64) bool {
	config, _ := r.p.topic.lastConfig()
	switch set := r.log.Settings(); {
	case config == nil || set.Compact && r.state().checked && time.Since(r.fetchedAt).Milliseconds() > set.DeleteRetentionMs:
		r.wholeUntil = end
	case set.Compact && !r.state().checked:
		return time.Since(r.log.Modified()).Milliseconds() > set.DeleteRetentionMs
	}
	return false
}

// disagreement returns why fetched batches cannot continue the replica, or "". A leader can lose its tail
// and write on in the same epoch, and only the batch at the replica's end shows that. The caller holds logMu.
func (r *replica) disagreement(batches []byte) string {
	have := r.log.LogEnd()
	if first, _ := record.Split(batches); first.FirstOffset() < have && !r.hasBatch(first) {
		return fmt.Sprintf("the cluster has lost the records before offset %d, and has others in their place", have)
	}
	next := max(have, r.seek)
	for b, ok := record.Split(batches); ok && next < r.wholeUntil && r.seek < 0; b, ok = record.Split(batches) {
		span := b.LastOffset() + 1 - b.FirstOffset()
		if b.LastOffset() >= next && (b.FirstOffset() > next || b.Magic() == 2 && int64(b.Count()) < span) {
			return "the cluster has compacted records that it never got, so it may have missed tombstones"
		}
		next = max(next, b.LastOffset()+1)
		batches = batches[len(b):]
	}
	return ""
}

// hasBatch reports whether the replica ends with the leader's batch. Compaction may have removed
// records from either copy, and a leader that is a topicfs may have packed it together with others.
func (r *replica) hasBatch(theirs record.Batch) bool {
	isWhole := theirs.MayBePacked() && int64(theirs.Count()) == theirs.LastOffset()+1-theirs.FirstOffset()
	if isWhole && r.hasRecordAtEnd() {
		return r.log.CheckSameRecords(theirs) == nil
	}
	if theirs.LastOffset() >= r.log.LogEnd() {
		return false
	}
	if ours := r.last; ours != nil && ours.Records > 0 && ours.Magic == 2 && theirs.Magic() == 2 {
		thinned := ours.Records != int64(theirs.Count())
		if ours.FirstOffset != theirs.FirstOffset() || ours.ProducerID != theirs.Producer().ID || ours.Control != theirs.Control() ||
			!thinned && ours.MaxTimestamp != theirs.MaxTimestamp() {
			return false
		}
	}
	return r.log.CheckSameRecords(theirs) == nil
}

// hasRecordAtEnd reports whether the replica's last offset holds a record that can be compared with the leader's.
func (r *replica) hasRecordAtEnd() (found bool) {
	end := r.log.LogEnd()
	_ = r.log.Set().Walk(context.Background(), end-1, end, func(*record.Record) bool {
		found = true
		return false
	})
	return found
}

// endOfEpoch returns the offset at which a leader epoch ends in the leader's log, or -1 if the leader cannot
// tell.
func (p *remotePartition) endOfEpoch(ctx context.Context, l leader, epoch int32) (int64, error) {
	request := kmsg.NewPtrOffsetForLeaderEpochRequest()
	request.ReplicaID = -1
	request.Topics = []kmsg.OffsetForLeaderEpochRequestTopic{{Topic: p.topic.name, Partitions: []kmsg.OffsetForLeaderEpochRequestTopicPartition{
		{Partition: int32(p.number), CurrentLeaderEpoch: l.epoch, LeaderEpoch: epoch},
	}}}
	response, err := request.RequestWith(ctx, p.c.client.Broker(int(l.broker)))
	if err != nil {
		return 0, err
	}
	if len(response.Topics) != 1 || len(response.Topics[0].Partitions) != 1 {
		return 0, errNoAnswer
	}
	answer := response.Topics[0].Partitions[0]
	if answer.ErrorCode == 0 && answer.LeaderEpoch >= 0 && answer.LeaderEpoch < epoch {
		return 0, nil // The leader never had that epoch, so it has none of those records.
	}
	return answer.EndOffset, kerr.ErrorForCode(answer.ErrorCode)
}

// firstWanted returns the first offset that --replica-since and --replica-bytes let the replica keep.
func (r *replica) firstWanted(ctx context.Context, l leader, start, end int64) (int64, error) {
	opts := r.p.c.opts
	if opts.ReplicaSince > 0 {
		offset, err := r.p.listOffset(ctx, max(0, time.Now().Add(-opts.ReplicaSince).UnixMilli()))
		if err != nil {
			return 0, err
		}
		start = max(start, offset)
		if offset < 0 {
			start = end
		}
	}
	if opts.ReplicaBytes == 0 || max(start, r.log.LogEnd()) >= end {
		return min(start, end), nil
	}
	// Kafka cannot look an offset up by size, so estimate it from the latest records. The margin fetches
	// more than is needed, and retention deletes the excess.
	const sampleOffsets, margin = 1000, 2
	from := max(start, end-sampleOffsets)
	answers, err := r.p.c.fetch(ctx, l.broker, 0, []fetchPart{{r, l, from}})
	if err == nil && answers[r] == nil {
		err = errNoAnswer
	}
	if err != nil {
		return 0, err
	}
	whole, last := wholeBatches(answers[r].RecordBatches)
	if last == nil {
		return start, kerr.ErrorForCode(answers[r].ErrorCode)
	}
	first, _ := record.Split(whole)
	bytesPerOffset := float64(len(whole)) / float64(max(1, last.LastOffset()+1-first.FirstOffset()))
	return end - int64(min(float64(end-start), margin*float64(opts.ReplicaBytes)/bytesPerOffset)), nil
}
