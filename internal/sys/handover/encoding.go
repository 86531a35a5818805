package handover

import (
	"fmt"
	"math"

	"github.com/fxamacker/cbor/v2"
)

// Strings may hold any bytes, since file names do. Neither call fails with these fixed options.
var (
	encoding, _ = cbor.EncOptions{Time: cbor.TimeRFC3339Nano}.EncMode()
	decoding, _ = cbor.DecOptions{UTF8: cbor.UTF8DecodeInvalid, MaxArrayElements: math.MaxInt32, MaxMapPairs: math.MaxInt32}.DecMode()
)

// Encode returns a value's bytes. It panics for a type that cannot be saved, such as a channel.
func Encode(value any) []byte {
	bytes, err := encoding.Marshal(value)
	if err != nil {
		panic(fmt.Errorf("cannot save a %T: %w", value, err))
	}
	return bytes
}

// Decode fills the value that into points to.
func Decode(bytes []byte, into any) error { return decoding.Unmarshal(bytes, into) }

// Load returns a key's value. It reports false if there is none, or if it is not of that type.
func Load[T any](s Store, key Key) (value T, found bool) {
	bytes := s.Get(key)
	found = bytes != nil && Decode(bytes, &value) == nil
	return value, found
}

// LoadList returns the values that Put and Append have given a key.
func LoadList[T any](s Store, key Key) (values []T, err error) {
	for bytes := s.Get(key); len(bytes) > 0; {
		var value T
		if bytes, err = decoding.UnmarshalFirst(bytes, &value); err != nil {
			return nil, err
		}
		values = append(values, value)
	}
	return values, nil
}
