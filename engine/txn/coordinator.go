package txn

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"topicfs/engine/partition"
	"topicfs/internal/data/datadir"
	"topicfs/internal/data/record"
	"topicfs/internal/sys/clock"
	"topicfs/internal/sys/handover"
)

// docs/transactions.md lists these limits, so change it with them.
const (
	// MaxTimeout is the longest that a transaction can stay open.
	MaxTimeout = 15 * time.Minute
	// MaxName is the most bytes in a holder's name.
	MaxName = 1000
	// maxNames bounds the holders that are remembered, and apart from that the transactions that are open.
	maxNames = 20_000
	// maxCursors bounds the cursors that all open transactions together are to move.
	maxCursors = 20_000
	// NameLifetime is how long an idle holder is remembered, as in Kafka.
	NameLifetime = 7 * 24 * time.Hour
)

// retryDelay is the time between attempts at work that a disk error has stopped.
const retryDelay = time.Second

// Store is what a coordinator needs of its store. A partition's name is "topic/number".
type Store interface {
	// Partitions returns every partition, loaded or not.
	Partitions() []*partition.Partition
	// Partition returns a partition, loaded or not, or nil if there is none of that name.
	Partition(name string) *partition.Partition
}

// Coordinator decides a store's transactions. It is safe for concurrent use.
type Coordinator struct {
	store  Store
	clock  clock.Clock
	stash  handover.Store
	report func(path string, err error)
	log    log

	// recovering is held while what the last process left is finished. It guards the three fields below it.
	recovering    sync.Mutex
	recoveryTimer clock.Timer
	hasStarted    bool
	// unrecovered has the partitions that may still have a transaction of the last process to end.
	unrecovered map[string]bool
	// isRecovered means that the coordinator has started, and unrecovered is empty.
	isRecovered atomic.Bool

	// tidying is held while decisions are dropped from the log.
	tidying sync.Mutex

	// completing is held for reading while a commit's markers and cursors are written. It guards watchers.
	completing sync.RWMutex
	watchers   map[*Watcher]bool

	// running counts the calls and timers that may use a partition or the log.
	running sync.WaitGroup

	mu sync.Mutex // It guards the fields below, the log, and every holder and transaction.
	// refusal is why no transaction can begin, or nil.
	refusal error
	holders map[string]*holder
	direct  map[string]*transaction
	// live has the transactions that are open or ending, by producer id.
	live map[int64]*transaction
	// pending counts, for each cursor, the live transactions that are to move it.
	pending map[cursorKey]int
	// decisions has the commits whose markers or cursors may not be on the disk yet.
	decisions  map[int64]*decision
	lastSerial int64
	// spareIDs are the producer ids of direct transactions that have ended. Using them again keeps summaries small.
	spareIDs []int64
	// isInUse means that the format version has been raised, so that the log may be written to.
	isInUse bool
}

// New returns the coordinator of the store in dir. It touches no file, and refuses all transactions until Load.
func New(store Store, dir string, shared *partition.Resources) *Coordinator {
	return &Coordinator{
		store: store, clock: shared.ForSegments.Clock, stash: shared.ForSets.Stash, report: shared.ReportAt,
		log:     log{disk: shared.ForSegments.Disk, reserve: shared.Reserve, dir: dir},
		refusal: partition.ErrReadOnly, watchers: map[*Watcher]bool{}, unrecovered: map[string]bool{},
		holders: map[string]*holder{}, direct: map[string]*transaction{}, live: map[int64]*transaction{},
		pending: map[cursorKey]int{}, decisions: map[int64]*decision{},
	}
}

// enter must come before any work on transactions, and leave after it, unless it fails.
func (c *Coordinator) enter() error {
	c.mu.Lock()
	err := c.refusal
	if err == nil {
		c.running.Add(1)
	}
	c.mu.Unlock()
	if err == nil && !c.isRecovered.Load() {
		c.start()
	}
	return err
}

func (c *Coordinator) leave() { c.running.Done() }

// later runs f after a delay, unless the coordinator has stopped by then.
func (c *Coordinator) later(delay time.Duration, f func()) clock.Timer {
	return c.clock.AfterFunc(delay, func() {
		if c.enter() == nil {
			defer c.leave()
			f()
		}
	})
}

// wholeLogKey is in the stash while the log has all that the coordinator has done.
var wholeLogKey = handover.Key{Kind: handover.WholeLog}

// RaiseVersion durably gives the directory datadir.VersionUntidy, until a clean Close.
func (c *Coordinator) RaiseVersion() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.raiseVersion()
}

func (c *Coordinator) raiseVersion() error {
	if c.isInUse {
		return nil
	}
	err := c.log.setVersion(datadir.VersionUntidy)
	c.isInUse = err == nil
	return err
}

// prepareLog makes the log fit to take an entry. The caller holds mu.
func (c *Coordinator) prepareLog() error {
	if err := c.raiseVersion(); err != nil {
		return err
	}
	if c.log.file == nil || c.log.isBroken.Load() {
		return c.rewriteLog()
	}
	return nil
}

// rewriteLog writes the log anew from memory. The caller holds mu.
func (c *Coordinator) rewriteLog() error {
	if err := c.log.rewrite(c.entries()); err != nil {
		return err
	}
	c.stash.Apply(handover.Put(wholeLogKey, true))
	return nil
}

