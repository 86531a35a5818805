package record

import (
	"bytes"
	"io"
	"sync"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/snappy/xerial"
	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"
)

// Compression is a codec with a level, as Kafka's compression.*.level numbers them. The level 0 is the codec's default.
type Compression struct {
	Codec Codec
	Level int
}

// compressors maps a Compression to a *sync.Pool of its encoders.
var compressors sync.Map

type streamWriter interface {
	io.WriteCloser
	Reset(io.Writer)
}

func (c Compression) newEncoder() any {
	const lz4Default, lz4Highest = 9, 17
	switch {
	case c.Codec == Gzip && c.Level == 0:
		return gzip.NewWriter(nil)
	case c.Codec == Gzip:
		return must(gzip.NewWriterLevel(nil, c.Level))
	case c.Codec == LZ4:
		// Like Kafka, this takes the default for the fast method, and any other level for an effort of the slow one.
		level := lz4.Fast
		if c.Level != 0 && c.Level != lz4Default {
			level = lz4.Level1 << ((c.Level - 1) * 8 / (lz4Highest - 1))
		}
		w := lz4.NewWriter(nil)
		return must(w, w.Apply(lz4.BlockSizeOption(lz4.Block64Kb), lz4.ChecksumOption(false), lz4.CompressionLevelOption(level)))
	}
	level := zstd.SpeedDefault
	if c.Level != 0 {
		level = zstd.EncoderLevelFromZstd(c.Level)
	}
	// The batch's CRC already covers the compressed bytes.
	return must(zstd.NewWriter(nil, zstd.WithEncoderLevel(level), zstd.WithEncoderConcurrency(1), zstd.WithEncoderCRC(false), zstd.WithWindowSize(1<<20)))
}

// compress returns src compressed, in dst's memory if it fits.
func (c Compression) compress(dst, src []byte) []byte {
	if c.Codec == Snappy {
		return xerial.Encode(dst[:0], src)
	}
	stored, found := compressors.Load(c)
	if !found {
		stored, _ = compressors.LoadOrStore(c, &sync.Pool{New: c.newEncoder})
	}
	encoders := stored.(*sync.Pool)
	encoder := encoders.Get()
	defer encoders.Put(encoder)
	if e, isZstd := encoder.(*zstd.Encoder); isZstd {
		return e.EncodeAll(src, dst[:0])
	}
	w := encoder.(streamWriter)
	out := bytes.NewBuffer(dst[:0])
	w.Reset(out)
	must(w.Write(src))
	return must(out, w.Close()).Bytes()
}

// Recompress returns a copy of a v2 batch in another codec, or in none if that would not shrink it. The batch
// must have passed Inspect.
func (d *Decoder) Recompress(b Batch, wanted Compression) (Batch, error) {
	var t Trimmer
	t.Begin(b, NoTimestamp)
	t.compression = wanted
	d.Reset(b)
	for r := new(Record); d.Next(r); {
		t.Add(r)
	}
	copied, fits := t.Finish()
	if !fits {
		return nil, ErrInflated
	}
	return copied, d.err
}
