package crash

import (
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"maps"
	"slices"
	"strings"

	"topicfs/engine"
	"topicfs/engine/partition"
)

// kind is an entry's part in the transactions of the one producer.
type kind int

const (
	plain kind = iota
	transactional
	commit
	abort
)

// source is part of another partition: batches of one record, by offset.
type source map[int64]kind

// batch encodes the entry in Kafka's format v2.
func (e entry) batch(offset, timestamp int64) []byte {
	key, value, attributes, producer := e.key, e.value, uint16(0x10), int64(7)
	switch e.kind {
	case plain:
		attributes, producer = 0, -1
	case commit:
		key, value, attributes = "\x00\x00\x00\x01", "\x00\x00\x00\x00\x00\x00", 0x30
	case abort:
		key, value, attributes = "\x00\x00\x00\x00", "\x00\x00\x00\x00\x00\x00", 0x30
	case transactional:
	}
	sized := func(dst []byte, s string) []byte { return append(binary.AppendVarint(dst, int64(len(s))), s...) }
	fields := func(values ...any) (out []byte) {
		for _, v := range values {
			out, _ = binary.Append(out, binary.BigEndian, v) // each has a fixed size
		}
		return out
	}
	record := append(sized(sized([]byte{0, 0, 0}, key), value), 0)
	body := sized(fields(attributes, int32(0), timestamp, timestamp, producer, int16(0), int32(0), int32(1)), string(record))
	return fields(offset, int32(len(body)+9), int32(0), int8(2), crc32.Checksum(body, crc32.MakeTable(crc32.Castagnoli)), body)
}

// copying runs do, which may add entries, and keeps those that the partition may have.
func (w *world) copying(do func(*partition.Partition, *log) error) {
	w.with(events, func(p *partition.Partition, log *log) error {
		if err := failure(p); err != nil {
			return err
		}
		err := do(p, log)
		if log.appended = p.LogEnd(); failure(p) == nil {
			log.endAt(p.LogEnd())
		}
		return err
	})
}

func (w *world) replicate(batches source) {
	w.copying(func(p *partition.Partition, log *log) error {
		var raw []byte
		for _, offset := range slices.Sorted(maps.Keys(batches)) {
			w.serial++
			e := entry{key: fmt.Sprint(offset), value: fmt.Sprintf("<%04d>%s", w.serial, strings.Repeat("x", 300)), kind: batches[offset]}
			if had, ok := log.entries[offset]; ok && offset < p.LogEnd() {
				e = had
			}
			if raw = append(raw, e.batch(offset, w.clock.Now().UnixMilli())...); offset >= p.LogEnd() {
				log.entries[offset], log.tried = e, offset+1
			}
		}
		_, _, err := p.AppendReplica(raw)
		if err == nil && p.LogEnd() != log.tried {
			w.breaks("the replica ends at %d, not at %d", p.LogEnd(), log.tried)
		}
		return err
	})
}

// abortTransaction ends the producer's open transaction, which would refuse any append.
func (w *world) abortTransaction() {
	w.copying(func(p *partition.Partition, log *log) error {
		log.entries[p.LogEnd()], log.tried = entry{kind: abort}, p.LogEnd()+1
		err := p.AbortTransactions()
		if err == nil {
			log.synced = p.LogEnd()
		}
		return err
	})
}

func (w *world) startAt(offset int64) {
	w.copying(func(p *partition.Partition, log *log) error {
		if log.deleting = max(log.deleting, offset); offset > p.LogEnd() {
			log.tried, log.restart = offset, offset
		}
		err := p.StartAt(offset)
		if err == nil {
			log.deleted, log.synced = offset, max(log.synced, offset)
		}
		return err
	})
}

// committed returns the offsets that readers see in a log with these bounds, and where they stop.
func (l *log) committed(start, end int64) (offsets []int64, stable int64) {
	var open []int64
	for _, offset := range l.offsets(start, end) {
		switch l.entries[offset].kind {
		case plain:
			offsets = append(offsets, offset)
		case transactional:
			open = append(open, offset)
		case commit:
			offsets, open = append(offsets, open...), nil
		case abort:
			open = nil
		}
	}
	stable = slices.Min(append(open, end))
	slices.Sort(offsets)
	return slices.DeleteFunc(offsets, func(offset int64) bool { return offset >= stable }), stable
}

const originFact = "origin "

func (w *world) setOrigins(origin string) {
	w.withTopic("events", func(t *engine.Topic) error {
		w.ok(w.change(originFact, origin, func() error { return w.store.SetOrigin(origin) }))
		return w.change(originFact+t.Name(), origin, func() error { return t.SetOrigin(origin) })
	})
}
