package record

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/snappy"
	"github.com/klauspost/compress/snappy/xerial"
	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"
)

// Codec is how a batch's records are compressed, by Kafka's numbers.
type Codec uint8

// The codecs.
const (
	None Codec = iota
	Gzip
	Snappy
	LZ4
	Zstd
)

var codecNames = []string{"none", "gzip", "snappy", "lz4", "zstd"}

func (c Codec) String() string {
	if c > Zstd {
		return fmt.Sprintf("codec %d", c)
	}
	return codecNames[c]
}

// CodecNamed returns the codec for a compression.type. Any other name is None.
func CodecNamed(name string) Codec { return Codec(max(0, slices.Index(codecNames, name))) }

// maxZstdWindow is what zstd's highest level asks for.
const maxZstdWindow = 128 << 20

// ErrInflated means that a batch is larger than MaxSize once decompressed.
var ErrInflated = fmt.Errorf("it inflates to more than %d MiB", MaxSize>>20)

// errNoRoom means that a batch does not inflate into the memory that it was given.
var errNoRoom = errors.New("it needs more room")

var (
	gzipReaders  = sync.Pool{New: func() any { return new(gzip.Reader) }}
	lz4Readers   = sync.Pool{New: func() any { return lz4.NewReader(nil) }}
	zstdDecoders = sync.Pool{New: func() any { return newZstdDecoder() }}
)

func newZstdDecoder() *zstd.Decoder {
	return must(zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecodeAllCapLimit(true), zstd.WithDecoderMaxWindow(maxZstdWindow)))
}

// must is for calls that fail only on wrong options, or on writing to memory.
func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// inflate returns src decompressed, in dst's memory if it fits. If it does not, inflate fails with
// errNoRoom, unless grow is set. With grow it measures the result before allocating, so that data that
// inflates beyond MaxSize is refused without taking that memory.
func (c Codec) inflate(dst, src []byte, magic byte, grow bool) ([]byte, error) {
	switch c {
	case Snappy:
		return inflateSnappy(dst, src, grow)
	case Gzip:
		r := gzipReaders.Get().(*gzip.Reader)
		defer gzipReaders.Put(r)
		return inflateStream(dst, grow, func() (io.Reader, error) { return r, r.Reset(bytes.NewReader(src)) })
	case LZ4:
		return inflateLZ4(dst, src, magic, grow)
	case Zstd:
		if magic == 2 {
			return inflateZstd(dst, src, grow)
		}
	}
	return nil, fmt.Errorf("%v is not valid in format v%d", c, magic)
}

func inflateStream(dst []byte, grow bool, open func() (io.Reader, error)) ([]byte, error) {
	r, err := open()
	if err != nil {
		return nil, err
	}
	dst = dst[:cap(dst)]
	n := 0
	for n < len(dst) && err == nil { // io.ReadFull would report a whole stream and a truncated one alike.
		var got int
		got, err = r.Read(dst[n:])
		n += got
	}
	if errors.Is(err, io.EOF) {
		return dst[:n], nil
	}
	if err != nil {
		return nil, err
	}
	if !grow {
		return nil, errNoRoom
	}
	rest, err := io.Copy(io.Discard, io.LimitReader(r, int64(MaxSize+1-n)))
	size := n + int(rest)
	if size > MaxSize {
		return nil, ErrInflated
	}
	if err != nil {
		return nil, err
	}
	return inflateStream(make([]byte, size+1), grow, open)
}

func inflateSnappy(dst, src []byte, grow bool) ([]byte, error) {
	out, err := xerial.DecodeCapped(dst[:0], src)
	if !errors.Is(err, xerial.ErrDstTooSmall) {
		return out, err
	}
	if !grow {
		return nil, errNoRoom
	}
	size, err := snappySize(src)
	switch {
	case err != nil:
		return nil, err
	case size > MaxSize:
		return nil, ErrInflated
	case size > 22*int64(len(src)): // Snappy expands 3 bytes to 64 at most, so the claimed size is false.
		return nil, snappy.ErrCorrupt
	}
	return xerial.DecodeCapped(make([]byte, 0, size), src)
}

// snappyBlocks splits src, which is one bare block or, as Java writes it, a header and then blocks after
// i32 lengths. ok is false unless the blocks end where src does.
func snappyBlocks(src []byte) (blocks [][]byte, ok bool) {
	const magic, headerSize = "\x82SNAPPY\x00", 16
	if !bytes.HasPrefix(src, []byte(magic)) {
		return [][]byte{src}, true
	}
	i := headerSize
	for i >= 0 && i+4 <= len(src) {
		var block []byte
		block, i = field(src, i+4, int64(be.Uint32(src[i:])))
		blocks = append(blocks, block)
	}
	return blocks, i == len(src)
}

// snappySize adds up the sizes that the blocks of src claim.
func snappySize(src []byte) (size int64, _ error) {
	blocks, _ := snappyBlocks(src) // Decoding finds any fault in them.
	for _, block := range blocks {
		n, err := snappy.DecodedLen(block)
		if err != nil {
			return 0, err
		}
		size += int64(n)
	}
	return size, nil
}

func inflateZstd(dst, src []byte, grow bool) ([]byte, error) {
	d := zstdDecoders.Get().(*zstd.Decoder)
	out, err := d.DecodeAll(src, dst[:0])
	zstdDecoders.Put(d)
	if err == nil {
		return out, nil
	}
	if !grow {
		return nil, errNoRoom
	}
	d = newZstdDecoder() // Streaming allocates a window that is too large to keep in the pool.
	defer d.Close()
	return inflateStream(dst, grow, func() (io.Reader, error) { return d, d.Reset(bytes.NewReader(src)) })
}

// The start of an LZ4 frame: a magic number, flags, the block size, perhaps the
// content size, and a checksum of these.
const (
	atLZ4Flags     = 4
	lz4HeaderSize  = 7
	lz4HasSize     = 0x08
	lz4Independent = 0x20
)

func inflateLZ4(dst, src []byte, magic byte, grow bool) ([]byte, error) {
	size := lz4HeaderSize
	if len(src) > atLZ4Flags && src[atLZ4Flags]&lz4HasSize != 0 {
		size += 8
	}
	if len(src) < size {
		return nil, io.ErrUnexpectedEOF
	}
	r := lz4Readers.Get().(*lz4.Reader)
	defer lz4Readers.Put(r)
	header := bytes.Clone(src[:size])
	if magic == 0 {
		header[size-1] = 0x82 // Try first the checksum that is right for the flags that Kafka writes.
	}
	// Kafka wrote a wrong header checksum in format v0. The library cannot be told to ignore it, so each
	// value is tried in turn.
	for tries := 1; ; tries++ {
		out, err := inflateStream(dst, grow, func() (io.Reader, error) {
			r.Reset(io.MultiReader(bytes.NewReader(header), bytes.NewReader(src[size:])))
			return r, nil
		})
		if magic != 0 || tries == 256 || !errors.Is(err, lz4.ErrInvalidHeaderChecksum) {
			return out, err
		}
		header[size-1]++
	}
}
