// Package cleaner decides when and what to remove from a store. Retention removes whole segments, and
// compaction removes records that a later one with the same key displaces. Packing removes no record, but
// joins small batches into large ones. The engine does the work on the files.
//
// The policies, in retention.go and plan.go, are pure functions of segment
// summaries, settings and the time.
package cleaner

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"sync"
	"syscall"
	"time"

	"topicfs/engine"
	"topicfs/engine/partition"
	"topicfs/internal/sys/clock"
	"topicfs/internal/sys/wait"
)

const (
	defaultInterval = 5 * time.Minute
	// firstDelay is the longest wait before the first check. It leaves time to change settings after a
	// start, and is short enough that a daemon that restarts often still cleans.
	firstDelay         = 30 * time.Second
	defaultKeyMapBytes = 112 << 20
)

// Options says how a cleaner runs. The zero value is ready to use.
type Options struct {
	// Interval is the time between checks. The default is five minutes.
	Interval time.Duration
	// After, unless it is nil, holds the checks back until it is closed.
	After <-chan struct{}
	// Report is told of each failure. path is "topic/partition".
	Report func(path string, err error)
	// Logger is told of each deletion by retention.
	Logger *slog.Logger
	// KeyMapBytes is compaction's memory; more keys take more passes. The default is 112 MiB.
	KeyMapBytes int
	// Clock stands in for the time. It may be nil.
	Clock clock.Clock
}

// Cleaner cleans a store in the background. It is safe for concurrent use. The fields above mu are set
// once, by Start.
type Cleaner struct {
	store       *engine.Store
	clock       clock.Clock
	report      func(string, error)
	logger      *slog.Logger
	keyMapBytes int
	after       <-chan struct{}
	// rewriteTurn admits one compaction or packing at a time. So only one key map exists, and no segment is
	// packed while a compaction reads it.
	rewriteTurn wait.Semaphore

	ctx     context.Context
	cancel  context.CancelFunc
	running sync.WaitGroup

	mu       sync.Mutex // guards the fields below
	timers   [jobs]clock.Timer
	statuses map[*partition.Partition]status
}

// job is retention, compaction or packing. Each has its own timer, so that a long compaction delays no retention.
type job int

const (
	retention job = iota
	compaction
	packing
	jobs
)

var jobNames = [jobs]string{"retention", "compaction", "packing"}

// reason is why a job runs.
type reason int

const (
	scheduled reason = iota
	asked
	// forRoom means that the store is short of space, so the active segment is rolled and cleaned too.
	forRoom
)

type status struct {
	// keptTombstones is when a compaction last had to keep expired tombstones.
	keptTombstones time.Time
	compacting     bool
	checked        time.Time
	failures       [jobs]error
}

// Status is what the cleaner has to say of one partition.
type Status struct {
	Compacting bool
	// Checked is when it was last looked at, or zero.
	Checked time.Time
	// Err is why the last attempt failed, or nil. It will be tried again.
	Err error
}

// Start starts cleaning store. Close the cleaner before the store.
func Start(store *engine.Store, opts Options) *Cleaner {
	c := &Cleaner{
		store: store, clock: cmp.Or[clock.Clock](opts.Clock, clock.System{}), report: opts.Report,
		logger:      cmp.Or(opts.Logger, slog.New(slog.DiscardHandler)),
		keyMapBytes: cmp.Or(opts.KeyMapBytes, defaultKeyMapBytes), rewriteTurn: wait.NewMutex(),
		statuses: map[*partition.Partition]status{}, after: opts.After,
	}
	c.ctx, c.cancel = context.WithCancel(context.Background())
	interval := cmp.Or(opts.Interval, defaultInterval)
	if !store.ReadOnly() {
		for j := range jobs {
			c.schedule(j, min(interval, firstDelay), interval)
		}
	}
	store.OnShortage(partition.Cleaner{
		Compact: func(p *partition.Partition) { c.runForRoom(compaction, p) },
		Pack:    func(p *partition.Partition) { c.runForRoom(packing, p) },
	})
	return c
}

