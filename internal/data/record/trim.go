package record

import "math"

const flagDeleteHorizon = 0x40

// DeleteHorizon returns when compaction may drop the batch's tombstones, or
// NoTimestamp if that is not set yet.
func (b Batch) DeleteHorizon() int64 {
	if b.Magic() < 2 || b.attributes()&flagDeleteHorizon == 0 {
		return NoTimestamp
	}
	return b.BaseTimestamp()
}

// Trimmer writes a batch again with only some of its records, which keep their offsets and timestamps. An
// old format becomes v2. It is not safe for concurrent use.
type Trimmer struct {
	builder     Builder
	compression Compression
	base        int64
}

// Begin starts on a copy of old with the given delete horizon, or NoTimestamp.
func (t *Trimmer) Begin(old Batch, horizon int64) {
	b := &t.builder
	b.Reset(Limits{})
	t.compression = Compression{Codec: old.Codec()}
	var attributes uint16
	if old.Magic() == 2 {
		b.buf = append(b.buf, old[:HeaderSize]...)
		attributes = old.attributes() &^ (codecBits | flagDeleteHorizon)
	} else {
		b.buf = appendHeader(b.buf)
	}
	b.baseTime, b.maxTime = horizon, NoTimestamp
	if horizon != NoTimestamp {
		attributes |= flagDeleteHorizon
	}
	be.PutUint16(b.buf[atAttributes:], attributes)
	t.cover(old.FirstOffset(), old.LastOffset())
}

// cover sets the batch's first and last offsets. The first must not change once a record is added.
func (t *Trimmer) cover(first, last int64) {
	t.base = first
	be.PutUint64(t.builder.buf, uint64(first))
	be.PutUint32(t.builder.buf[atLastDelta:], uint32(last-first))
}

// Add keeps a record.
func (t *Trimmer) Add(r *Record) {
	b := &t.builder
	if b.tally.Records == 0 && b.baseTime == NoTimestamp {
		b.baseTime = r.Timestamp
	}
	timeDelta, offsetDelta := r.Timestamp-b.baseTime, r.Offset-t.base
	b.buf = appendRecord(b.buf, r, bodySize(r, timeDelta, offsetDelta), timeDelta, offsetDelta)
	b.maxTime = max(b.maxTime, r.Timestamp)
	b.tally.Add(r)
}

// Finish returns the batch, which is valid until the next Begin, and whether it fits MaxSize uncompressed.
func (t *Trimmer) Finish() (Batch, bool) {
	fits := len(t.builder.buf) <= MaxSize
	return t.builder.finishBatch(t.compression), fits
}

// Tail returns a copy of a v2 batch that covers only the offsets from the given one on. The batch must have
// passed Inspect.
func (d *Decoder) Tail(b Batch, from int64) (Batch, Built) {
	var t Trimmer
	t.Begin(b, b.DeleteHorizon())
	t.cover(from, b.LastOffset())
	if b.IsSequenced() { // Sequence numbers count from the first offset, and wrap at 31 bits.
		be.PutUint32(t.builder.buf[atSequence:], uint32(int64(b.Sequence())+from-b.FirstOffset())&math.MaxInt32)
	}
	d.Reset(b)
	for r := new(Record); d.Next(r); {
		if r.Offset >= from {
			t.Add(r)
		}
	}
	tail, _ := t.Finish()
	return tail, Built{Size: len(tail), Span: b.LastOffset() + 1 - from, Tally: t.builder.tally}
}

// Empty returns a batch that covers one offset and has no record. alone says that its segment has no other
// batch, and gives it the timestamp 0. Otherwise Kafka would date the segment by its file's time, send
// look-ups by time to it, and give up on finding no record there.
func Empty(offset int64, alone bool) Batch {
	b := Builder{buf: appendHeader(nil), baseTime: NoTimestamp, maxTime: NoTimestamp}
	if alone {
		b.maxTime = 0
	}
	be.PutUint64(b.buf, uint64(offset))
	return b.finishBatch(Compression{})
}
