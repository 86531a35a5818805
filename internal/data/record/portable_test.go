package record

import (
	"bytes"
	"slices"
	"strings"
	"testing"

	"github.com/klauspost/compress/s2"
	"github.com/klauspost/compress/snappy"
	"github.com/klauspost/compress/snappy/xerial"
	"github.com/pierrec/lz4/v4"
)

func repetitiveBatch(t *testing.T) Batch {
	var b Builder
	b.Reset(Limits{Target: 1 << 20, Max: 1 << 20})
	lines := strings.Repeat("one line of several words\n", 3000) + strings.Repeat("x", 100_000) + "\n"
	if err := b.AddLines([]byte(lines), 1); err != nil {
		t.Fatal(err)
	}
	batch, _ := b.Finish()
	return batch
}

func lz4Frame(data []byte, options ...lz4.Option) []byte {
	var out bytes.Buffer
	w := lz4.NewWriter(&out)
	must(0, w.Apply(options...))
	must(w.Write(data))
	return must(&out, w.Close()).Bytes()
}

func TestOnlyWhatClientsCanDecompressIsPortable(t *testing.T) {
	plain := repetitiveBatch(t)
	records := plain[HeaderSize:]
	for name, c := range map[string]struct {
		codec   Codec
		payload []byte
		refusal string
	}{
		"bare Snappy":           {Snappy, snappy.Encode(nil, records), ""},
		"Java's Snappy":         {Snappy, xerial.Encode(nil, records), ""},
		"S2":                    {Snappy, s2.EncodeBest(nil, records), "S2"},
		"Snappy with a tail":    {Snappy, append(xerial.Encode(nil, records), 0), "followed by other bytes"},
		"LZ4":                   {LZ4, lz4Frame(records, lz4.ChecksumOption(false)), ""},
		"LZ4 with every option": {LZ4, lz4Frame(records, lz4.BlockChecksumOption(true), lz4.SizeOption(uint64(len(records))), lz4.BlockSizeOption(lz4.Block64Kb)), ""},
		"legacy LZ4":            {LZ4, lz4Frame(records, lz4.LegacyOption(true)), "current frame format"},
		"two LZ4 frames":        {LZ4, slices.Concat(lz4Frame(records), lz4Frame(nil)), "one whole LZ4 frame"},
	} {
		var d Decoder
		batch := withPayload(plain[:HeaderSize], c.codec, c.payload)
		if _, err := d.Inspect(batch); err != nil {
			t.Errorf("%s cannot be read here: %v", name, err)
		}
		err := d.Portable(batch)
		if (err == nil) != (c.refusal == "") || err != nil && !strings.Contains(err.Error(), c.refusal) {
			t.Errorf("%s gives %v, want %q", name, err, c.refusal)
		}
	}
}

func TestEveryLevelKeepsTheRecordsAndIsPortable(t *testing.T) {
	plain := repetitiveBatch(t)
	for codec, levels := range map[Codec][]int{Gzip: {-1, 1, 9}, Snappy: {0}, LZ4: {1, 9, 17}, Zstd: {-131072, 3, 22}} {
		sizes := map[int]bool{}
		for _, level := range levels {
			var d Decoder
			packed, err := d.Recompress(plain, Compression{codec, level})
			if err != nil || packed.Codec() != codec || d.Portable(packed) != nil {
				t.Fatalf("%v at level %d gives %v, %v", codec, level, err, d.Portable(packed))
			}
			if again, err := d.Recompress(packed, Compression{}); err != nil || !bytes.Equal(again, plain) {
				t.Errorf("%v at level %d changes the batch (%v)", codec, level, err)
			}
			sizes[len(packed)] = true
		}
		if len(levels) > 1 && len(sizes) == 1 {
			t.Errorf("%v ignores its level", codec)
		}
	}
}
