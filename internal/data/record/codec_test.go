package record

import (
	"bytes"
	"errors"
	"hash/crc32"
	"math/rand/v2"
	"reflect"
	"runtime"
	"slices"
	"testing"

	"github.com/klauspost/compress/snappy"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

var codecs = map[Codec]kgo.CompressionCodec{
	Gzip: kgo.GzipCompression(), Snappy: kgo.SnappyCompression(), LZ4: kgo.Lz4Compression(), Zstd: kgo.ZstdCompression(),
}

func build(codec Codec, records []Record) Batch {
	var b Builder
	b.Reset(Limits{Target: MaxSize, Max: MaxSize, Codec: codec})
	for i := range records {
		must(0, b.Add(&records[i], records[i].Timestamp))
	}
	buf, _ := b.Finish()
	return buf
}

// withPayload returns b with other bytes after its header.
func withPayload(b Batch, codec Codec, payload []byte) Batch {
	b = slices.Concat(b[:HeaderSize], payload)
	b[atAttributes+1] = byte(codec)
	b.seal()
	return b
}

// sizedRecords ends with a record that compresses well.
func sizedRecords(size int) []Record {
	records := randomRecords(rand.New(rand.NewPCG(3, uint64(size))), 0)
	records[len(records)-1].Value = bytes.Repeat([]byte("0123456789"), size/10)
	return records
}

var sizes = []int{1000, 100_000, SmallRoom + 1000, UsualRoom + 1000}

func TestFranzGoReadsEveryCodec(t *testing.T) {
	for codec := range codecs {
		for _, size := range sizes {
			want := sizedRecords(size)
			b := build(codec, want)
			fetched, _ := kgo.ProcessFetchPartition(kgo.ProcessFetchPartitionOpts{},
				&kmsg.FetchResponseTopicPartition{RecordBatches: b}, kgo.DefaultDecompressor(), nil)
			var got []Record
			for _, theirs := range fetched.Records {
				r := Record{Offset: theirs.Offset, Timestamp: theirs.Timestamp.UnixMilli(), Stamped: true, Key: theirs.Key, Value: theirs.Value}
				for _, h := range theirs.Headers {
					r.Headers = append(r.Headers, Header{[]byte(h.Key), h.Value})
				}
				got = append(got, r)
			}
			if b.Codec() != codec || fetched.Err != nil || !reflect.DeepEqual(got, want) {
				t.Errorf("%v, %d bytes: stored as %v, and franz-go reads other records (%v)", codec, size, b.Codec(), fetched.Err)
			}
		}
	}
}

func TestDecoderReadsEveryCodec(t *testing.T) {
	for codec, theirs := range codecs {
		compressor := must(kgo.DefaultCompressor(theirs))
		for _, size := range sizes {
			want := sizedRecords(size)
			plain := franzBatch(want, 0)
			payload, _ := compressor.Compress(new(bytes.Buffer), plain[HeaderSize:])
			for writer, b := range map[string]Batch{"franz-go": withPayload(plain, codec, payload), "Builder": build(codec, want)} {
				if got, err := decodeAll(b); err != nil || !reflect.DeepEqual(got, want) {
					t.Errorf("%v, %d bytes by %s: the records differ (%v)", codec, size, writer, err)
				}
			}
		}
	}
}

func TestBatchThatWouldNotShrinkIsPlain(t *testing.T) {
	records := []Record{{Value: make([]byte, 200)}}
	must(rand.NewChaCha8([32]byte{}).Read(records[0].Value))
	for codec := range codecs {
		if b := build(codec, records); !bytes.Equal(b, franzBatch(records, 0)) {
			t.Errorf("%v: stored as %v in %d bytes", codec, b.Codec(), len(b))
		}
	}
}

func TestBombsAreRefusedInLittleMemory(t *testing.T) {
	zeros := make([]byte, MaxSize+1)
	header := franzBatch([]Record{{}}, 0)
	bombs := []Batch{withPayload(header, Snappy, snappy.Encode(nil, zeros))}
	for codec := range codecs {
		bombs = append(bombs, withPayload(header, codec, Compression{Codec: codec}.compress(nil, zeros)))
	}
	for _, bomb := range bombs {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		_, err := decodeAll(bomb)
		runtime.ReadMemStats(&after)
		if used := after.TotalAlloc - before.TotalAlloc; !errors.Is(err, ErrInflated) || used > MaxSize/4 {
			t.Errorf("%v: got %v after allocating %d MiB", bomb.Codec(), err, used>>20)
		}
	}
}

func legacyMessage(magic byte, codec Codec, offset int64, value []byte) Batch {
	b := (&kmsg.MessageV0{Offset: offset, Attributes: int8(codec), Value: value}).AppendTo(nil)
	if magic == 1 {
		b = (&kmsg.MessageV1{Offset: offset, Magic: 1, Attributes: int8(codec), Timestamp: 5, Value: value}).AppendTo(nil)
	}
	be.PutUint32(b[atLength:], uint32(len(b)-lengthExcludes))
	be.PutUint32(b[atLegacyChecksum:], crc32.ChecksumIEEE(b[atMagic:]))
	return b
}

// FuzzDecoder skips the checksum, which would stop nearly every mutation.
func FuzzDecoder(f *testing.F) {
	records := []Record{{Key: []byte("k"), Headers: []Header{{[]byte("h"), nil}}}, {Value: make([]byte, 200)}}
	for codec := None; codec <= Zstd; codec++ {
		f.Add([]byte(build(codec, records)))
		for magic := range byte(2) {
			set := slices.Concat(legacyMessage(magic, None, 0, []byte("a")), legacyMessage(magic, None, 1, nil))
			if codec != None {
				set = legacyMessage(magic, codec, 1, Compression{Codec: codec}.compress(nil, set))
			}
			f.Add([]byte(set))
		}
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		b, ok := Split(data)
		if !ok {
			return
		}
		var d Decoder
		defer d.Release()
		_ = d.Portable(b) // only a panic matters here
		b.Marker()
		previous, count := b.FirstOffset(), int32(0)
		var r Record
		for d.Reset(b); d.Next(&r); count++ {
			if r.Offset < previous || count > 0 && r.Offset == previous {
				t.Fatalf("offset %d comes after %d", r.Offset, previous)
			}
			previous = r.Offset
		}
		if d.Err() == nil && b.Magic() == 2 && count != b.Count() {
			t.Fatalf("%d records of %d, and no error", count, b.Count())
		}
	})
}

func fuzzCodec(f *testing.F, codec Codec) {
	f.Add(Compression{Codec: codec}.compress(nil, bytes.Repeat([]byte("abc"), 100)))
	f.Add(snappy.Encode(nil, make([]byte, 100)))
	room := make([]byte, 0, 256) // small, so that the path for large batches is taken too
	f.Fuzz(func(t *testing.T, data []byte) {
		for _, magic := range []byte{0, 2} {
			if out, err := codec.inflate(room, data, magic, true); err == nil && len(out) > MaxSize {
				t.Fatalf("inflated to %d bytes", len(out))
			}
		}
		if len(data) == 0 {
			return
		}
		if out, err := codec.inflate(room, (Compression{Codec: codec}).compress(nil, data), 2, true); err != nil || !bytes.Equal(out, data) {
			t.Fatalf("%x comes back as %x, %v", data, out, err)
		}
	})
}

func FuzzGzip(f *testing.F)   { fuzzCodec(f, Gzip) }
func FuzzSnappy(f *testing.F) { fuzzCodec(f, Snappy) }
func FuzzLZ4(f *testing.F)    { fuzzCodec(f, LZ4) }
func FuzzZstd(f *testing.F)   { fuzzCodec(f, Zstd) }
