package crash

import (
	"slices"
	"strings"

	"topicfs/engine"
	"topicfs/internal/data/datadir"
	"topicfs/internal/data/record"
)

const (
	sibling = "events/1"
	// table is a compacted partition of another topic.
	table = "table/0"
)

// withSibling adds events/1 to a setup, with a batch for each string of keys.
func withSibling(setup func(*world), batches ...string) func(*world) {
	return func(w *world) {
		setup(w)
		w.createPartition(sibling)
		for _, keys := range batches {
			w.write(sibling, keys)
		}
	}
}

// pad gives events/0 more records than a key index keeps in memory, so that its next use writes a run.
func (w *world) pad() {
	const count = 8200
	w.writeRecords(events, slices.Repeat([]record.Record{{Key: []byte(padding), Value: []byte{}}}, count))
}

// readKeys checks the keys of events now, which brings its indexes up to date.
func (w *world) readKeys() {
	w.withTopic("events", func(t *engine.Topic) error {
		c, err := w.contentsOf(t)
		if err != nil {
			return err
		}
		return w.checkKeys(c)
	})
}

// requireFile keeps a scenario from passing without the file of events/0 that it is about.
func (w *world) requireFile(part string) {
	if w.failing {
		return
	}
	found := false
	w.eachFile(events, "", func(path string, data []byte) { found = found || strings.Contains(path, part) && len(data) > 0 })
	if !found {
		w.breaks("no file has %q in its name", part)
	}
}

var (
	smallDateBlocks = config{"segment.bytes": "100000", "index.interval.bytes": "10"}
	oneSegment      = config{"segment.bytes": "1000000", "index.interval.bytes": "4096"}
	sizedByBudget   = config{"segment.bytes": "", "index.interval.bytes": "100000"}
)

// overwrittenOutOfOrder has records for deletion and compaction to take from under open files.
var overwrittenOutOfOrder = withSibling(filled(compacted, "a@90 b@70", "|", "c@80 -a@40", "|", "b@50 d@75", "|"), "c@60 e@45")

// cleanUnderOpenFiles opens them twice, since only the first change after an open shows whether it was announced.
func cleanUnderOpenFiles(w *world) {
	w.openWithStash()
	w.withOpenFiles(func() {
		w.writeAll("d", "|")
		w.clean(events, 0)
		w.deleteBefore(events, 3)
	})
	w.withOpenFiles(func() { w.deleteBefore(events, 7) })
}

