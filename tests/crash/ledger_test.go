package crash

import (
	"maps"
	"slices"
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
}

// log is a partition's part of the ledger.
type log struct {
	entries []entry // by offset
	// The end may not lie below synced, nor below appended unless power was lost.
	appended, synced int64
	// The start lies between these.
	deleted, deleting int64
	compacting        bool
	// unchecked means that nobody has looked at it since a crash.
	unchecked bool
}

type entry struct {
	key, value string // no value makes a tombstone
	gone       bool   // it may not be shown
}

func newLedger() *ledger {
	return &ledger{facts: map[string][]string{defaultsFact: {week}}, logs: map[string]*log{}}
}

func (l *ledger) clone() *ledger {
	c := *l
	c.facts, c.logs = maps.Clone(l.facts), map[string]*log{}
	for name, log := range l.logs {
		c.logs[name] = new(*log)
		c.logs[name].entries = slices.Clone(log.entries)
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
		l.logs[name] = &log{}
	}
	return l.logs[name]
}

// forgetUnsynced allows for the loss of all that was not synced.
func (l *ledger) forgetUnsynced() {
	for _, log := range l.logs {
		log.appended = log.synced
	}
}
