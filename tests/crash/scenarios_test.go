package crash

import (
	"context"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"topicfs/engine/partition"
	"topicfs/internal/data/datadir"
	"topicfs/internal/sys/vfs"
	"topicfs/internal/sys/vfs/crashfs"
)

// scenario is a story that is crashed, or failed, at each step. A new kind of
// durable thing needs an action in world, a fact in observe, and a line here.
type scenario struct {
	name string
	// setup runs undisturbed. Afterwards the store is closed and all is on the disk.
	setup func(*world)
	// crash, if set, leads from there to the world in which run starts.
	crash func(*world) *world
	run   func(*world)
	// readsTopics has the quick form check every way of reading a topic, as the long form always does.
	readsTopics bool
	// thinning has the quick form try only one in so many of its usual crashes and faults.
	thinning int
}

const events = "events/0"

// filled sets up events/0, whose segments hold about four records, with a
// batch for each string of keys. "|" rolls.
func filled(settings config, batches ...string) func(*world) {
	return func(w *world) {
		w.open()
		w.createTopic("events")
		w.configure("events", config{"segment.bytes": "1500", "index.interval.bytes": "100"})
		w.configure("events", settings)
		w.createPartition(events)
		w.writeAll(batches...)
	}
}

func (w *world) writeAll(batches ...string) {
	for _, keys := range batches {
		if keys == "|" {
			w.roll(events)
		} else {
			w.write(events, keys)
		}
	}
}

var compacted = config{"cleanup.policy": "compact", "delete.retention.ms": "1000", "segment.bytes": "4000"}

// tornBy appends without syncing, and loses power.
func tornBy(batches ...string) func(*world) *world {
	return func(w *world) *world {
		w.open()
		w.writeAll(batches...)
		return w.cut(w.random.Uint64(), 0.7)
	}
}

// killedDeleting dies when the new start is written, but not synced.
func killedDeleting(offset int64) func(*world) *world {
	return func(w *world) *world {
		return w.killedBefore("sync "+partitionDir(events)+"/topicfs.state", func() { w.open(); w.deleteBefore(events, offset) })
	}
}

// killedSettingAside loses the end of the first segment but not the second, and then dies in the recovery.
func killedSettingAside(w *world) *world {
	first := partitionDir(events) + "/00000000000000000000.log"
	synced, err := vfs.ReadFile(w.disk, first)
	w.ok(err)
	w.open()
	w.writeAll("b", "|", "c")
	w.ok(vfs.WriteFile(w.disk, first, synced))
	torn := w.cut(w.random.Uint64(), 1)
	return torn.killedBefore("syncdir "+partitionDir(events), torn.open)
}

// uncommittedSwap leaves the files of a broker that died among its renames.
func uncommittedSwap(w *world) {
	filled(nil, "a", "|", "b", "|")(w)
	for _, name := range []string{"/00000000000000000000.log.cleaned", "/00000000000000000001.log.swap"} {
		w.ok(vfs.WriteFile(w.disk, partitionDir(events)+name, nil))
	}
}

func createStore(w *world) {
	w.openWith(config{"segment.ms": "1000000"})
	w.createTopic("events")
	w.createPartition(events)
	w.write(events, "a")
	w.sync(events)
}

var scenarios = slices.Concat(storeScenarios, topicScenarios, transactionScenarios)

