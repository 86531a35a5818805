package record

import "math/rand/v2"

// A marker ends a producer's transaction. It is the one record of a control
// batch, and its key is a version and a type, both i16.
const (
	markerAbort  = 0
	markerCommit = 1
)

// Producer is who wrote a transactional batch.
type Producer struct {
	ID    int64 `json:"id"`
	Epoch int16 `json:"epoch"`
}

// Transactional reports whether the batch is part of a transaction, or ends one.
func (b Batch) Transactional() bool { return b.Magic() == 2 && b.attributes()&flagTransactional != 0 }

// Control reports whether the batch holds Kafka's own records rather than data.
func (b Batch) Control() bool { return b.Magic() == 2 && b.attributes()&flagControl != 0 }

// Producer returns who wrote a v2 batch.
func (b Batch) Producer() Producer {
	return Producer{int64(be.Uint64(b[atProducerID:])), int16(be.Uint16(b[atProducerEpoch:]))}
}

// Marker reports whether a control batch ends a transaction, and how. One that
// compaction has emptied ends nothing.
func (b Batch) Marker() (ends, aborts bool) {
	var d Decoder
	defer d.Release()
	var r Record
	d.Reset(b)
	if !d.Next(&r) || len(r.Key) < 4 {
		return false, false
	}
	kind := be.Uint16(r.Key[2:])
	return kind == markerAbort || kind == markerCommit, kind == markerAbort
}

// NewMarker returns a batch, with no offset yet, that commits or aborts p's transaction.
func NewMarker(p Producer, commits bool, timestamp int64) Batch {
	kind := byte(markerAbort)
	if commits {
		kind = markerCommit
	}
	var builder Builder
	builder.Reset(Limits{Max: MaxSize})
	// The value is a version and the coordinator's epoch.
	must(0, builder.Add(&Record{Key: []byte{0, 0, 0, kind}, Value: make([]byte, 6)}, timestamp))
	buf, _ := builder.Finish()
	b := Batch(buf)
	be.PutUint16(b[atAttributes:], flagTransactional|flagControl)
	b.SetProducer(p, -1)
	return b
}

// SetProducer makes a v2 batch an idempotent producer's, with the given first sequence number.
func (b Batch) SetProducer(p Producer, sequence int32) {
	be.PutUint64(b[atProducerID:], uint64(p.ID))
	be.PutUint16(b[atProducerEpoch:], uint16(p.Epoch))
	be.PutUint32(b[atSequence:], uint32(sequence))
	b.seal()
}

// ownProducers is the lowest producer id that topicfs gives out. Kafka's brokers count theirs up from 0, so
// the two never meet.
const ownProducers = 1 << 62

// NewProducerID returns a random id. There are too many for one to come up twice, so no counter has to be
// saved.
func NewProducerID() int64 { return ownProducers + rand.Int64N(ownProducers) }

// The lower half of topicfs's ids is for the transactions that a store's own coordinator will end. A batch that
// is copied to another partition gets this bit, since that coordinator will write no marker there.
const copiedProducers = ownProducers >> 1

// NewTransactionalID returns a random id for the transactions of a store's own coordinator.
func NewTransactionalID() int64 { return ownProducers + rand.Int64N(copiedProducers) }

// IsCoordinatedHere reports whether a transaction's producer has an id that NewTransactionalID gave.
func (p Producer) IsCoordinatedHere() bool { return p.ID >= ownProducers && p.ID&copiedProducers == 0 }

// AsCopied returns the producer that stands for p in a copy of its transactions.
func (p Producer) AsCopied() Producer { return Producer{p.ID | copiedProducers, p.Epoch} }

// SetTransaction makes a v2 batch part of p's transaction. It has no sequence number, so no retry of it is recognized.
func (b Batch) SetTransaction(p Producer) {
	b[atAttributes+1] |= flagTransactional
	b.SetProducer(p, -1)
}

// IsSequenced reports whether the batch has a producer id and a sequence number, by which a retry can be recognized.
func (b Batch) IsSequenced() bool { return b.IsIdempotent() && b.Sequence() >= 0 && !b.Control() }

// IsIdempotent reports whether the batch has a producer id.
func (b Batch) IsIdempotent() bool { return b.Magic() == 2 && b.Producer().ID >= 0 }

// HasOwnProducer reports whether the batch has an id that NewProducerID gave.
func (b Batch) HasOwnProducer() bool { return b.Magic() == 2 && b.Producer().ID >= ownProducers }

// Sequence returns the sequence number of a v2 batch's first record, or -1.
func (b Batch) Sequence() int32 { return int32(be.Uint32(b[atSequence:])) }

// AsProduced reports whether the batch is as a producer sends it: v2, with no flags but its codec and that of a transaction.
func (b Batch) AsProduced() bool {
	return b.Magic() == 2 && b.attributes()&^(codecBits|flagTransactional) == 0
}

// LeaderEpoch returns the epoch of the leader that stored the batch, or -1 if it has none.
func (b Batch) LeaderEpoch() int32 {
	if b.Magic() < 2 {
		return -1
	}
	return int32(be.Uint32(b[atLeaderEpoch:]))
}

// SetLeaderEpoch sets a v2 batch's leader epoch, which the CRC does not cover. Older formats have none.
func (b Batch) SetLeaderEpoch(epoch int32) {
	if b.Magic() >= 2 {
		be.PutUint32(b[atLeaderEpoch:], uint32(epoch))
	}
}
