package record

import (
	"bytes"
	"encoding/binary"
	"errors"
)

// Our decompressors take more than Kafka's and librdkafka's do. A batch that only we could read would stop
// every client at its offset, so the checks here keep it out of the log.

// Portable returns why Kafka or its clients could not read the batch once it has new offsets, or nil if they
// could. The batch must have passed Inspect.
func (d *Decoder) Portable(b Batch) error {
	payload := []byte(b[min(HeaderSize, len(b)):])
	if b.Magic() < 2 {
		_, payload, _ = b.legacyFields()
		if b.Codec() != None {
			d.Reset(b)
			if d.err == nil && StoredOffset(d.rest) != 0 {
				return errors.New("the offsets inside a v1 wrapper must count from 0")
			}
		}
	}
	switch b.Codec() {
	case Snappy:
		return checkSnappy(payload)
	case LZ4:
		return checkLZ4(payload)
	default:
		return nil
	}
}

func checkSnappy(payload []byte) error {
	blocks, ok := snappyBlocks(payload)
	if !ok {
		return errors.New("its Snappy blocks are followed by other bytes")
	}
	for _, block := range blocks {
		if isS2(block) {
			return errors.New("it is compressed with S2, which Kafka's clients cannot read; use plain Snappy")
		}
	}
	return nil
}

// isS2 reports whether a block has a copy from the distance 0. S2 gives that a meaning, and Snappy forbids it.
func isS2(block []byte) bool {
	const literal, nearCopy, copy2, longLiteral = 0, 1, 2, 60
	_, i := binary.Uvarint(block)
	for i > 0 && i+1 < len(block) {
		kind, size := block[i]&3, int(block[i]>>2)
		switch {
		case kind == literal && size < longLiteral:
			i += 2 + size
		case kind == literal: // The length follows the tag, in 1 to 4 bytes.
			var length [4]byte
			width := copy(length[:size-longLiteral+1], block[i+1:])
			i += 2 + width + int(binary.LittleEndian.Uint32(length[:]))
		case kind == nearCopy && block[i]>>5 == 0 && block[i+1] == 0:
			return true
		case kind == nearCopy:
			i += 2
		case kind == copy2:
			i += 3
		default:
			i += 5
		}
	}
	return false
}

// checkLZ4 wants exactly one frame of the current format, with blocks that can be read alone.
func checkLZ4(payload []byte) error {
	const magic, hasDictionary, hasChecksum, hasBlockChecksums, uncompressed = "\x04\x22\x4d\x18", 0x01, 0x04, 0x10, 1 << 31
	if len(payload) < lz4HeaderSize || !bytes.HasPrefix(payload, []byte(magic)) {
		return errors.New("it is not in LZ4's current frame format, the only one that Kafka's clients read")
	}
	flags := payload[atLZ4Flags]
	if flags&lz4Independent == 0 || flags&hasDictionary != 0 {
		return errors.New("its LZ4 blocks depend on each other or on a dictionary, which Kafka cannot read")
	}
	sizeIf := func(flag byte, size int) int {
		if flags&flag == 0 {
			return 0
		}
		return size
	}
	for i := lz4HeaderSize + sizeIf(lz4HasSize, 8); i+4 <= len(payload); {
		size := int(binary.LittleEndian.Uint32(payload[i:]) &^ uncompressed)
		i += 4
		if size == 0 && i+sizeIf(hasChecksum, 4) == len(payload) {
			return nil
		}
		if size == 0 {
			break
		}
		i += size + sizeIf(hasBlockChecksums, 4)
	}
	return errors.New("it is not one whole LZ4 frame, and Kafka's clients read no other")
}
