package partition

import (
	"cmp"
	"iter"
	"sync"
	"time"

	"topicfs/internal/data/admit"
	"topicfs/internal/data/record"
	"topicfs/internal/syntax/settings"
)

const (
	// Records are put into batches of about these sizes. A larger batch has less overhead and compresses
	// better, but slows a seek, which reads and checks a whole one.
	plainBatchSize      = 8 << 10
	compressedBatchSize = 128 << 10

	// A large append is encoded in chunks of about these sizes. A plain one stays in the processor's cache
	// until it is written, and a compressed one makes one batch.
	plainChunkSize      = 256 << 10
	compressedChunkSize = 104 << 10
	maxChunks           = 8
)

func batchLimits(set *settings.Settings) record.Limits {
	compression := admit.Compression(set)
	limits := record.Limits{Target: plainBatchSize, Max: int(set.MaxMessageBytes), Codec: compression.Codec, Level: compression.Level}
	if limits.Codec != record.None {
		limits.Target = compressedBatchSize
	}
	limits.Target = min(limits.Target, int(set.SegmentBytes))
	return limits
}

// chunk names one of count equal pieces of a large append.
type chunk struct{ index, count int }

// rangeIn returns the chunk's share of an input that has size elements.
func (c chunk) rangeIn(size int) (from, to int) {
	return size * c.index / c.count, size * (c.index + 1) / c.count
}

// encodeFunc adds one chunk's records to b. Those that have no timestamp get stamp.
type encodeFunc func(b *record.Builder, chunk chunk, set *settings.Settings, stamp int64) error

// encoding holds one chunk of an append as batches, up to the first record that the topic refused.
// Another goroutine may be filling it until busy is done.
type encoding struct {
	builder record.Builder
	refusal error
	busy    sync.WaitGroup
}

var encodings = sync.Pool{New: func() any { return new(encoding) }}

func (e *encoding) fill(encode encodeFunc, chunk chunk, set *settings.Settings, stamp int64) {
	e.builder.Reset(batchLimits(set))
	e.refusal = encode(&e.builder, chunk, set, stamp)
	e.builder.Finish()
}

func countChunks(size, each int) int { return min(max((size+each/2)/each, 1), maxChunks) }

// encodeChunks yields an append's chunks in order. Each is valid until the next is asked for.
func encodeChunks(size int, encode encodeFunc, set *settings.Settings, stamp int64) iter.Seq[*encoding] {
	return func(yield func(*encoding) bool) {
		if count := countChunks(size, compressedChunkSize); count > 1 && batchLimits(set).Codec != record.None {
			encodeSideBySide(count, encode, set, stamp, yield)
			return
		}
		// Without compression, waking another core and moving the bytes to it cost more than it would save.
		e := encodings.Get().(*encoding)
		defer encodings.Put(e)
		count := countChunks(size, plainChunkSize)
		for i := range count {
			e.fill(encode, chunk{i, count}, set, stamp)
			if !yield(e) {
				return
			}
		}
	}
}

func encodeSideBySide(count int, encode encodeFunc, set *settings.Settings, stamp int64, yield func(*encoding) bool) {
	chunks := make([]*encoding, count)
	for i := range chunks {
		e := encodings.Get().(*encoding)
		e.busy.Go(func() { e.fill(encode, chunk{i, count}, set, stamp) })
		chunks[i] = e
	}
	isWanted := true
	for _, e := range chunks {
		e.busy.Wait()
		isWanted = isWanted && yield(e)
		encodings.Put(e)
	}
}

// encodeAndWrite stores the records that encode gives, up to the first that it refuses.
func (w Writer) encodeAndWrite(needed Need, encode encodeFunc) (stored record.Tally, err error) {
	a := w.p.appender
	err = w.run(needed, func(set *settings.Settings, now time.Time) error {
		stamp := a.stampAt(now)
		a.lastStamp.Store(stamp)
		for e := range encodeChunks(needed.Bytes, encode, set, stamp) {
			buf, batches := e.builder.Finish()
			n, err := w.write(buf, batches, set, now)
			for _, batch := range batches[:n] {
				stored.Records += batch.Records
				stored.ValueBytes += batch.ValueBytes
			}
			if err := cmp.Or(err, e.refusal); err != nil {
				return err
			}
		}
		return nil
	})
	return stored, err
}
