package engine_test

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"time"

	"topicfs/engine/partition"
	"topicfs/internal/data/record"
)

// This file says what a topic holds and shows, with plain slices. It uses none of the product's logic.

// fate is how a record's transaction has ended. One outside any transaction counts as committed.
type fate int

const (
	committed fate = iota
	undecided
	aborted
)

// entry is a record, and what the model knows of it.
type entry struct {
	record.Record
	fate     fate
	producer int64
	// These two go by the time that has really passed, whatever the wall clock says.
	arrived   time.Duration
	keptSince *time.Duration // when a compaction first kept it
}

func (e entry) isTombstone() bool { return e.Key != nil && e.Value == nil }

func (e entry) String() string {
	return fmt.Sprintf("%d@%d (key %q, date %d, tombstone %t, fate %d)", e.Partition, e.Offset, e.Key, e.Timestamp, e.isTombstone(), e.fate)
}

// modelLog is what a partition should hold.
type modelLog struct {
	partition  *partition.Partition
	topic      string
	number     int
	start, end int64
	entries    []entry // hidden ones too, but no markers
	lastWrite  time.Duration
	producers  map[int64]*producer
}

func (l *modelLog) isHomeOf(e entry) bool { return e.Topic == l.topic && int(e.Partition) == l.number }

// stable returns the offset of the first open transaction, or else the end.
func (l *modelLog) stable() int64 {
	for _, e := range l.entries {
		if e.fate == undecided {
			return e.Offset
		}
	}
	return l.end
}

// isolation says which records a reader is shown.
type isolation bool

const (
	readCommitted   isolation = false
	readUncommitted isolation = true
)

func (l *modelLog) shownEnd(level isolation) int64 {
	if level == readUncommitted {
		return l.end
	}
	return l.stable()
}

func (l *modelLog) shown(level isolation) []entry {
	end := l.shownEnd(level)
	return filter(l.entries, func(e entry) bool {
		return level == readUncommitted || e.fate == committed && e.Offset < end
	})
}

// committed has those after an open transaction too.
func (l *modelLog) committed() []entry {
	return filter(l.entries, func(e entry) bool { return e.fate == committed })
}

func filter(entries []entry, isWanted func(entry) bool) []entry {
	wanted := make([]entry, 0, len(entries))
	for _, e := range entries {
		if isWanted(e) {
			wanted = append(wanted, e)
		}
	}
	return wanted
}

func within(entries []entry, r record.Range) []entry {
	return filter(entries, func(e entry) bool {
		hasOffset := r.From <= e.Offset && e.Offset < r.To
		hasDate := r.Period.Since <= e.Timestamp && e.Timestamp < r.Period.Until
		return hasOffset && hasDate
	})
}

// mergeByDate takes the earliest of the partitions' next records each time, and of several the first.
func mergeByDate(partitions [][]entry) (merged []entry) {
	rest := slices.Clone(partitions)
	for {
		next := -1
		for i, entries := range rest {
			if len(entries) > 0 && (next < 0 || entries[0].Timestamp < rest[next][0].Timestamp) {
				next = i
			}
		}
		if next < 0 {
			return merged
		}
		merged = append(merged, rest[next][0])
		rest[next] = rest[next][1:]
	}
}

func lastOfEachKey(entries []entry) map[string]entry {
	last := map[string]entry{}
	for _, e := range entries {
		if e.Key != nil {
			last[string(e.Key)] = e
		}
	}
	return last
}

// beats reports whether one partition's last record of a key counts rather than another's.
func beats(a, b entry) bool {
	return cmp.Or(cmp.Compare(a.Timestamp, b.Timestamp), cmp.Compare(a.Partition, b.Partition)) > 0
}

// winners returns the record that counts for each key, which may be a tombstone.
func winners(partitions [][]entry) map[string]entry {
	all := map[string]entry{}
	for _, entries := range partitions {
		for key, e := range lastOfEachKey(entries) {
			other, isShared := all[key]
			if !isShared || beats(e, other) {
				all[key] = e
			}
		}
	}
	return all
}

func tableOf(partitions [][]entry) []entry {
	counts := winners(partitions)
	return filter(slices.Concat(partitions...), func(e entry) bool {
		winner := counts[string(e.Key)]
		return e.Key != nil && e.Value != nil && winner.Partition == e.Partition && winner.Offset == e.Offset
	})
}

var lineFormats = []string{"text", "kv", "topic-jsonl", "named-jsonl"}

// render relies on keys and values that need no escaping.
func render(format string, entries []entry) (text []byte) {
	for _, e := range entries {
		switch format {
		case "text":
			text = append(text, e.Value...)
		case "kv":
			text = appendKeyAndValue(text, e.Record)
		case "topic-jsonl":
			text = appendJSON(append(text, '{'), e.Record)
		default:
			text = appendJSON(append(text, `{"topic":"`+e.Topic+`",`...), e.Record)
		}
		text = append(text, '\n')
	}
	return text
}

func appendKeyAndValue(text []byte, r record.Record) []byte {
	text = append(text, r.Key...)
	if r.Value == nil {
		return append(text, "\t\\N"...)
	}
	return append(append(text, '\t'), r.Value...)
}

// appendJSON finishes an object that has been opened.
func appendJSON(text []byte, r record.Record) []byte {
	text = strconv.AppendInt(append(text, `"partition":`...), int64(r.Partition), 10)
	text = strconv.AppendInt(append(text, `,"offset":`...), r.Offset, 10)
	text = strconv.AppendInt(append(text, `,"timestamp":`...), r.Timestamp, 10)
	text = appendJSONString(append(text, `,"key":`...), r.Key)
	text = appendJSONString(append(text, `,"value":`...), r.Value)
	return append(text, '}')
}

func appendJSONString(text, field []byte) []byte {
	if field == nil {
		return append(text, "null"...)
	}
	text = append(text, '"')
	text = append(text, field...)
	return append(text, '"')
}
