package vector_test

import (
	"bytes"
	"hash/crc32"
	"math/rand/v2"
	"os"
	"testing"

	"golang.org/x/sys/unix"

	"topicfs/internal/data/format"
	"topicfs/internal/data/record"
	"topicfs/internal/data/vector"
)

// wantSame runs work with the vector loops and without them.
func wantSame(t *testing.T, work func() []byte) {
	t.Helper()
	if !vector.Enabled {
		t.Skip("this processor has no AVX2")
	}
	fast := work()
	vector.Enabled = false
	defer func() { vector.Enabled = true }()
	if portable := work(); !bytes.Equal(fast, portable) {
		t.Fatalf("the vector loops gave\n%.2000q\nand the portable ones\n%.2000q", fast, portable)
	}
}

// fence is memory between two pages that cannot be touched, so that a loop which strays there crashes the test.
type fence []byte

func newFence(t testing.TB) fence {
	page := os.Getpagesize()
	memory, err := unix.Mmap(-1, 0, 1<<20+2*page, unix.PROT_NONE, unix.MAP_ANON|unix.MAP_PRIVATE)
	if err == nil {
		err = unix.Mprotect(memory[page:page+1<<20], unix.PROT_READ|unix.PROT_WRITE)
	}
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = unix.Munmap(memory) })
	return memory[page : page+1<<20 : page+1<<20]
}

func (f fence) last(size int) []byte { return f[len(f)-min(size, len(f)):] }

func (f fence) endingIn(data []byte) []byte {
	dst := f.last(len(data))
	copy(dst, data)
	return dst
}

func randomLines(random *rand.Rand, count, longest int) (lines []byte) {
	const letters = "abcdefghijklmnopqrstuvwxyz0123456789 \"\\\x00\x1f\x7f\x80\xff"
	for range count {
		kinds := 1 + random.IntN(len(letters))
		for range random.IntN(longest) {
			lines = append(lines, letters[random.IntN(kinds)])
		}
		lines = append(lines, '\n')
	}
	return lines
}

func frame(t testing.TB, lines []byte, target int) []byte {
	var b record.Builder
	b.Reset(record.Limits{Target: target, Max: record.MaxSize})
	if err := b.AddLines(lines, 7); err != nil {
		t.Fatal(err)
	}
	batches, _ := b.Finish()
	return batches
}

func FuzzFramingAgreesWithItsTwin(f *testing.F) {
	random := rand.New(rand.NewPCG(1, 2))
	f.Add(randomLines(random, 9000, 3), uint32(1<<20))
	f.Add(randomLines(random, 50, 9000), uint32(1<<20))
	for range 50 {
		f.Add(randomLines(random, 200, 1+random.IntN(200)), random.Uint32N(20_000))
	}
	in, out := newFence(f), newFence(f)
	f.Fuzz(func(t *testing.T, lines []byte, room uint32) {
		lines = in.endingIn(lines)
		vector.FrameLines(out.last(int(room)), lines, 0)
		wantSame(t, func() []byte { return frame(t, lines, int(room)) })
	})
}

func FuzzUnframingAgreesWithItsTwin(f *testing.F) {
	random := rand.New(rand.NewPCG(3, 4))
	f.Add(frame(f, randomLines(random, 9000, 3), 1<<20), uint32(1<<20))
	for range 500 {
		var b record.Builder
		b.Reset(record.Limits{Target: 1 << 20, Max: 1 << 20})
		pause := random.Int64N(1<<random.IntN(46)) + 1
		for line := range bytes.Lines(randomLines(random, 80, 1+random.IntN(100))) {
			if err := b.Add(&record.Record{Value: line[1:]}, random.Int64N(pause)); err != nil {
				f.Fatal(err)
			}
		}
		batch, _ := b.Finish()
		for range random.IntN(8) {
			batch[record.HeaderSize+random.IntN(len(batch)-record.HeaderSize)] ^= 1 << random.IntN(8)
		}
		f.Add(batch, random.Uint32N(10_000))
	}
	in, out := newFence(f), newFence(f)
	f.Fuzz(func(t *testing.T, data []byte, room uint32) {
		batch, ok := record.Split(in.endingIn(data))
		if !ok || batch.Codec() != record.None {
			return
		}
		wantSame(t, func() []byte {
			var d record.Decoder
			d.Reset(batch)
			dst := out.last(int(room))
			n, _ := d.CopyLines(dst)
			lines := bytes.Clone(dst[:n])
			for r := new(record.Record); d.Next(r); {
				lines = format.Text.Render(lines, r)
			}
			if d.Err() != nil {
				return append(lines, d.Err().Error()...)
			}
			return lines
		})
	})
}

func FuzzQuotingAgreesWithItsTwin(f *testing.F) {
	random := rand.New(rand.NewPCG(5, 6))
	for range 500 {
		f.Add(bytes.TrimSuffix(randomLines(random, 1, 200), []byte("\n")), uint16(random.IntN(600)))
	}
	in, out := newFence(f), newFence(f)
	f.Fuzz(func(t *testing.T, value []byte, room uint16) {
		for _, value := range [][]byte{value, in.endingIn(value)} {
			wantSame(t, func() []byte {
				return bytes.Clone(format.JSONL.Render(out.last(int(room))[:0], &record.Record{Value: value}))
			})
		}
	})
}

func FuzzCRCAgreesWithItsTwin(f *testing.F) {
	random := rand.New(rand.NewPCG(7, 8))
	for count := range 100 {
		f.Add(randomLines(random, count, 200), random.Uint32())
	}
	table := crc32.MakeTable(crc32.Castagnoli)
	in := newFence(f)
	f.Fuzz(func(t *testing.T, data []byte, before uint32) {
		data = in.endingIn(data)
		got, read := vector.AddToCRC(before, data)
		if want := crc32.Update(before, table, data[:read]); got != want {
			t.Fatalf("the CRC of %d bytes is %x, not %x", read, got, want)
		}
	})
}

func TestEachLoopDoesNearlyAllOfAnOrdinaryJob(t *testing.T) {
	if !vector.Enabled {
		t.Skip("this processor has no AVX2")
	}
	line := append(bytes.Repeat([]byte(`say "hi" `), 11), '\n')
	records, dst := make([]byte, 1<<16), make([]byte, 1<<16)
	size, _, framed := vector.FrameLines(records, bytes.Repeat(line, 100), 0)
	_, _, unframed := vector.UnframeLines(dst, records[:size], 0, framed)
	_, quoted := vector.QuotePrintable(dst, line)
	if framed < 99 || unframed < 98 || quoted != len(line)-1 {
		t.Errorf("of 100 lines, %d were framed and %d unframed; %d bytes of one were quoted", framed, unframed, quoted)
	}
}
