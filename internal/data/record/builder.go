package record

import (
	"bytes"
	"encoding/binary"
	"syscall"

	"topicfs/internal/sys/fault"
)

// Limits says how a Builder cuts batches.
type Limits struct {
	// Target is the size at which batches are cut. Only a batch of one record may exceed it.
	Target int
	// Max is the size that no batch may exceed.
	Max int
	// Codec compresses each batch, after it is cut, unless that would not shrink it. Level is as in Compression.
	Codec Codec
	Level int
}

// Built describes one finished batch in a Builder's buffer.
type Built struct {
	Size int
	// Span is how many offsets the batch covers.
	Span int64
	Tally
}

// Builder encodes records into consecutive v2 batches in one reused buffer. The batches have no offsets
// yet. It is not safe for concurrent use.
type Builder struct {
	limits  Limits
	buf     []byte
	built   []Built
	scratch []byte

	start             int // position in buf of the open batch, which exists while tally has records
	tally             Tally
	baseTime, maxTime int64
}

// Reset empties the builder and keeps its memory.
func (b *Builder) Reset(limits Limits) {
	limits.Target = min(limits.Target, limits.Max)
	*b = Builder{limits: limits, buf: b.buf[:0], built: b.built[:0], scratch: b.scratch}
}

// Add encodes r with the given timestamp.
func (b *Builder) Add(r *Record, timestamp int64) error {
	body := bodySize(r, timestamp-b.baseTime, b.tally.Records)
	if !b.fits(body) {
		body = bodySize(r, 0, 0)
		if err := b.begin(body, timestamp); err != nil {
			return err
		}
	}
	b.buf = appendRecord(b.buf, r, body, timestamp-b.baseTime, b.tally.Records)
	b.maxTime = max(b.maxTime, timestamp)
	b.tally.addDated(r, timestamp)
	return nil
}

// AddLines encodes each line that ends in a newline as a record's value. It is faster than calling Add for
// each, because these records have no key and share one timestamp.
func (b *Builder) AddLines(lines []byte, timestamp int64) error {
	for {
		if b.tally.Records > 0 && b.baseTime == timestamp {
			lines = b.addShortLines(lines)
		}
		n := bytes.IndexByte(lines, '\n')
		if n < 0 {
			return nil
		}
		if err := b.Add(&Record{Value: lines[:n]}, timestamp); err != nil {
			return err
		}
		lines = lines[n+1:]
	}
}

// Finish returns the batches. They are valid until the next Reset.
func (b *Builder) Finish() ([]byte, []Built) {
	b.end()
	return b.buf, b.built
}

func (b *Builder) fits(body int) bool {
	return b.tally.Records > 0 && len(b.buf)-b.start+binary.MaxVarintLen32+body <= b.limits.Target
}

// begin opens a batch for a record with a body of the given size.
func (b *Builder) begin(body int, timestamp int64) error {
	b.end()
	if size := HeaderSize + varintSize(int64(body)) + body; size > b.limits.Max {
		return TooLarge(size, b.limits.Max)
	}
	b.start = len(b.buf)
	b.baseTime = timestamp
	b.maxTime = timestamp
	b.buf = appendHeader(b.buf)
	return nil
}

// TooLarge is the refusal of a batch of the given size.
func TooLarge(size, limit int) error {
	return fault.New(syscall.EMSGSIZE, "it takes %d bytes as a batch, and max.message.bytes is %d; raise that in the topic's config", size, limit)
}

// appendHeader appends the header of a v2 batch with no producer id, epoch or sequence.
func appendHeader(dst []byte) []byte {
	var header [HeaderSize]byte
	header[atMagic] = 2
	clearProducer(header[:])
	return append(dst, header[:]...)
}

// clearProducer sets the producer id, epoch and sequence number in a v2 header to -1.
func clearProducer(header []byte) {
	for i := atProducerID; i < atCount; i++ {
		header[i] = 0xff
	}
}

func (b *Builder) end() {
	if b.tally.Records == 0 {
		return
	}
	be.PutUint32(b.buf[b.start+atLastDelta:], uint32(b.tally.Records-1))
	batch := b.finishBatch(Compression{b.limits.Codec, b.limits.Level})
	b.built = append(b.built, Built{Size: len(batch), Span: b.tally.Records, Tally: b.tally})
	b.tally = Tally{}
}

func (b *Builder) finishBatch(c Compression) Batch {
	batch := b.compress(c)
	be.PutUint64(batch[atBaseTime:], uint64(b.baseTime))
	be.PutUint64(batch[atMaxTime:], uint64(b.maxTime))
	be.PutUint32(batch[atCount:], uint32(b.tally.Records))
	batch.seal()
	return batch
}

// compress compresses the open batch in place if that shrinks it, and returns it.
func (b *Builder) compress(c Compression) Batch {
	if c.Codec != None {
		records := b.buf[b.start+HeaderSize:]
		b.scratch = c.compress(b.scratch, records)
		if len(b.scratch) < len(records) {
			b.buf = append(b.buf[:b.start+HeaderSize], b.scratch...)
			b.buf[b.start+atAttributes+1] |= byte(c.Codec)
		}
	}
	return b.buf[b.start:]
}
