package cluster

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"topicfs/internal/data/record"
	"topicfs/internal/sys/fault"
)

const (
	// fetchWait is how long a broker may hold a fetch that finds nothing.
	fetchWait = 500 * time.Millisecond
	// fetchBytes limits one partition's share of a fetch, except that a larger first batch comes whole.
	fetchBytes = 4 << 20
)

// fetcher copies the partitions that one broker leads. A connection's requests are answered in order, so
// one long poll must serve them all. Cluster.mu guards both fields.
type fetcher struct {
	replicas  map[*replica]leader // replaced whole and never edited, so a fetch reads it unlocked
	interrupt context.CancelFunc  // ends the fetch that is under way
}

// assignFetchers gives each replica to its leader's fetcher. The caller holds mu.
func (c *Cluster) assignFetchers() {
	assigned := map[int32]map[*replica]leader{}
	for _, t := range c.topics {
		for _, p := range t.partitions {
			if t.used && p.replica != nil && p.leader.broker >= 0 {
				if assigned[p.leader.broker] == nil {
					assigned[p.leader.broker] = map[*replica]leader{}
				}
				assigned[p.leader.broker][p.replica] = p.leader
			}
		}
	}
	for broker := range assigned {
		if c.fetchers[broker] == nil && c.ctx.Err() == nil {
			f := &fetcher{interrupt: func() {}}
			c.fetchers[broker] = f
			c.running.Go(func() { c.runFetcher(broker, f) })
		}
	}
	for broker, f := range c.fetchers {
		if !maps.Equal(f.replicas, assigned[broker]) {
			f.replicas = assigned[broker]
			f.interrupt()
		}
	}
}

func (c *Cluster) runFetcher(broker int32, f *fetcher) {
	for {
		c.mu.Lock()
		if len(f.replicas) == 0 || c.ctx.Err() != nil {
			delete(c.fetchers, broker)
			c.mu.Unlock()
			return
		}
		ctx, cancel := context.WithCancel(c.ctx)
		replicas := f.replicas
		f.interrupt = cancel
		c.mu.Unlock()
		c.fetchOnce(ctx, broker, replicas)
		cancel()
	}
}

// fetchPart is one partition of a fetch request.
type fetchPart struct {
	replica *replica
	leader  leader
	offset  int64
}

func (c *Cluster) fetchOnce(ctx context.Context, broker int32, replicas map[*replica]leader) {
	if c.awaitThrottle(ctx, throttleKey{broker, kmsg.Fetch}) != nil {
		return
	}
	var wants []fetchPart
	for r, l := range replicas {
		if offset, ready := r.nextFetch(ctx, l); ready {
			wants = append(wants, fetchPart{r, l, offset})
		}
	}
	if len(wants) == 0 {
		_ = sleep(ctx, retryPause/2)
		return
	}
	// The first partitions can fill the whole response, so a fixed order could starve the others.
	rand.Shuffle(len(wants), func(i, j int) { wants[i], wants[j] = wants[j], wants[i] })
	answers, err := c.fetch(ctx, broker, fetchWait, wants)
	for _, w := range wants {
		if answer := answers[w.replica]; answer != nil {
			w.replica.noteOutcome(ctx, w.replica.receive(w, answer))
		} else if err != nil {
			w.replica.noteOutcome(ctx, err)
		}
	}
}

// nextFetch checks the replica against the leader if that is due, and returns the offset to fetch. It
// returns false if the replica must sit this fetch out.
func (r *replica) nextFetch(ctx context.Context, l leader) (int64, bool) {
	r.logMu.Lock()
	defer r.logMu.Unlock()
	state := r.state()
	if state.dropped || time.Now().Before(state.retryAt) {
		return 0, false
	}
	// Check after any error too, because the leader's log may have been replaced meanwhile.
	if !state.checked || state.epoch != l.epoch || state.lastErr != nil {
		if err := r.check(ctx, l); err != nil || r.state().dropped {
			r.noteOutcome(ctx, err)
			return 0, false
		}
	}
	if r.last != nil {
		return r.last.LastOffset, true
	}
	return max(r.seek, r.log.LogEnd()), true
}

// isLasting reports whether err will last until someone mends it, unlike an outage or a change of leader.
func isLasting(err error) bool {
	return errors.As(err, new(localFault)) || !isRetriable(err) && !errors.Is(err, kerr.OffsetOutOfRange)
}

// noteOutcome saves the result of a fetch or a check, delays the next one after a failure, and wakes those
// who wait. It ignores a failure once ctx has ended.
func (r *replica) noteOutcome(ctx context.Context, err error) {
	if err != nil && ctx.Err() != nil {
		return
	}
	pause := retryPause
	if isLasting(err) {
		pause = time.Second
		if before := r.state(); before.lastErr == nil && !before.dropped {
			r.p.c.opts.Report(r.p.path(), fmt.Errorf("the replica is stale: %w", err))
		}
	}
	if err != nil {
		r.p.c.wakeWatcher()
	}
	r.update(func(s *replicaState) {
		s.lastErr = err
		if err != nil {
			s.sound = false
			s.retryAt = time.Now().Add(pause)
		}
	})
	if isLasting(err) {
		r.p.c.noteStalled(r)
	}
}

// noteStalled wakes those who follow the replica's topic with others, so that they come to CheckFetching.
func (c *Cluster) noteStalled(r *replica) {
	c.mu.Lock()
	c.stalled[r] = true
	c.mu.Unlock()
	c.store.WakeMerges(r.p.topic.name)
}