func (c *Cleaner) runForRoom(j job, p *partition.Partition) {
	if c.begin() {
		defer c.running.Done()
		c.runInBackground(j, p, forRoom)
	}
}

func (c *Cleaner) runInBackground(j job, p *partition.Partition, why reason) {
	if err := c.run(j, p, why); err != nil && c.report != nil {
		c.report(p.Name(), err)
	}
}

// Close interrupts any work, and returns once it has stopped.
func (c *Cleaner) Close() {
	c.mu.Lock()
	c.cancel()
	for _, timer := range c.timers {
		if timer != nil {
			timer.Stop()
		}
	}
	c.mu.Unlock()
	c.running.Wait()
}

// begin registers work that Close must wait for. It returns false if Close has been called.
func (c *Cleaner) begin() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.ctx.Err() == nil {
		c.running.Add(1)
	}
	return c.ctx.Err() == nil
}

func (c *Cleaner) schedule(j job, delay, interval time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.ctx.Err() != nil {
		return
	}
	c.timers[j] = c.clock.AfterFunc(delay, func() {
		if c.begin() {
			defer c.running.Done()
			if c.awaitRelease() {
				c.sweep(j)
			}
			c.schedule(j, interval, interval)
		}
	})
}

// awaitRelease waits for Options.After. It returns false if Close comes first.
func (c *Cleaner) awaitRelease() bool {
	if c.after == nil {
		return true
	}
	select {
	case <-c.after:
		return true
	case <-c.ctx.Done():
		return false
	}
}

// sweep runs a job on every partition, and forgets the status of partitions that are gone.
func (c *Cleaner) sweep(j job) {
	c.mu.Lock()
	gone := maps.Clone(c.statuses)
	c.mu.Unlock()
	for _, topic := range c.store.Topics() {
		for _, number := range topic.Partitions() {
			// Skip a partition that cannot be loaded: whoever uses it gets that error.
			if p, err := topic.Partition(c.ctx, number); err == nil {
				delete(gone, p)
				c.runInBackground(j, p, scheduled)
			}
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for p := range gone {
		delete(c.statuses, p)
	}
}

// run runs a job on one partition, and notes the result.
func (c *Cleaner) run(j job, p *partition.Partition, why reason) error {
	var err error
	switch j {
	case retention:
		err = c.retain(c.ctx, p, p.Settings())
	case compaction:
		err = c.compact(p, p.Settings(), why)
	default:
		err = c.pack(p, why)
	}
	if err != nil {
		err = fmt.Errorf("%s failed: %w", jobNames[j], err)
	}
	if why != asked && (c.ctx.Err() != nil || errors.Is(err, syscall.ESTALE)) {
		return nil // The cleaner or the partition is going away.
	}
	c.update(p, func(s *status) { s.checked, s.failures[j] = c.clock.Now(), err })
	return err
}

// Retain runs retention on p now, and nothing else.
func (c *Cleaner) Retain(p *partition.Partition) error { return c.run(retention, p, asked) }

// Clean runs retention, compaction and packing on p now, whatever its dirty ratio. If ctx
// ends first, the work goes on in the background.
func (c *Cleaner) Clean(ctx context.Context, p *partition.Partition) error {
	if !c.begin() {
		return errors.New("the cleaner has stopped")
	}
	done := make(chan error, 1)
	go func() {
		defer c.running.Done()
		done <- errors.Join(c.run(retention, p, asked), c.run(compaction, p, asked), c.run(packing, p, asked))
	}()
	select {
	case err := <-done:
		if errors.Is(err, context.Canceled) {
			return errors.New("the cleaner was stopped")
		}
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (c *Cleaner) update(p *partition.Partition, change func(*status)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	s := c.statuses[p]
	change(&s)
	c.statuses[p] = s
}

func (c *Cleaner) statusOf(p *partition.Partition) status {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.statuses[p]
}

// Status returns the cleaner's state for p.
func (c *Cleaner) Status(p *partition.Partition) Status {
	s := c.statusOf(p)
	return Status{s.compacting, s.checked, errors.Join(s.failures[:]...)}
}
