package ingest

import (
	"encoding/binary"
	"math"
	"sync/atomic"

	"topicfs/internal/format"
	"topicfs/internal/record"
)

// Routes is a topic's partitions.
type Routes struct {
	// Partitions returns those numbered 0 to N-1, of which there is at least one.
	Partitions func() ([]Sink, error)
	// Keyless counts the topic's records that have no key, which take turns.
	Keyless *atomic.Uint32
}

// NewRouter returns a writer of lines that sends each record to the partition
// that Kafka's Java producer would.
func NewRouter(routes Routes, f *format.Format) *Writer {
	return &Writer{input: &parsedLines{sink: &router{Routes: routes}, format: f}}
}

type router struct {
	Routes
	records [][]record.Record
	places  [][]int // of each record among those given
}

func (r *router) MaxRecordBytes() int {
	partitions, err := r.Partitions()
	if err != nil {
		return record.MaxSize // Append says why not
	}
	return partitions[0].MaxRecordBytes()
}

// Append returns the place of the first record that was not stored. Partitions
// that had their turn before that failure may have stored later ones.
func (r *router) Append(records ...record.Record) (int, error) {
	partitions, err := r.Partitions()
	if err != nil {
		return 0, err
	}
	if len(r.records) != len(partitions) {
		r.records, r.places = make([][]record.Record, len(partitions)), make([][]int, len(partitions))
	}
	for i, rec := range records {
		var n int
		if rec.Key == nil {
			n = int((r.Keyless.Add(1) - 1) % uint32(len(partitions)))
		} else {
			n = int(murmur2(rec.Key)&math.MaxInt32) % len(partitions)
		}
		r.records[n], r.places[n] = append(r.records[n], rec), append(r.places[n], i)
	}
	stored := len(records)
	for n, p := range partitions {
		places := r.places[n]
		for len(places) > 0 && places[len(places)-1] > stored {
			places = places[:len(places)-1]
		}
		if len(places) > 0 {
			if count, failure := p.Append(r.records[n][:len(places)]...); count < len(places) {
				stored, err = places[count], failure
			} else if err == nil {
				err = failure
			}
		}
		clear(r.records[n])
		r.records[n], r.places[n] = r.records[n][:0], r.places[n][:0]
	}
	return stored, err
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
