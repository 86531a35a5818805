package record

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
	t.base = old.FirstOffset()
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
	be.PutUint64(b.buf, uint64(t.base))
	be.PutUint16(b.buf[atAttributes:], attributes)
	be.PutUint32(b.buf[atLastDelta:], uint32(old.LastOffset()-t.base))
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
	b.tally.Records++
}

// Finish returns the batch, which is valid until the next Begin, and whether it fits MaxSize uncompressed.
func (t *Trimmer) Finish() (Batch, bool) {
	fits := len(t.builder.buf) <= MaxSize
	return t.builder.finishBatch(t.compression), fits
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
