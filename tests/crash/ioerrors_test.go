package crash

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"topicfs/engine/partition"
	"topicfs/internal/data/datadir"
	"topicfs/internal/sys/vfs/crashfs"
)

// bystander is a partition whose files never fail.
const bystander = "other/0"

func addBystander(w *world) {
	if w.store == nil {
		w.open()
	}
	w.createTopic("other")
	w.createPartition(bystander)
	w.write(bystander, "a")
}

// fault fails the n-th call and, if it is for good, all later ones of its kind.
type fault struct {
	n       int
	errno   syscall.Errno
	forGood bool

	mu    sync.Mutex
	calls []crashfs.Call
	first crashfs.Call
	// A log's sync has failed: at all, and that of events/0 in a store that had finished opening.
	syncFailed, inUse bool
	world             *world
}

func needsRoom(op crashfs.Op) bool {
	return slices.Contains([]crashfs.Op{crashfs.Create, crashfs.Write, crashfs.Mkdir, crashfs.Sync}, op)
}

func (f *fault) before(call crashfs.Call) error {
	if strings.HasPrefix(call.Path, partitionDir(bystander)) {
		return nil
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.calls = append(f.calls, call); len(f.calls) == f.n {
		f.first = call
	} else if !f.forGood || f.first.Op == "" || !f.spreadsTo(call.Op) {
		return nil
	}
	if call.Op == crashfs.Sync && strings.HasPrefix(call.Path, dataDir) && strings.HasSuffix(call.Path, ".log") {
		isOfEvents := strings.HasPrefix(call.Path, partitionDir(events))
		f.syncFailed, f.inUse = true, f.inUse || isOfEvents && f.world.store != nil && f.world.logs[events] != nil && len(f.calls) == f.n
	}
	return f.errno
}

func (f *fault) spreadsTo(op crashfs.Op) bool {
	if f.errno == syscall.ENOSPC {
		return needsRoom(op)
	}
	return op == f.first.Op || op.Changes() && f.first.Op.Changes()
}

// failOnce fails the first such call that do makes, as do must notice.
func (w *world) failOnce(op crashfs.Op, errno syscall.Errno, do func()) {
	w.disk.Before = func(call crashfs.Call) error {
		if call.Op != op {
			return nil
		}
		w.disk.Before = nil
		return errno
	}
	if do(); len(w.errs) != 1 || !errors.Is(w.errs[0], errno) {
		w.breaks("a %s that fails with %q gives %q", op, errno, w.errs)
	}
	w.errs = nil
}

// failEverywhere runs the scenario once for each call and each way to fail it.
func failEverywhere(sc scenario, seed uint64, tries func(int, crashfs.Call) bool) (runs int, err error) {
	start, err := sc.start(seed, addBystander)
	if err != nil {
		return 0, err
	}
	dry, w := &fault{}, start.killed(seed)
	w.disk.Before, w.failing = dry.before, true
	sc.run(w)
	for i, call := range dry.calls {
		faults := []*fault{{errno: syscall.EIO}, {errno: syscall.EIO, forGood: true}}
		if needsRoom(call.Op) {
			faults = append(faults, &fault{errno: syscall.ENOSPC}, &fault{errno: syscall.ENOSPC, forGood: true})
		}
		for way, f := range faults {
			if !tries(i+way, call) {
				continue
			}
			f.n, runs = i+1, runs+1
			if err := start.killed(seed).endures(sc, f); err != nil {
				return runs, fmt.Errorf("call %d, %s %s, fails with %q (for good: %t): %w", f.n, call.Op, call.Path, f.errno, f.forGood, err)
			}
		}
	}
	return runs, nil
}

func (w *world) endures(sc scenario, f *fault) error {
	w.disk.Before, w.failing, f.world = f.before, true, w
	sc.run(w)
	if f.first.Op == "" {
		return errors.New("the call was never made")
	}
	w.errs = nil
	if w.store != nil {
		w.checkDuring(f)
	}
	if err := w.verdict(); err != nil {
		return fmt.Errorf("while it fails: %w", err)
	}

	// The disk is well again, but a sync that succeeds now must not cover for one that failed.
	w.disk.Before = nil
	if w.store != nil {
		for _, name := range w.partitions() {
			w.checkAfter(name, f)
		}
	}
	if f.syncFailed {
		w.forgetUnsynced()
	}
	cut := w.cut(w.random.Uint64(), 0.3)
	w.close()
	if n := w.disk.Handles(); n != 0 {
		w.breaks("%d files, mappings or locks stay open", n)
	}
	if err := errors.Join(w.broken...); err != nil {
		return err
	}
	if cut.recover(); cut.verdict() != nil {
		return fmt.Errorf("after a power cut: %w", cut.verdict())
	}
	if err := w.killed(w.random.Uint64()).survives(); err != nil {
		return fmt.Errorf("after another mount: %w", err)
	}
	return nil
}

// checkDuring requires that reads and the bystander go on while writes fail.
func (w *world) checkDuring(f *fault) {
	if f.forGood && !f.first.Op.Changes() {
		return
	}
	for _, name := range w.partitions() {
		if f.forGood && w.log(name).unchecked && name != bystander {
			continue // its recovery has to write
		}
		w.with(name, func(p *partition.Partition, log *log) error {
			if f.syncFailed {
				log.appended = log.synced
			}
			_, err := w.checkLog(name, p, log)
			return err
		})
	}
	if isFull := f.forGood && f.errno == syscall.ENOSPC; w.logs[bystander] != nil && !isFull {
		w.write(bystander, "b")
		w.sync(bystander)
	}
}

// checkAfter requires that the partition takes writes again or says why not, and
// that it takes none if a sync of its records has failed.
func (w *world) checkAfter(name string, f *fault) {
	w.with(name, func(p *partition.Partition, _ *log) error {
		w.errs = nil
		w.write(name, "y")
		w.sync(name)
		why := failure(p)
		if why == nil && f.inUse && name == events {
			w.breaks("%s takes writes, though a sync of its log has failed", name)
		} else if why == nil && len(w.errs) > 0 {
			w.breaks("%s takes no writes, and does not say why: %w", name, errors.Join(w.errs...))
		} else if why != nil && (len(w.errs) != 2 || !errors.Is(why, f.errno)) {
			w.breaks("%s has failed with %q, but a write and a sync give %q", name, why, w.errs)
		}
		return nil
	})
}

func TestErrorAtEveryCall(t *testing.T) {
	eachSeed(t, func(sc scenario, seed uint64) (int, error) {
		return failEverywhere(sc, seed, func(i int, _ crashfs.Call) bool { return sc.samples(i, 17, 47) })
	})
}

// These calls are too delicate to leave to the quick form's sample.
func TestErrorAtChosenCalls(t *testing.T) {
	for _, c := range []struct {
		scenario string
		op       crashfs.Op
		suffix   string
	}{
		{"replica with a jump", crashfs.Write, ".state"},
		{"replica starts anew", crashfs.Write, ".state"},
		{"recovery of a cursor", crashfs.SyncDir, "events-0"},
		{"drop and creation", crashfs.Remove, "removed-delete"},
		{"config", crashfs.Read, "events.topic"},
		{"synchronous append", crashfs.Sync, ".log"},
		{"roll and checkpoint", crashfs.Sync, ".index"},
		{"restoring open files", crashfs.Rename, datadir.GapsSuffix},
		{"key index runs", crashfs.Create, datadir.KeysPrefix + "tmp"},
		{"recovery of a broker's uncommitted swap", crashfs.Remove, ".swap"},
		{"tombstones expire under a reader", crashfs.SyncDir, "events-0"},
	} {
		t.Run(c.scenario, func(t *testing.T) {
			t.Parallel()
			runs, err := failEverywhere(named(c.scenario), *firstSeed, func(_ int, call crashfs.Call) bool {
				return call.Op == c.op && strings.HasSuffix(call.Path, c.suffix)
			})
			if err != nil || runs == 0 {
				t.Fatalf("after %d runs: %v", runs, err)
			}
		})
	}
}

// A summary that came back from before a rebuild would vouch for other indexes.
func TestPowerCutAfterARebuild(t *testing.T) {
	for seed := range uint64(60) {
		runs, err := failEverywhere(named("synchronous append"), seed, func(_ int, call crashfs.Call) bool {
			return call.Op == crashfs.Map && strings.HasSuffix(call.Path, ".timeindex")
		})
		if err != nil || runs == 0 {
			t.Fatalf("seed %d, after %d runs: %v", seed, runs, err)
		}
	}
}