func (c *Cluster) CheckFetching(path string) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	for r := range c.stalled {
		err := r.state().lastErr
		if r != r.p.replica || !isLasting(err) {
			delete(c.stalled, r)
		} else if r.p.isUnder(path) {
			return fault.New(errnoOf(err), "%s cannot be fetched: %w", r.p.path(), err)
		}
	}
	return nil
}

// fetch sends one fetch request. It asks for uncommitted records too, because the engine itself hides open
// and aborted transactions.
func (c *Cluster) fetch(ctx context.Context, broker int32, wait time.Duration, wants []fetchPart) (map[*replica]*kmsg.FetchResponseTopicPartition, error) {
	request := kmsg.NewPtrFetchRequest()
	request.ReplicaID, request.SessionEpoch = -1, -1
	request.MaxWaitMillis = int32(wait.Milliseconds())
	request.MinBytes = 1
	request.MaxBytes = 2 * fetchBytes
	if err := c.awaitThrottle(ctx, throttleKey{broker, kmsg.Fetch}); err != nil {
		return nil, err
	}
	for _, w := range wants {
		p := w.replica.p
		part := kmsg.NewFetchRequestTopicPartition()
		part.Partition = int32(p.number)
		part.CurrentLeaderEpoch = w.leader.epoch
		part.FetchOffset = w.offset
		part.PartitionMaxBytes = fetchBytes
		i := slices.IndexFunc(request.Topics, func(t kmsg.FetchRequestTopic) bool { return t.Topic == p.topic.name })
		if i < 0 {
			_, id := p.currentLeader()
			i = len(request.Topics)
			request.Topics = append(request.Topics, kmsg.FetchRequestTopic{Topic: p.topic.name, TopicID: id})
		}
		request.Topics[i].Partitions = append(request.Topics[i].Partitions, part)
	}
	capped := streamed{Request: request}
	if slices.ContainsFunc(request.Topics, func(t kmsg.FetchRequestTopic) bool { return t.TopicID == [16]byte{} }) {
		capped.maxVersion = lastVersionByName
	}
	answer, err := c.stream(ctx, broker, capped)
	if err != nil {
		return nil, err
	}
	response := answer.(*kmsg.FetchResponse)
	if err := kerr.ErrorForCode(response.ErrorCode); err != nil {
		return nil, err
	}
	answers := map[*replica]*kmsg.FetchResponseTopicPartition{}
	for _, w := range wants {
		p := w.replica.p
		_, id := p.currentLeader()
		for _, t := range response.Topics {
			if t.Topic != p.topic.name && (t.Topic != "" || t.TopicID != id) { // From version 13, a response has only the topic's id.
				continue
			}
			if i := slices.IndexFunc(t.Partitions, func(a kmsg.FetchResponseTopicPartition) bool { return int(a.Partition) == p.number }); i >= 0 {
				answers[w.replica] = &t.Partitions[i]
			}
		}
	}
	return answers, nil
}

// wholeBatches returns data without a final batch that the broker cut short, and the last whole batch.
func wholeBatches(data []byte) (whole []byte, last record.Batch) {
	size := 0
	for b, ok := record.Split(data); ok; b, ok = record.Split(data[size:]) {
		size, last = size+len(b), b
	}
	return data[:size], last
}

func (r *replica) receive(w fetchPart, answer *kmsg.FetchResponseTopicPartition) error {
	r.logMu.Lock()
	defer r.logMu.Unlock()
	if err := kerr.ErrorForCode(answer.ErrorCode); err != nil || r.state().dropped {
		return err // After any error nextFetch checks the replica, which deals with an offset that is out of range.
	}
	whole, last := wholeBatches(answer.RecordBatches)
	if last == nil && len(answer.RecordBatches) >= record.PrefixSize {
		if _, err := record.Size(answer.RecordBatches); err != nil {
			return asLocal(fmt.Errorf("the batch at offset %d is not one that topicfs can keep: %w", w.offset, err))
		}
	}
	r.fetchedAt = time.Now()
	if last != nil {
		if why := r.disagreement(whole); why != "" {
			return asLocal(r.rebuild(why))
		}
		if err := r.store(whole); err != nil {
			return asLocal(err)
		}
		r.last = nil
		r.update(func(s *replicaState) { s.sound = true })
	}
	return r.followStart(answer.LogStartOffset)
}

// store appends fetched batches, and runs retention when it is due. The caller holds logMu.
func (r *replica) store(batches []byte) error {
	if r.seek >= 0 {
		// The offset seek may lie inside the first batch.
		first, _ := record.Split(batches)
		if err := r.log.StartAt(min(r.seek, first.FirstOffset())); err != nil {
			return err
		}
	}
	if _, _, err := r.log.AppendReplica(batches); err != nil {
		return err
	}
	if r.seek >= 0 && r.seek <= r.log.LogEnd() {
		if err := r.log.StartAt(r.seek); err != nil {
			return err
		}
		r.seek = -1
	}
	r.untrimmed += int64(len(batches))
	if r.p.c.opts.ReplicaBytes == 0 || r.untrimmed < r.log.Settings().SegmentBytes {
		return nil
	}
	r.untrimmed = 0
	return r.p.c.cleaner.Retain(r.log)
}