var storeScenarios = []scenario{
	{name: "store creation", run: createStore},
	{name: "store creation after a kill", crash: func(w *world) *world {
		w.ok(w.disk.Mkdir(filepath.Dir(dataDir)))
		return w
	}, run: createStore},
	{name: "append", setup: filled(config{"segment.bytes": "100000"}, "a"), run: func(w *world) {
		w.open()
		w.writeAll("a b c", "d")
		w.sync(events)
		w.writeAll("e", "f g")
		w.wait()
		w.write(events, "h")
		w.close()
	}},
	{name: "synchronous append", setup: filled(config{"flush.messages": "1"}, "a b"), run: func(w *world) {
		w.open()
		w.writeAll("c", "d e f")
	}},
	{name: "roll and checkpoint", setup: filled(nil, "a"), run: func(w *world) {
		w.open()
		w.writeAll("b", "|", "c d e f g h i")
		w.sync(events)
		w.writeAll("j", "|")
		w.wait()
	}},
	{name: "delete-before", setup: filled(nil, "a", "|", "b", "|", "c", "|", "d", "e"), run: func(w *world) {
		w.open()
		w.write(events, "f")
		w.deleteBefore(events, 4)
		w.write(events, "g")
		w.deleteBefore(events, 7)
	}},
	{name: "a copy that frees deleted records", setup: filled(config{"segment.bytes": "100000"}, "a", "b c", "d"), run: func(w *world) {
		w.open()
		w.write(events, "e")
		w.deleteBefore(events, 2)
		w.with(events, func(p *partition.Partition, _ *log) error { return p.TrimTo(context.Background(), 1<<20) })
		w.write(events, "f")
		w.wait()
	}},
	{name: "retention under a reader", setup: filled(config{"retention.ms": "1000"}, "a", "|", "b", "|"), run: func(w *world) {
		w.open()
		w.wait()
		w.write(events, "c")
		w.holding(events, func() { w.clean(events, 2) })
	}},
	{name: "compaction", setup: filled(compacted, "a b", "|", "c -a", "|", "b d", "|"), run: func(w *world) {
		w.open()
		w.writeAll("d", "|", "c")
		w.clean(events, 0)
		w.wait()
	}},
	{name: "tombstones expire under a reader", setup: func(w *world) {
		filled(compacted, "a b", "|", "-a c", "|")(w)
		w.clean(events, 0)
		w.writeAll("b", "|")
	}, run: func(w *world) {
		w.open()
		w.wait()
		w.holding(events, func() { w.clean(events, 0) })
	}},
	{name: "config", setup: filled(nil, "a"), run: func(w *world) {
		w.openWith(config{"segment.ms": "2000000"})
		w.configure("events", config{"retention.ms": "5000000"})
		w.configure("events", config{"retention.ms": "6000000"})
	}},
	{name: "removal", setup: filled(nil, "a", "b"), run: func(w *world) {
		w.open()
		w.deleteBefore(events, 2)
		w.removePartition(events)
		w.removeTopic("events")
	}},
	{name: "removal and creation", setup: func(w *world) {
		filled(nil, "a")(w)
		w.deleteBefore(events, 1)
	}, run: func(w *world) {
		w.open()
		w.removePartition(events)
		w.createPartition(events)
		w.createPartition("events/1")
		w.removePartition("events/1")
	}},
	{name: "cursors", setup: filled(nil, "a"), run: func(w *world) {
		w.open()
		w.writeAll("b", "c")
		w.setCursor("one", 3)
		w.writeAll("|", "d")
		w.setCursor("two", 4)
		w.setCursor("one", noCursor)
	}},
	{name: "recovery of a cursor", setup: filled(nil, "a"), crash: func(w *world) *world {
		return w.killedOnceThere(".cursors", func() { w.open(); w.setCursor("one", 1) })
	}, run: (*world).recover},
	{name: "replica with gaps and transactions", readsTopics: true, setup: filled(nil, "a"), run: func(w *world) {
		w.open()
		w.replicate(source{1: plain, 4: plain, 5: transactional})
		w.sync(events)
		w.replicate(source{4: plain, 5: transactional, 6: plain, 8: commit, 9: transactional, 12: abort, 13: plain})
		w.wait()
	}},
	{name: "replica with a jump", setup: filled(nil, "a"), run: func(w *world) {
		w.open()
		w.replicate(source{1: plain, 1 << 32: plain, 1<<32 + 2: plain})
		w.sync(events)
	}},
	{name: "replica starts anew", setup: filled(nil, "a", "b"), run: func(w *world) {
		w.open()
		w.startAt(1)
		w.replicate(source{2: transactional})
		w.startAt(100)
		w.replicate(source{100: plain})
	}},
	{name: "access and origin", setup: func(w *world) { w.replica = true; filled(nil, "a")(w) }, run: func(w *world) {
		w.open()
		w.chmod("", 0o750)
		w.chmod("events", 0o700)
		w.setOrigins("cluster")
	}},
	{name: "owners in a large topic file", setup: func(w *world) {
		filled(nil, "a")(w)
		w.ok(w.store.SetAccess("events/"+strings.Repeat("x", 9000), datadir.Access{Mode: new(uint32(0o600))}))
	}, run: func(w *world) {
		w.open()
		w.chmod("events", 0o750)
		w.chmod(events+"/log", 0o640)
		w.chmod("events", 0o700)
		w.chmod(events+"/log", 0o600)
		w.close()
	}},
	{name: "drop and creation", setup: func(w *world) {
		filled(nil, "a", "|", "b")(w)
		w.setCursor("one", 2)
		w.chmod(events+"/log", 0o666)
	}, run: func(w *world) {
		w.open()
		w.dropPartition(events)
		w.createPartition(events)
	}},
	{name: "snapshot", setup: func(w *world) {
		filled(nil, "a", "b", "|")(w)
		w.deleteBefore(events, 1)
		w.setCursor("one", 2)
		w.chmod("events", 0o700)
	}, run: func(w *world) {
		w.open()
		w.write(events, "c")
		w.snapshot()
	}},
	{name: "repair", setup: func(w *world) {
		filled(nil, "a", "b", "c", "|", "d")(w)
		w.close()
		w.garble(events, 1)
	}, run: (*world).repair},
	{name: "recovery of a torn tail", setup: filled(config{"segment.bytes": "100000"}, "a"),
		crash: tornBy("b", "c", "d", "e", "f", "g", "h", "i"), run: func(w *world) {
			w.recover()
			w.writeAll("j", "k")
			w.sync(events)
		}},
	{name: "recovery of torn segments", setup: filled(nil, "a"),
		crash: tornBy("b", "c", "|", "d", "|", "e", "|", "f"), run: func(w *world) {
			w.recover()
			w.writeAll("g", "|", "h")
			w.sync(events)
		}},
	{name: "torn segments set aside twice", setup: filled(nil, "a"), crash: killedSettingAside, run: func(w *world) {
		w.open()
		w.log(events).unchecked = true
		w.write(events, "d") // the segment that was set aside would follow it
		w.sync(events)
	}},
	{name: "recovery of a swap", setup: filled(compacted, "a b", "|", "c -a", "|", "b", "|"),
		crash: func(w *world) *world {
			return w.killedOnceThere(".log.swap", func() { w.open(); w.clean(events, 0) })
		}, run: (*world).recover},
	{name: "recovery of a broker's uncommitted swap", setup: uncommittedSwap, run: (*world).recover},
	{name: "broker's swap removed twice", setup: uncommittedSwap, crash: func(w *world) *world {
		return w.killedBefore("syncdir "+partitionDir(events), w.open)
	}, run: (*world).recover},
	{name: "recovery of a new partition", setup: func(w *world) { w.open(); w.createTopic("events") },
		crash: func(w *world) *world {
			return w.killedOnceThere(".state", func() { w.open(); w.createPartition(events) })
		}, run: func(w *world) { w.recover(); w.carryOn() }},
	{name: "recovery of a deletion", setup: filled(nil, "a", "|", "b", "|", "c", "|", "d"),
		crash: killedDeleting(3), run: (*world).recover},
	{name: "deletion repeated", setup: filled(nil, "a", "b"), crash: killedDeleting(1), run: func(w *world) {
		w.recover()
		w.deleteBefore(events, 1)
	}},
	{name: "roll after a short write", setup: filled(nil, "a"), crash: func(w *world) *world {
		w.open()
		w.write(events, "b")
		w.sync(events)
		w.failOnce(crashfs.Write, syscall.ENOSPC, func() { w.write(events, "c") })
		return w.killed(w.random.Uint64())
	}, run: func(w *world) {
		w.recover()
		w.writeAll("|", "d")
		w.sync(events)
	}},
}
