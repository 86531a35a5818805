package crash

import (
	"maps"
	"slices"

	"topicfs/engine/segment"
	"topicfs/internal/data/record"
	"topicfs/internal/kafka/wiretest"
)

// ledger is what the store has been asked and what it has acknowledged, and so
// what it may hold after a crash.
type ledger struct {
	// facts has the values that each named thing may have: the last one that was
	// acknowledged, and all tried since. The empty value means that it is absent.
	facts map[string][]string
	logs  map[string]*log // by "topic/number"
	// garbled is damage that a repair must keep a copy of.
	garbled []byte
	serial  int
	replica bool
	backup  *backup

	// readsTopics has each recovery check merges, time ranges, keys and fetches too.
	readsTopics bool
	// serves means that the store is opened for Kafka's clients, of which consumer is one.
	serves   bool
	consumer consumer
	// deletedKey is a key of the topic events whose tombstone is synced, and must count for good.
	deletedKey string
	maxBytes   int64
	restored   restoration
	// files is what users have open. Those outlive a kill, but not a power cut.
	files []openFile
	// deals has the transactions, and plainPay the synced records beside them. Neither slice is ever changed.
	deals    []deal
	plainPay []string
}

// log is a partition's part of the ledger.
type log struct {
	entries map[int64]entry // by offset
	tried   int64           // the end may not lie above it
	// restart is an offset past the end that the start was to move to. Both move, or neither.
	restart int64
	// cursors has the offsets that each cursor may have.
	cursors map[string][]int64
	// The end may not lie below synced, nor below appended unless power was lost.
	appended, synced int64
	// The start lies between these.
	deleted, deleting int64
	compacting        bool
	// packed has the segment that was packed last, if any.
	packed []segment.ID
	// unchecked means that nobody has looked at it since a crash.
	unchecked bool
	// conditional is the last conditional append that was tried.
	conditional conditionalAppend
	// produced has an idempotent producer's batches, each of which it may send again.
	produced []wiretest.Batch
}

type entry struct {
	key, value string // no value makes a tombstone
	date       int64  // or 0 if the store chose it
	gone       bool   // it may not be shown
	kind       kind
}

func entryOf(r record.Record) entry {
	return entry{key: string(r.Key), value: string(r.Value), date: r.Timestamp}
}

func newLedger() *ledger {
	return &ledger{facts: map[string][]string{defaultsFact: {week}}, logs: map[string]*log{}}
}

func (l *ledger) clone() *ledger {
	c := *l
	c.facts, c.logs = maps.Clone(l.facts), map[string]*log{}
	for name, log := range l.logs {
		c.logs[name] = new(*log)
		c.logs[name].entries = maps.Clone(log.entries)
		c.logs[name].cursors = maps.Clone(log.cursors)
	}
	return &c
}

func (l *ledger) allowed(fact string) []string {
	if values, ok := l.facts[fact]; ok {
		return values
	}
	return []string{""}
}

// change allows the new value from now on, and no other once do has succeeded.
func (l *ledger) change(fact, value string, do func() error) error {
	l.facts[fact] = append(slices.Clip(l.allowed(fact)), value)
	err := do()
	if err == nil {
		l.facts[fact] = []string{value}
	}
	return err
}

func (l *ledger) log(name string) *log {
	if l.logs[name] == nil {
		l.logs[name] = &log{entries: map[int64]entry{}, cursors: map[string][]int64{}}
	}
	return l.logs[name]
}

// endAt forgets what was tried from end on.
func (l *log) endAt(end int64) {
	maps.DeleteFunc(l.entries, func(offset int64, _ entry) bool { return offset >= end })
	if l.tried = end; l.restart > end {
		l.restart = 0
	}
}

func (l *log) offsets(from, to int64) []int64 {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(l.entries)), func(offset int64) bool { return offset < from || offset >= to })
}

func (l *log) markGone(offset int64) {
	e := l.entries[offset]
	e.gone = true
	l.entries[offset] = e
}

// forgetUnsynced allows for the loss of all that was not synced.
func (l *ledger) forgetUnsynced() {
	for _, log := range l.logs {
		log.appended = log.synced
	}
}