// logNewWork adds an entry that begins something. On a full disk it is refused, so that what has begun can end.
// The caller holds mu.
func (c *Coordinator) logNewWork(e entry) error {
	if err := c.log.reserve.Require(); err != nil {
		return err
	}
	if err := c.prepareLog(); err != nil {
		return err
	}
	if err := c.log.keepRoom(); err != nil {
		return err
	}
	err := c.log.append(e)
	if c.log.isBroken.Load() {
		c.noteLogIsBehind()
	}
	return err
}

// logOrCatchUp adds an entry for a change that is made in memory whether or not that succeeds. The caller holds mu.
func (c *Coordinator) logOrCatchUp(e entry) {
	if c.prepareLog() != nil || c.log.append(e) != nil {
		c.noteLogIsBehind()
	}
}

// noteLogIsBehind has the log rewritten before its next use, and keeps a later process from going on with what it says is open.
func (c *Coordinator) noteLogIsBehind() {
	c.log.isBroken.Store(true)
	c.stash.Apply(handover.Delete(wholeLogKey))
}

// syncLog puts the coordinator's state on the disk. The caller does not hold mu.
func (c *Coordinator) syncLog() error {
	if c.log.sync() == nil {
		return nil
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.log.isBroken.Load() { // Another caller has rewritten it meanwhile.
		return nil
	}
	c.noteLogIsBehind()
	return c.prepareLog()
}

// tidyIfDue keeps the log bounded.
func (c *Coordinator) tidyIfDue() {
	c.mu.Lock()
	isDue := c.log.isDueForRewrite()
	c.mu.Unlock()
	if !isDue || !c.tidying.TryLock() {
		return
	}
	defer c.tidying.Unlock()
	if err := c.tidy(); err != nil {
		c.report("", fmt.Errorf("the log of transactions could not be shortened: %w", err))
	}
}

// tidy syncs the markers of finished commits, and rewrites the log without those commits and without expired
// names. The caller holds tidying.
func (c *Coordinator) tidy() error {
	finished := c.finishedDecisions()
	unsynced := map[string]bool{}
	for _, d := range finished {
		for name := range d.Firsts {
			unsynced[name] = true
		}
	}
	for _, name := range slices.Sorted(maps.Keys(unsynced)) {
		p := c.store.Partition(name)
		unsynced[name] = p != nil && (!c.hasRecovered(name) || p.Sync() != nil)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, d := range finished {
		maps.DeleteFunc(d.Firsts, func(name string, _ int64) bool { return !unsynced[name] })
		if len(d.Firsts) == 0 && len(d.Cursors) == 0 {
			delete(c.decisions, d.Serial)
		}
	}
	c.forgetHolders(c.clock.Now().Add(-NameLifetime))
	if err := c.rewriteLog(); err != nil {
		c.log.rewrittenSize = c.log.end // The next attempt waits until the log has grown as much again.
		return err
	}
	return nil
}

// finishedDecisions returns the decisions that no transaction of this process is working on.
func (c *Coordinator) finishedDecisions() (finished []*decision) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, d := range c.decisions {
		if t := c.live[d.Producer.ID]; t == nil || t.decision != d {
			finished = append(finished, d)
		}
	}
	return finished
}

// ForgetPartition must be called before a partition is made. It drops what is left of a removed one with the
// same name, which recovery would otherwise take for the new one's.
func (c *Coordinator) ForgetPartition(name string) error {
	c.tidying.Lock()
	defer c.tidying.Unlock()
	c.mu.Lock()
	defer c.mu.Unlock()
	wasNamed := false
	for _, d := range c.decisions {
		before := len(d.Firsts) + len(d.Cursors)
		delete(d.Firsts, name)
		d.dropCursorsIn([]string{name})
		wasNamed = wasNamed || len(d.Firsts)+len(d.Cursors) < before
	}
	for _, t := range c.live {
		c.countPending(t, -1)
		wasNamed = t.forget(name) || wasNamed
		c.countPending(t, +1)
	}
	if wasNamed {
		c.noteLogIsBehind()
	}
	if !c.log.isBroken.Load() {
		return nil
	}
	return c.prepareLog()
}

// Stop refuses all further work, and aborts the open transactions. So a stopped store has none, and shows all its
// records to whoever reads it next. The store must then close its partitions, and call Close.
func (c *Coordinator) Stop() {
	if c.enter() != nil {
		return
	}
	c.mu.Lock()
	c.refusal = partition.ErrClosed
	c.mu.Unlock()
	c.leave()
	c.running.Wait()
	for _, t := range c.liveInOrder() {
		if !c.abort(t, errors.New("topicfs is stopping")) {
			_ = c.finish(t) // If this fails too, the next mount finishes it.
		}
	}
	c.recoverAll()
}

// Close closes the log. If every transaction has ended, it also gives the directory its plain format version
// back. isStoreTidy says that the partitions are synced, and that nothing else needs the higher version.
func (c *Coordinator) Close(isStoreTidy bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	defer c.log.closeFile()
	for _, t := range c.live {
		t.stopTimer()
	}
	if !c.isInUse || !isStoreTidy || len(c.live) > 0 || !c.isRecovered.Load() {
		return
	}
	clear(c.decisions)
	if c.rewriteLog() == nil {
		_ = c.log.setVersion(datadir.Version) // The higher version is always safe.
	}
}

func (c *Coordinator) liveInOrder() []*transaction {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.SortedFunc(maps.Values(c.live), func(a, b *transaction) int { return cmp.Compare(a.name, b.name) })
}

func (c *Coordinator) newProducer() record.Producer {
	return record.Producer{ID: record.NewTransactionalID()}
}
