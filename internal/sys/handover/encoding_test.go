package handover

import (
	"math"
	"testing"
	"time"
)

func TestFieldsCanComeAndGo(t *testing.T) {
	type earlier struct {
		Name    string    `cbor:"name"`
		Dropped []int     `cbor:"dropped"`
		ID      uint64    `cbor:"id"`
		At      time.Time `cbor:"at"`
	}
	type later struct {
		At      time.Time `cbor:"at"`
		Added   bool      `cbor:"added"`
		Renamed uint64    `cbor:"id"`
		Name    string    `cbor:"name"`
	}
	at := time.Unix(-5, 7)
	var got later
	err := Decode(Encode(earlier{"\xff", []int{1}, math.MaxUint64, at}), &got)
	if err != nil || !got.At.Equal(at) || got.Added || got.Renamed != math.MaxUint64 || got.Name != "\xff" {
		t.Errorf("read %+v, %v", got, err)
	}
}

func TestPointerToZeroIsNotReadAsNil(t *testing.T) {
	type position struct {
		Next int64 `cbor:"next,omitempty"`
	}
	type saved struct {
		Position *position `cbor:"position,omitempty"`
		Turn     *uint32   `cbor:"turn,omitempty"`
		Absent   *position `cbor:"absent,omitempty"`
	}
	var got saved
	err := Decode(Encode(saved{Position: new(position), Turn: new(uint32)}), &got)
	if err != nil || got.Position == nil || got.Turn == nil || got.Absent != nil {
		t.Errorf("read %+v, %v", got, err)
	}
}

func TestNumbersAreReadAsAStruct(t *testing.T) {
	type numbers struct {
		Signed   int64  `cbor:"signed,omitempty"`
		Unsigned uint64 `cbor:"a_name_of_the_most_size,omitempty"`
		Absent   int    `cbor:"absent,omitempty"`
	}
	var encoded Numbers
	for _, want := range []numbers{{}, {1, 1, 0}, {-1, 24, 0}, {math.MinInt64, math.MaxUint64, 0}, {math.MaxInt64, 1 << 63, 0}} {
		encoded = NewNumbers(encoded).Int("signed", want.Signed).Uint("a_name_of_the_most_size", want.Unsigned)
		var got numbers
		if err := Decode(encoded, &got); err != nil || got != want {
			t.Errorf("%+v was read as %+v: %v", want, got, err)
		}
	}
}
