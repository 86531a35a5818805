package record

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"reflect"
	"testing"
)

func TestAddLinesEncodesAsAddDoes(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for _, longest := range []int{2, 70, 9000} {
		var text []byte
		var fast, plain Builder
		limits := Limits{Target: MaxSize, Max: MaxSize}
		fast.Reset(limits)
		plain.Reset(limits)
		for range min(9000, 1<<22/longest) {
			line := bytes.Repeat([]byte{'x'}, random.IntN(longest))
			text = append(append(text, line...), '\n')
			if err := plain.Add(&Record{Value: line}, 7); err != nil {
				t.Fatal(err)
			}
		}
		if err := fast.AddLines(text, 7); err != nil {
			t.Fatal(err)
		}
		got, gotBuilt := fast.Finish()
		want, wantBuilt := plain.Finish()
		if !bytes.Equal(got, want) || gotBuilt[0] != wantBuilt[0] {
			t.Errorf("lines of up to %d bytes: AddLines gave %+v, Add %+v, or other bytes", longest, gotBuilt, wantBuilt)
		}
	}
}

func FuzzCopyLinesAgreesWithNext(f *testing.F) {
	var b Builder
	b.Reset(Limits{Target: MaxSize, Max: MaxSize})
	for i, r := range []Record{
		{Value: []byte("plain")}, {Key: []byte("k"), Value: []byte{}}, {Key: []byte("tombstone")},
		{Value: bytes.Repeat([]byte("long"), 40)}, {Value: []byte("v"), Headers: []Header{{Key: []byte("h")}}}, {Value: []byte("last")}, {Value: []byte("very last")},
	} {
		if err := b.Add(&r, int64(100*(i&^1%3))); err != nil {
			f.Fatal(err)
		}
	}
	seed, _ := b.Finish()
	for i := HeaderSize; i <= len(seed); i++ {
		for _, bit := range []byte{2, 0x80} {
			flipped := append(bytes.Clone(seed), 0)
			flipped[i] ^= bit
			f.Add(flipped, uint8(i))
		}
	}
	f.Fuzz(func(t *testing.T, data []byte, room uint8) {
		batch, ok := Split(data)
		if !ok {
			return
		}
		read := func(room []byte) (text []byte, sound bool) {
			var d Decoder
			defer d.Release()
			var r Record
			for d.Reset(batch); ; text = append(append(text, r.Value...), '\n') {
				n, _ := d.CopyLines(room)
				if text = append(text, room[:n]...); !d.Next(&r) {
					return text, d.Err() == nil
				}
			}
		}
		want, wantSound := read(nil)
		if got, sound := read(make([]byte, room)); !bytes.Equal(got, want) || sound != wantSound {
			t.Errorf("CopyLines gave %q, %v; Next alone %q, %v", got, sound, want, wantSound)
		}
	})
}

func TestCopyLinesTakesEveryShortLine(t *testing.T) {
	var text []byte
	var b Builder
	b.Reset(Limits{Target: MaxSize, Max: MaxSize})
	for i := range 300 {
		line := bytes.Repeat([]byte{'x'}, 3+i*7%150)
		text = append(append(text, line...), '\n')
		if err := b.Add(&Record{Value: line}, []int64{1000, 1000, 1005, 7, 90_000, 1 << 35}[i%6]); err != nil {
			t.Fatal(err)
		}
	}
	batch, _ := b.Finish()
	var d Decoder
	d.Reset(batch)
	room := make([]byte, len(text))
	if n, last := d.CopyLines(room); !bytes.Equal(room[:n], text) || last != 299 {
		t.Errorf("copied %d of %d bytes, up to offset %d", n, len(text), last)
	}
}

func FuzzShortRecordsDecodeAsAnyOther(f *testing.F) {
	var b Builder
	b.Reset(Limits{Target: MaxSize, Max: MaxSize})
	for i, r := range []Record{
		{Value: []byte("plain")}, {Key: []byte{}, Value: []byte{}}, {Key: bytes.Repeat([]byte("k"), 70)},
		{Key: []byte("k"), Value: bytes.Repeat([]byte("long"), 20)}, {Value: []byte("v"), Headers: []Header{{Key: []byte("h")}}}, {Value: []byte("last")},
	} {
		if err := b.Add(&r, []int64{100, 300, 99, 9000}[i%4]); err != nil {
			f.Fatal(err)
		}
	}
	seed, _ := b.Finish()
	for i := atAttributes; i < len(seed); i++ {
		for _, bit := range []byte{1, 2, 8, 0x80} {
			flipped := bytes.Clone(seed)
			flipped[i] ^= bit
			f.Add(flipped)
		}
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		batch, ok := Split(data)
		if !ok || batch.Magic() < 2 || batch.Codec() != None {
			return
		}
		var d Decoder
		var got, want Record
		for d.Reset(batch); d.left > 0; {
			short := d
			if taken, sound := short.nextShort(&got), d.nextAny(&want); taken && (!sound || !reflect.DeepEqual(short, d) || fmt.Sprintf("%#v", got.Key) != fmt.Sprintf("%#v", want.Key) || fmt.Sprint(got) != fmt.Sprint(want)) {
				t.Fatalf("the short way gave %+v, the other %+v (%v)", got, want, d.Err())
			}
		}
	})
}

func TestCopyBatchLinesStopsAtAnyChangedBit(t *testing.T) {
	var data []byte
	for i, lines := range []string{"first\n", "second\nthird\n", "fourth\n"} {
		var b Builder
		b.Reset(Limits{Target: MaxSize, Max: MaxSize})
		if err := b.AddLines([]byte(lines), 7); err != nil {
			t.Fatal(err)
		}
		batch, _ := b.Finish()
		Batch(batch).SetLastOffset([]int64{10, 12, 13}[i])
		data = append(data, batch...)
	}
	copied := func(data []byte, room int, ceiling int64) string {
		dst := make([]byte, room)
		n, run := CopyBatchLines(dst, data, 10, ceiling)
		return fmt.Sprintf("%s%d", dst[:n], run.Span)
	}
	for got, want := range map[string]string{
		copied(data, 99, 14): "first\nsecond\nthird\nfourth\n4", copied(data, 99, 13): "first\nsecond\nthird\n3", copied(data, 18, 14): "first\n1",
	} {
		if got != want {
			t.Errorf("copied %q, want %q", got, want)
		}
	}
	first, _ := Split(data)
	second, _ := Split(data[len(first):])
	for bit := range 8 * len(second) {
		changed := bytes.Clone(data)
		changed[len(first)+bit/8] ^= 1 << (bit % 8)
		if got, isEpoch := copied(changed, 99, 14), bit/8 >= atLeaderEpoch && bit/8 < atMagic; got != "first\n1" && !isEpoch {
			t.Errorf("with bit %d changed, it copied %q", bit, got)
		}
	}
}
