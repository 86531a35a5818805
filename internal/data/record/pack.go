package record

import "bytes"

// Packer joins consecutive small batches into large ones, and compresses those. Each record keeps its offset,
// its timestamp and its bytes, and no batch is ever split. It is not safe for concurrent use.
type Packer struct {
	limits  Limits
	emit    func(Batch, Tally) error
	decoder Decoder
	scratch []byte

	// These describe the batch that is being put together, which exists while isOpen is set.
	isOpen     bool
	joined     Trimmer
	traits     Traits
	lastOffset int64
	maxTime    int64
}

// NewPacker returns a packer that hands each finished batch to emit, which must not keep it.
func NewPacker(limits Limits, emit func(Batch, Tally) error) *Packer {
	limits.Target = min(limits.Target, limits.Max)
	return &Packer{limits: limits, emit: emit}
}

// Traits is what a batch's header says of all its records, apart from their offsets and timestamps. Only
// batches with equal traits can be joined.
type Traits struct {
	flags         uint16
	leaderEpoch   int32
	deleteHorizon int64
	appendTime    int64
	// transaction is set only for a transactional batch. Any other producer id says nothing of the records.
	transaction Producer
}

// Traits returns what packing must keep of the batch's header.
func (b Batch) Traits() Traits {
	t := Traits{flags: b.attributes() &^ codecBits, leaderEpoch: b.LeaderEpoch(), deleteHorizon: b.DeleteHorizon()}
	if t.flags&flagLogAppendTime != 0 {
		t.appendTime = b.MaxTimestamp()
	}
	if b.Transactional() {
		t.transaction = b.Producer()
	}
	return t
}

// MayBePacked reports whether a Packer could have made the batch from several others.
func (b Batch) MayBePacked() bool {
	return b.Magic() == 2 && !b.Control() && (b.Transactional() || !b.IsIdempotent())
}

// Takes reports whether Add can make a batch smaller. Any other batch is to stay as it is, after a Flush.
func (p *Packer) Takes(b Batch) bool {
	switch {
	case b.Magic() < 2 || b.Control() || b.Count() <= 0:
		return false
	case b.Codec() == None:
		return p.limits.Codec != None || len(b) < p.limits.Target/2
	}
	return p.wasCompressedHere(b)
}

// wasCompressedHere reports whether b is a small batch that an append has compressed, and not its producer.
// Nothing in a batch says who did, so it looks whether compressing the records again gives the very same bytes.
func (p *Packer) wasCompressedHere(b Batch) bool {
	if b.Codec() != p.limits.Codec || len(b) >= p.limits.Target/2 || !p.decoder.ResetWithin(b, SmallRoom) {
		return false
	}
	plain := p.decoder.rest
	if len(plain) == 0 || len(plain) >= p.limits.Target/2 {
		return false
	}
	p.scratch = Compression{p.limits.Codec, p.limits.Level}.compress(p.scratch, plain)
	return bytes.Equal(p.scratch, b[HeaderSize:])
}

// compression tries harder than an append does, since no writer waits for it. A zstd level below the default
// says that speed matters more, and is kept.
func (p *Packer) compression() Compression {
	const zstdDefault, zstdThorough = 3, 7
	c := Compression{p.limits.Codec, p.limits.Level}
	if c.Codec == Zstd && c.Level >= zstdDefault {
		c.Level = max(c.Level, zstdThorough)
	}
	return c
}

// Add takes the log's next batch. Unless that is part of a transaction, it loses its producer id.
func (p *Packer) Add(b Batch) error {
	p.decoder.Reset(b)
	if p.isOpen && !p.canJoin(b) {
		if err := p.Flush(); err != nil {
			return err
		}
	}
	if !p.isOpen {
		p.isOpen = true
		p.traits = b.Traits()
		p.maxTime = NoTimestamp
		p.joined.Begin(b, b.DeleteHorizon())
	}
	var r Record
	for p.decoder.Next(&r) {
		p.joined.Add(&r)
	}
	p.lastOffset = b.LastOffset()
	p.maxTime = max(p.maxTime, b.MaxTimestamp())
	return nil
}

// Undecodable says why Add could not read all of the last batch, or returns nil. The packer's output is then incomplete.
func (p *Packer) Undecodable() error { return p.decoder.Err() }

// canJoin reports whether b, which the decoder has open, can go into the batch that is being put together.
func (p *Packer) canJoin(b Batch) bool {
	// A record grows a little, since its offset and timestamp then count from those of an earlier one.
	const mostGrowth = 16
	size := len(p.joined.builder.buf) + len(p.decoder.rest) + mostGrowth*int(b.Count())
	// A broker works out a producer's sequence numbers from the offsets, so a gap would change them.
	keepsSequence := !b.Transactional() || b.FirstOffset() == p.lastOffset+1
	return size <= p.limits.Target && b.Traits() == p.traits && keepsSequence
}

// Flush finishes the batch that is being put together, if there is one.
func (p *Packer) Flush() error {
	if !p.isOpen {
		return nil
	}
	p.isOpen = false
	b := &p.joined.builder
	p.joined.cover(p.joined.base, p.lastOffset)
	if !Batch(b.buf).Transactional() {
		clearProducer(b.buf)
	}
	b.maxTime = p.maxTime // Retention goes by the headers, so their word stands even if the records differ.
	return p.emit(b.finishBatch(p.compression()), b.tally)
}

// Release gives back the packer's memory.
func (p *Packer) Release() { p.decoder.Release() }
