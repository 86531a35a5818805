package record

import (
	"bytes"
	"errors"
	"hash/crc32"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/twmb/franz-go/pkg/kmsg"
)

var roomy = Limits{Target: MaxSize, Max: MaxSize}

// randomRecords has lengths and deltas on both sides of each varint's boundaries.
func randomRecords(random *rand.Rand, base int64) []Record {
	field := func() []byte {
		size := []int{-1, -1, 0, 0, 1, 5, 63, 64}[random.IntN(8)]
		if size < 0 {
			return nil
		} else if random.IntN(100) == 0 {
			size = 8191 + random.IntN(2)
		}
		return bytes.Repeat([]byte{byte(random.Uint32())}, size)
	}
	records := make([]Record, 1+random.IntN(100))
	for i := range records {
		r := Record{Offset: base + int64(i), Timestamp: random.Int64N(2<<random.IntN(42)) - 1, Stamped: true, Key: field(), Value: field()}
		for range random.IntN(3) {
			r.Headers = append(r.Headers, Header{append([]byte{}, field()...), field()})
		}
		records[i] = r
	}
	return records
}

// franzBatch encodes records with franz-go alone.
func franzBatch(records []Record, attributes int16) Batch {
	first := records[0]
	batch := kmsg.RecordBatch{
		FirstOffset: first.Offset, Magic: 2, Attributes: attributes,
		LastOffsetDelta: int32(records[len(records)-1].Offset - first.Offset),
		FirstTimestamp:  first.Timestamp, MaxTimestamp: first.Timestamp,
		ProducerID: -1, ProducerEpoch: -1, FirstSequence: -1, NumRecords: int32(len(records)),
	}
	for _, r := range records {
		theirs := kmsg.Record{TimestampDelta64: r.Timestamp - first.Timestamp, OffsetDelta: int32(r.Offset - first.Offset), Key: r.Key, Value: r.Value}
		for _, h := range r.Headers {
			theirs.Headers = append(theirs.Headers, kmsg.Header{Key: string(h.Key), Value: h.Value})
		}
		theirs.Length = int32(len(theirs.AppendTo(nil)) - 1)
		batch.Records = theirs.AppendTo(batch.Records)
		batch.MaxTimestamp = max(batch.MaxTimestamp, r.Timestamp)
	}
	raw := batch.AppendTo(nil)
	batch.Length = int32(len(raw) - 12)
	batch.CRC = int32(crc32.Checksum(raw[21:], crc32.MakeTable(crc32.Castagnoli)))
	return batch.AppendTo(nil)
}

func decodeAll(b Batch) ([]Record, error) {
	var d Decoder
	var records []Record
	d.Reset(b)
	for r := (Record{}); d.Next(&r); r = (Record{}) {
		records = append(records, r)
	}
	return records, d.Err()
}

func TestBuilderWritesFranzGosBytes(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	var b Builder
	for range 100 {
		records, target := randomRecords(random, 1<<40), 1<<random.IntN(17)
		b.Reset(Limits{Target: target, Max: MaxSize})
		for i := range records {
			if err := b.Add(&records[i], records[i].Timestamp); err != nil {
				t.Fatal(err)
			}
		}
		buf, batches := b.Finish()
		for _, built := range batches {
			got, own := Batch(buf[:built.Size]), records[:built.Span]
			got.SetLastOffset(own[len(own)-1].Offset)
			if want := franzBatch(own, 0); !bytes.Equal(got, want) {
				t.Fatalf("got  %x\nwant %x", got, want)
			}
			if built.Records > 1 && built.Size > target {
				t.Fatalf("a batch of %d records has %d bytes, over the target of %d", built.Records, built.Size, target)
			}
			buf, records = buf[built.Size:], records[built.Span:]
		}
		if len(buf) > 0 || len(records) > 0 {
			t.Fatalf("%d bytes and %d records are in no batch", len(buf), len(records))
		}
	}
}

func TestDecoderReadsFranzGosBytes(t *testing.T) {
	random := rand.New(rand.NewPCG(2, 2))
	for round := range 30 {
		want := slices.DeleteFunc(randomRecords(random, 7), func(r Record) bool { return r.Offset%5 == 0 })
		appendTime := round%3 == 0
		b := franzBatch(want, map[bool]int16{true: 8}[appendTime])
		if size, err := Size(b); size != len(b) || err != nil || b.Check() != nil {
			t.Fatalf("a batch of %d bytes has size %d, %v and check %v", len(b), size, err, b.Check())
		}
		for i := range want {
			if appendTime {
				want[i].Timestamp = b.MaxTimestamp()
			}
		}
		got, err := decodeAll(b)
		if err != nil {
			t.Fatal(err)
		}
		if !reflect.DeepEqual(got, want) {
			t.Fatal(cmp.Diff(want, got))
		}
	}
}

func TestAddLinesWritesFranzGosBytes(t *testing.T) {
	var lines []byte
	var records []Record
	for i := range 200 {
		value := bytes.Repeat([]byte("\r\x00x"), i/2)
		records = append(records, Record{Offset: int64(i), Timestamp: 99, Value: append([]byte{}, value...)})
		lines = append(append(lines, value...), '\n')
	}
	var b Builder
	b.Reset(roomy)
	if err := b.AddLines(append(lines, "unfinished"...), 99); err != nil {
		t.Fatal(err)
	}
	if got, _ := b.Finish(); !bytes.Equal(got, franzBatch(records, 0)) {
		t.Fatalf("got  %x\nwant %x", got, franzBatch(records, 0))
	}
}

func TestMaxIsExact(t *testing.T) {
	r := Record{Value: []byte(strings.Repeat("x", 100))}
	size := len(franzBatch([]Record{r}, 0))
	for limit, want := range map[int]error{size: nil, size - 1: syscall.EMSGSIZE} {
		var b Builder
		b.Reset(Limits{Target: MaxSize, Max: limit})
		for name, err := range map[string]error{"Add": b.Add(&r, 0), "AddLines": b.AddLines([]byte(string(r.Value)+"\n"), 0)} {
			if !errors.Is(err, want) {
				t.Errorf("%s of %d bytes under a limit of %d: got %v, want %v", name, size, limit, err, want)
			}
		}
	}
}

func TestDamagedBatches(t *testing.T) {
	records := []Record{{Key: []byte("k"), Headers: []Header{{[]byte("h"), nil}}}, {Offset: 1, Value: []byte("v")}}
	sound := franzBatch(records, 0)
	for bit := atChecksum * 8; bit < len(sound)*8; bit++ {
		b := slices.Clone(sound)
		b[bit/8] ^= 1 << (bit % 8)
		if !errors.Is(b.Check(), ErrChecksum) {
			t.Errorf("a flip of bit %d passes the check", bit)
		}
		if got, err := decodeAll(b); err == nil && len(got) != len(records) {
			t.Errorf("a flip of bit %d gives %d records and no error", bit, len(got))
		}
	}
	for size := HeaderSize; size < len(sound); size++ {
		if _, err := decodeAll(sound[:size]); err == nil {
			t.Errorf("the first %d of %d bytes decode", size, len(sound))
		}
	}
}
