package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"syscall"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"topicfs/engine/partition"
	"topicfs/engine/segment"
	"topicfs/internal/sys/fault"
)

// replica is the local copy of a partition. A rebuild makes a new one. p and log never change.
type replica struct {
	p   *remotePartition
	log *partition.Partition

	// logMu guards the next group of fields, and is held around the log's AppendReplica and StartAt.
	logMu sync.Mutex
	// seek, unless negative, is the offset to fetch next, where the log will then start.
	seek      int64
	untrimmed int64 // bytes stored since store last ran retention
	// last is the log's last batch, while the leader has yet to show that it has the same.
	last      *segment.BatchInfo
	fetchedAt time.Time // when a fetch last succeeded
	// A gap below wholeUntil may be where compaction has removed a tombstone that the replica never got.
	wholeUntil int64

	mu      sync.Mutex // guards latest and changed
	latest  replicaState
	changed chan struct{} // closed and replaced at each update
}

// replicaState is how a replica's fetching is going. The replica's mu guards it, and readers get copies.
type replicaState struct {
	// checked means that the log has been checked against a leader's, last under leader epoch epoch.
	// sound means that it was found to be a prefix of that log, and that no request has failed since.
	checked, sound bool
	epoch          int32
	lastErr        error     // why the last fetch or check failed, or nil
	retryAt        time.Time // no fetch starts before this
	dropped        bool      // the replica is out of use for good
}

func (r *replica) state() replicaState {
	seen, _ := r.watch()
	return seen
}

func (r *replica) watch() (replicaState, <-chan struct{}) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.latest, r.changed
}

func (r *replica) update(change func(*replicaState)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	change(&r.latest)
	close(r.changed)
	r.changed = make(chan struct{})
}

// openReplica returns the replica. On first use it opens or makes the log, and starts the fetching.
func (p *remotePartition) openReplica() (*replica, error) {
	p.openMu.Lock()
	defer p.openMu.Unlock()
	c := p.c
	c.mu.Lock()
	r, down := p.replica, c.down
	c.mu.Unlock()
	if r != nil {
		return r, nil
	}
	log := p.storedLog()
	if log == nil {
		if down != nil {
			return nil, fault.New(syscall.EIO, "%w, and this host has no replica of %s yet", down, p.path())
		}
		local, err := p.topic.ensureLocal()
		if err != nil {
			return nil, err
		}
		log, err = local.CreatePartition(p.number)
		if err != nil {
			return nil, err
		}
	}
	if config, _ := p.topic.lastConfig(); config != nil {
		if err := p.topic.configureReplicas(config); err != nil {
			return nil, err
		}
	}
	_, _ = p.topic.currentSettings() // If this fails, the watcher tries again.
	r = &replica{p: p, log: log, seek: -1, changed: make(chan struct{})}
	c.mu.Lock()
	defer c.mu.Unlock()
	if p.topic.gone { // The topic was deleted meanwhile, so no fetcher would serve this replica.
		r.latest.dropped = true
		return r, nil
	}
	p.replica, p.topic.used = r, true
	if c.opts.Resuming {
		c.unfetched[r] = unknownEnd
	}
	c.assignFetchers()
	return r, nil
}

// forgetReplica marks the replica as dropped, which stops its fetching and wakes those who wait for it.
func (p *remotePartition) forgetReplica() {
	p.c.mu.Lock()
	r := p.replica
	p.replica = nil
	p.c.mu.Unlock()
	if r != nil {
		r.update(func(s *replicaState) { s.dropped = true })
	}
}

// rebuild deletes a replica that disagrees with the cluster, so that the partition's next use fetches it
// afresh. Files that are open on it get ESTALE.
func (r *replica) rebuild(why string) error {
	p := r.p
	p.openMu.Lock()
	defer p.openMu.Unlock()
	if r.state().dropped {
		return nil
	}
	local, err := p.c.store.Topic(p.topic.name)
	if err == nil {
		err = local.DropPartition(p.number)
	}
	if err != nil {
		return err
	}
	p.c.opts.Report(p.path(), fault.New(syscall.ESTALE, "the replica is being rebuilt, because %s", why))
	p.forgetReplica()
	return nil
}

func (p *remotePartition) StoredRecords() (*partition.Partition, error) {
	r, err := p.openReplica()
	if err != nil {
		return nil, err
	}
	return r.log, nil
}

