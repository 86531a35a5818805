package ingest

import (
	"encoding/binary"
	"math"
	"slices"
	"sync/atomic"

	"topicfs/internal/data/format"
	"topicfs/internal/data/record"
)

// Routes is a topic's partitions, to append to.
type Routes struct {
	// Count says how many there are. They are numbered from 0, and there is at least one.
	Count     func() (int, error)
	Partition func(number int) (Sink, error)
	// Turn counts the topic's records that have no key, which are dealt to the partitions in turn.
	Turn *atomic.Uint32
}

// NewRouter returns a writer of lines that sends each record to the partition that Kafka's Java producer would.
func NewRouter(routes Routes, progress *Progress, f *format.Format) *Writer {
	r := &router{Routes: routes, progress: progress, shareOf: map[int]int{}}
	return &Writer{input: &parsedLines{sink: r, format: f}, decodes: true}
}

// router is a sink that divides records among a topic's partitions. It visits only the partitions that get
// records, so its cost does not grow with their number. It belongs to one Writer.
type router struct {
	Routes
	progress *Progress
	shares   []share
	shareOf  map[int]int // It maps a partition's number to an index in shares.
}

// share is the records that go to one partition.
type share struct {
	number  int
	records []record.Record
	indexes []int // These say where each record was in the slice that was given to divide.
}

func (r *router) MaxRecordBytes() int {
	first, err := r.Partition(0)
	if err != nil {
		return record.MaxSize // Append will return the error.
	}
	return first.MaxRecordBytes()
}

// divide fills shares. nextTurn gives the turn of each record that has no key.
func (r *router) divide(records []record.Record, nextTurn func() uint32) error {
	count, err := r.progress.partitionCount(r.Count)
	if err != nil {
		return err
	}
	for index, rec := range records {
		var number int
		if rec.Key == nil {
			number = int(nextTurn() % uint32(count))
		} else {
			number = int(murmur2(rec.Key)&math.MaxInt32) % count
		}
		i, known := r.shareOf[number]
		if !known {
			i = len(r.shares)
			r.shareOf[number] = i
			r.shares = slices.Grow(r.shares, 1)[:i+1] // Unlike append, this reuses the slices that reset left there.
		}
		s := &r.shares[i]
		s.number = number
		s.records = append(s.records, rec)
		s.indexes = append(s.indexes, index)
	}
	return nil
}

// reset empties the shares for reuse, and drops their references to the caller's records.
func (r *router) reset() {
	for i, s := range r.shares {
		clear(s.records)
		delete(r.shareOf, s.number)
		r.shares[i] = share{records: s.records[:0], indexes: s.indexes[:0]}
	}
	r.shares = r.shares[:0]
}

// Append returns the index of the first record that was not stored. After a failure, partitions that were
// written earlier in the call may hold later records too.
func (r *router) Append(records ...record.Record) (stored int, err error) {
	defer r.reset()
	takeTurn := func() uint32 { return r.progress.turn(r.Turn.Add(1) - 1) }
	if err := r.divide(records, takeTurn); err != nil {
		return 0, err
	}
	stored = len(records)
	for _, s := range r.shares {
		wanted, _ := slices.BinarySearch(s.indexes, stored)
		if wanted == 0 {
			continue
		}
		count := 0
		p, failure := r.Partition(s.number)
		if failure == nil {
			count, failure = p.Append(s.records[:wanted]...)
		}
		if count < wanted {
			stored = s.indexes[count]
			err = failure
		} else if err == nil {
			err = failure
		}
	}
	return stored, err
}

func (r *router) CheckAppend(records ...record.Record) error {
	defer r.reset()
	turn := r.Turn.Load()
	peekTurn := func() uint32 {
		turn++
		return turn - 1
	}
	if err := r.divide(records, peekTurn); err != nil {
		return err
	}
	for _, s := range r.shares {
		p, err := r.Partition(s.number)
		if err == nil {
			err = p.CheckAppend(s.records...)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// murmur2 is MurmurHash2 with Kafka's seed.
func murmur2(key []byte) uint32 {
	const seed, m = 0x9747b28c, 0x5bd1e995
	h := seed ^ uint32(len(key))
	for ; len(key) >= 4; key = key[4:] {
		k := binary.LittleEndian.Uint32(key) * m
		h = h*m ^ (k^k>>24)*m
	}
	if len(key) > 0 {
		var tail [4]byte
		copy(tail[:], key)
		h = (h ^ binary.LittleEndian.Uint32(tail[:])) * m
	}
	h = (h ^ h>>13) * m
	return h ^ h>>15
}
