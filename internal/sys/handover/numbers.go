package handover

import "encoding/binary"

// Numbers is a struct of whole numbers that is being encoded, field by field. Decode reads it like any other.
// It is for what each write or open saves, where Encode's reflection would take as long as storing a line does.
type Numbers []byte

// These are CBOR's first bytes of an item. A map or a text adds its length, which must be under 24.
const (
	mapItem      = 0xa0
	textItem     = 0x60
	positiveItem = 0x1b
	negativeItem = 0x3b
)

// NewNumbers returns a struct with no fields. It takes over the memory of old, which may be nil.
func NewNumbers(old Numbers) Numbers {
	if old == nil {
		old = make(Numbers, 0, 96)
	}
	return append(old[:0], mapItem)
}

// Uint adds a field. A struct has at most 23, and a name has at most 23 bytes.
func (n Numbers) Uint(name string, value uint64) Numbers { return n.add(name, positiveItem, value) }

// Int is Uint for a field that has a sign.
func (n Numbers) Int(name string, value int64) Numbers {
	if value < 0 {
		return n.add(name, negativeItem, uint64(-1-value))
	}
	return n.Uint(name, uint64(value))
}

func (n Numbers) add(name string, item byte, value uint64) Numbers {
	n[0]++
	n = append(n, textItem+byte(len(name)))
	n = append(n, name...)
	return binary.BigEndian.AppendUint64(append(n, item), value)
}