// Records waits until the replica has every record that the cluster has now. Only if the cluster cannot be
// reached, it reports that the replica is stale, and returns it as it is.
func (p *remotePartition) Records(ctx context.Context) (*partition.Partition, error) {
	for {
		// Only the metadata shows that a topic was deleted and made again; its offsets may look the same.
		if p.c.unreachable() == nil {
			if err := p.c.refresh(ctx, p.topic.name); err != nil && ctx.Err() != nil {
				return nil, ctx.Err()
			}
		}
		if err := p.topic.checkExists(); err != nil {
			return nil, err
		}
		r, err := p.openReplica()
		if err != nil {
			return nil, err
		}
		err = r.catchUp(ctx)
		switch {
		case ctx.Err() != nil && err != nil:
			return nil, ctx.Err()
		case r.state().dropped:
			continue
		case err == nil:
			return r.log, nil
		case errors.As(err, new(localFault)):
			return nil, err
		case isLasting(err) || !isOutage(err):
			return nil, fault.New(errnoOf(err), "the replica cannot catch up: %w", err)
		case r.log.LogEnd() == 0 && !r.state().checked:
			return nil, fault.New(syscall.EIO, "%w, and this host has no replica of %s yet", err, p.path())
		}
		p.warn(errStale, err)
		return r.log, nil
	}
}

// localFault is a failure to write the replica. Records fails on it, whereas in an outage it serves the
// stale replica.
type localFault struct{ error }

func (f localFault) Unwrap() error { return f.error }

// catchUp waits until the replica has all that the cluster has now, and starts where the cluster does.
func (r *replica) catchUp(ctx context.Context) error {
	p := r.p
	had := r.log.LogEnd()
	var start, end int64
	err := p.topic.ask(ctx, "learn where the partition ends", func(limited context.Context) (err error) {
		start, end, err = p.bounds(limited)
		return err
	})
	if err != nil {
		return err
	}
	if end < had {
		return r.rebuild(fmt.Sprintf("the cluster's partition ends at %d, before the replica's %d", end, had))
	}
	l, _ := p.currentLeader()
	if err := r.await(ctx, end, l.epoch); err != nil {
		return err
	}
	r.logMu.Lock()
	defer r.logMu.Unlock()
	return r.followStart(start)
}

// await waits until the replica reaches offset and is sound under epoch or a later one. It also returns nil
// if the replica is dropped. It gives up on one that does not grow, unless a quota is the cause.
func (r *replica) await(ctx context.Context, offset int64, epoch int32) error {
	c := r.p.c
	reached := r.log.LogEnd()
	since := time.Now()
	for {
		seen, changed := r.watch()
		now := r.log.LogEnd()
		down := c.unreachable()
		switch {
		case seen.dropped || seen.sound && seen.epoch >= epoch && now >= offset:
			return nil
		case isLasting(seen.lastErr):
			return seen.lastErr
		case now > reached:
			reached = now
			since = time.Now()
		case down != nil:
			return down
		case r.p.isFetchThrottled():
			r.p.warn(errThrottled)
			since = time.Now()
		case time.Since(since) > c.patience():
			if down := c.refresh(ctx, r.p.topic.name); down != nil {
				return down
			}
			return fmt.Errorf("it is stuck at offset %d of %d: %w", reached, offset, cmp.Or(seen.lastErr, errNoAnswer))
		}
		select {
		case <-changed:
		case <-time.After(retryPause):
		case <-ctx.Done():
			return ctx.Err()
		case <-c.ctx.Done():
			return errStopped
		}
	}
}

// isFetchThrottled reports whether a quota is holding the fetches back. It stays true for one fetch after
// the throttle has ended, since that fetch may well be throttled again.
func (p *remotePartition) isFetchThrottled() bool {
	l, _ := p.currentLeader()
	return time.Since(p.c.throttledUntil(throttleKey{l.broker, kmsg.Fetch})) < fetchWait
}

var errStopped = fault.New(syscall.EIO, "the daemon is stopping")

// followStart deletes the records below start, which the cluster has deleted. The caller holds logMu.
func (r *replica) followStart(start int64) error {
	start = min(start, r.log.LogEnd())
	if start <= r.log.Start() {
		return nil
	}
	return asLocal(r.log.StartAt(start))
}

func asLocal(err error) error {
	if err == nil {
		return nil
	}
	return localFault{fmt.Errorf("the replica cannot be written: %w", err)}
}
