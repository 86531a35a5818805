package stash

import (
	"encoding/binary"
	"time"

	"topicfs/internal/sys/handover"
)

// Codec turns fields into a value, or a value back into fields. One function that lists the
// fields serves both ways, so the two cannot disagree. The zero value writes.
type Codec struct {
	data    []byte
	reading bool
}

// Reader returns a codec that fills fields from value. Past its end they become zero.
func Reader(value []byte) *Codec { return &Codec{data: value, reading: true} }

// Reading reports whether the fields are being filled.
func (c *Codec) Reading() bool { return c.reading }

// More reports whether a reader has bytes left.
func (c *Codec) More() bool { return len(c.data) > 0 }

// Take returns what has been written, and starts afresh. The result is valid until the next write.
func (c *Codec) Take() []byte {
	value := c.data
	c.data = c.data[:0]
	return value
}

type integer interface {
	~int | ~int64 | ~uint8 | ~uint32 | ~uint64 | ~uintptr
}

// Numbers carries integers.
func Numbers[T integer](c *Codec, fields ...*T) {
	for _, field := range fields {
		if !c.reading {
			c.data = binary.AppendVarint(c.data, int64(*field))
			continue
		}
		n, size := binary.Varint(c.data)
		*field, c.data = T(n), c.data[max(size, 0):]
	}
}

// Bools carries flags.
func (c *Codec) Bools(fields ...*bool) {
	for _, field := range fields {
		var n uint8
		if *field {
			n = 1
		}
		if Numbers(c, &n); c.reading {
			*field = n != 0
		}
	}
}

// String carries any bytes.
func (c *Codec) String(field *string) {
	size := len(*field)
	if Numbers(c, &size); c.reading {
		*field, c.data = string(c.data[:size]), c.data[size:]
	} else {
		c.data = append(c.data, *field...)
	}
}

// Time carries a time, without its zone.
func (c *Codec) Time(field *time.Time) {
	seconds, nanoseconds := field.Unix(), int64(field.Nanosecond())
	if Numbers(c, &seconds, &nanoseconds); c.reading {
		*field = time.Unix(seconds, nanoseconds)
	}
}

// Tagged carries a value in the encoding of package handover.
func (c *Codec) Tagged(field any) {
	var encoded string
	if !c.reading {
		encoded = string(handover.Encode(field))
	}
	if c.String(&encoded); c.reading {
		_ = handover.Decode([]byte(encoded), field)
	}
}