// topicScenarios are about what reads or writes more than one partition's plain records.
var topicScenarios = []scenario{
	{name: "dates out of order", readsTopics: true, setup: withSibling(filled(smallDateBlocks, "a@50", "b@40", "c@70"), "a@45 c@20", "b@60"), run: func(w *world) {
		w.open()
		w.requireFile(datadir.DatesSuffix)
		w.writeAll("d@10 e@55", "a@30")
		w.wait()
		w.writeAll("f@90", "-b@35", "|", "g@80", "h@85")
		w.write(sibling, "g@15")
		w.wait()
	}},
	{name: "conditional append", readsTopics: true, setup: filled(nil, "a"), run: func(w *world) {
		w.open()
		w.writeAtEnd("b c")
		w.sync(events)
		w.write(events, "d")
		w.writeAtEnd("e f g h i j")
		w.sync(events)
	}},
	{name: "idempotent producer", readsTopics: true, setup: func(w *world) {
		filled(nil, "a")(w)
		w.produce("b@0")
	}, run: func(w *world) {
		w.open()
		w.produce("c@0 d@0")
		w.wait()
		w.produce("e@0 f@0")
		w.roll(events)
		w.produce("g@0")
		w.sync(events)
	}},
	{name: "a consumer of unsynced records", setup: filled(nil, "a"), run: func(w *world) {
		w.serve()
		w.writeAll("c", "|", "d")
		w.consume()
		w.wait()
		w.write(events, "e")
		w.consume()
		w.close()
	}},
	{name: "a consumer after a clean stop", setup: func(w *world) {
		filled(nil, "a")(w)
		w.close()
		w.serve()
	}, run: func(w *world) {
		w.serve()
		w.write(events, "b")
		w.consume()
		w.write(events, "c")
	}},
	{name: "a consumer through a kill", setup: filled(nil, "a"), crash: func(w *world) *world {
		w.serve()
		w.writeAll("b", "c")
		w.consume()
		return w.killed(0)
	}, run: func(w *world) {
		w.serve()
		w.consume()
		w.write(events, "d")
		w.consume()
		w.wait()
	}},
	{name: "key index runs", thinning: 7, readsTopics: true, setup: func(w *world) {
		filled(oneSegment, "a b c")(w)
		w.pad()
		w.readKeys()
	}, run: func(w *world) {
		w.open()
		w.writeAll("-a b d")
		w.pad()
		w.readKeys()
		w.requireFile(datadir.KeysPrefix)
	}},
	// A run that outlived its records would fit the log again, once that had grown to the same end.
	{name: "key index after a power cut", thinning: 7, readsTopics: true, setup: filled(oneSegment, "a"), crash: func(w *world) *world {
		w.open()
		w.pad()
		w.writeAll("b c")
		w.readKeys()
		return w.cut(w.random.Uint64(), 0.97)
	}, run: func(w *world) {
		w.open()
		w.log(events).unchecked = true
		w.writeAll("d e")
		w.pad()
		w.readKeys()
	}},
	{name: "a tombstone that hides a sibling's value", readsTopics: true, setup: func(w *world) {
		withSibling(filled(compacted, "-d@10 b@10", "|", "c@10 -b@10", "|"), "d@20")(w)
		w.clean(events, 0)
		w.deletedKey = "d"
	}, run: func(w *world) {
		w.open()
		w.wait()
		w.clean(events, 0)
	}},
	{name: "cuts under a budget", thinning: 4, readsTopics: true, setup: func(w *world) {
		filled(sizedByBudget)(w)
		for range 6 {
			w.writeLarge(events, "a b c d")
			w.roll(events)
		}
	}, run: func(w *world) {
		w.openWithBudget(16)
		w.writeLarge(events, "e f g h")
		w.writeLarge(events, "a b i j")
		w.noteCuts()
	}},
	{name: "compaction under a budget", thinning: 2, setup: func(w *world) {
		filled(sizedByBudget)(w)
		w.writeLarge(events, "a b")
		w.createTopic("table")
		w.configure("table", config{"cleanup.policy": "compact"})
		w.createPartition(table)
		w.writeLarge(table, strings.Repeat("a b ", 10))
	}, run: func(w *world) {
		w.openWithBudget(0)
		// The write is so large that it waits for the compaction, which keeps the steps in one order.
		w.compactingForRoom(table, func() { w.writeRecords(events, w.newRecords("i", 24*largeValueSize)) })
	}},
	{name: "first mount of a snapshot", setup: filled(nil, "a", "|", "b"), crash: (*world).restoredAMonthLater, run: func(w *world) {
		w.mountSnapshot()
		w.wait()
	}},
	{name: "packing under open files", thinning: 2, readsTopics: true, setup: logged, run: packUnderOpenFiles},
	{name: "restoring open files in a packing", thinning: 2, setup: logged, crash: func(w *world) *world {
		return w.killedOnceThere(".log.swap", func() { packUnderOpenFiles(w) })
	}, run: (*world).restoreFiles},
	{name: "packing of unsynced records", setup: filled(oneSegment, "a"), run: func(w *world) {
		w.open()
		w.logShort("b c d e f g")
		w.pack(0)
		w.logShort("h")
		w.wait()
	}},
	{name: "cleaning under open files", thinning: 2, setup: overwrittenOutOfOrder, run: cleanUnderOpenFiles},
	{name: "restoring open files", thinning: 2, setup: overwrittenOutOfOrder, crash: func(w *world) *world {
		return w.killedOnceThere(".log.swap", func() { cleanUnderOpenFiles(w) })
	}, run: (*world).restoreFiles},
}
