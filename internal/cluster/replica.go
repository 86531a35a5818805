package cluster

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"syscall"
	"time"

	"topicfs/engine"
	"topicfs/internal/fault"
)

// stallTimeout is how long an open waits for a replica that is getting nowhere.
const stallTimeout = 10 * time.Second

// replica is the local copy of a partition. One that is rebuilt is another.
type replica struct {
	p   *partition
	log *engine.Partition

	// working is held by the fetcher that is changing the log.
	working sync.Mutex
	// seek, unless negative, is where the log must start again.
	seek      int64
	untrimmed int64 // bytes taken since retention last ran

	mu      sync.Mutex
	state   progress
	changed chan struct{}
}

// progress is what those who wait for a replica need to know.
type progress struct {
	// checked means that the log is known to be a prefix of that of the leader with this epoch.
	checked bool
	epoch   int32
	trouble error
	retryAt time.Time
	dropped bool
}

func (r *replica) progress() progress {
	state, _ := r.watch()
	return state
}

func (r *replica) watch() (progress, <-chan struct{}) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.state, r.changed
}

func (r *replica) update(change func(*progress)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	change(&r.state)
	close(r.changed)
	r.changed = make(chan struct{})
}

// openReplica starts replicating, if that has not begun.
func (p *partition) openReplica() (*replica, error) {
	p.opening.Lock()
	defer p.opening.Unlock()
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
		local, err := p.topic.local()
		if err != nil {
			return nil, err
		}
		if log, err = local.CreatePartition(p.number); err != nil {
			return nil, err
		}
	}
	if config, _ := p.topic.lastConfig(); config != nil {
		if err := p.topic.configureReplicas(config); err != nil {
			return nil, err
		}
	}
	_, _ = p.topic.currentSettings() // the watcher tries again
	r = &replica{p: p, log: log, seek: -1, changed: make(chan struct{})}
	c.mu.Lock()
	defer c.mu.Unlock()
	if p.topic.gone { // since the caller looked, so nothing would fetch for it
		r.state.dropped = true
		return r, nil
	}
	p.replica, p.topic.used = r, true
	c.assignFetchers()
	return r, nil
}

// forgetReplica stops the replicating, and sends those who wait for it to start again.
func (p *partition) forgetReplica() {
	p.c.mu.Lock()
	r := p.replica
	p.replica = nil
	p.c.mu.Unlock()
	if r != nil {
		r.update(func(s *progress) { s.dropped = true })
	}
}

// rebuild drops a replica that the cluster contradicts. Open files get ESTALE.
func (r *replica) rebuild(why string) error {
	p := r.p
	p.opening.Lock()
	defer p.opening.Unlock()
	if r.progress().dropped {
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

// Records waits until the replica has all that the cluster has now. If the cluster
// cannot be reached, it says so and gives what there is.
func (p *partition) Records(ctx context.Context) (*engine.Partition, error) {
	for {
		// Offsets alone do not tell a topic that was made again.
		if p.c.unreachable() == nil && p.c.refresh(ctx, p.topic.name) != nil && ctx.Err() != nil {
			return nil, ctx.Err()
		}
		if err := p.topic.present(); err != nil {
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
		case r.progress().dropped:
			continue
		case err == nil:
			return r.log, nil
		case errors.As(err, new(localFault)):
			return nil, err
		case isLasting(err):
			return nil, fault.New(errnoOf(err), "the replica cannot catch up: %w", err)
		case r.log.LogEnd() == 0 && !r.progress().checked:
			return nil, fault.New(syscall.EIO, "%w, and this host has no replica of %s yet", err, p.path())
		}
		p.warnStale(err)
		return r.log, nil
	}
}

// localFault is a failure of this host's disk, which unlike an outage fails an open.
type localFault struct{ error }

func (f localFault) Unwrap() error { return f.error }

func (p *partition) warnStale(cause error) {
	p.c.mu.Lock()
	due := time.Since(p.warnedAt) > time.Minute
	if due {
		p.warnedAt = time.Now()
	}
	p.c.mu.Unlock()
	if due {
		p.c.opts.Report(p.path(), fmt.Errorf("serving a stale replica, which may lack the latest records: %w", cause))
	}
}

func (r *replica) catchUp(ctx context.Context) error {
	p, had := r.p, r.log.LogEnd()
	var start, end int64
	err := p.c.askWithin(ctx, "learn where the partition ends", func(limited context.Context) (err error) {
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
	r.working.Lock()
	defer r.working.Unlock()
	return r.followStart(start)
}

// await returns once the replica is sound under an epoch and reaches an offset.
func (r *replica) await(ctx context.Context, offset int64, epoch int32) error {
	stalled := time.NewTimer(stallTimeout)
	defer stalled.Stop()
	for reached := r.log.LogEnd(); ; {
		state, changed := r.watch()
		if now := r.log.LogEnd(); state.dropped || state.checked && state.epoch >= epoch && now >= offset {
			return nil
		} else if now > reached {
			reached = now
			stalled.Reset(stallTimeout)
		} else if down := r.p.c.unreachable(); down != nil {
			return down
		}
		select {
		case <-changed:
			if trouble := r.progress().trouble; isLasting(trouble) {
				return trouble
			}
		case <-ctx.Done():
			return ctx.Err()
		case <-r.p.c.ctx.Done():
			return errStopped
		case <-stalled.C:
			return errors.Join(fmt.Errorf("the replica is stuck at offset %d of %d", reached, offset), state.trouble)
		}
	}
}

var errStopped = fault.New(syscall.EIO, "the daemon is stopping")

// followStart deletes what the cluster has. The caller holds working.
func (r *replica) followStart(start int64) error {
	if start = min(start, r.log.LogEnd()); start <= r.log.Start() {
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
