package partition

import (
	"bytes"
	"cmp"
	"slices"
	"sync"
	"time"

	"topicfs/internal/data/admit"
	"topicfs/internal/data/record"
	"topicfs/internal/syntax/settings"
)

// The sizes that batches are cut to. A larger batch has less overhead and compresses
// better, but slows a seek, which reads and checks a whole one.
const (
	plainBatchSize      = 8 << 10
	compressedBatchSize = 128 << 10

	// A large append is encoded in chunks of about this size, side by side, and the
	// first are written meanwhile.
	chunkSize = 104 << 10
	maxChunks = 8
)

func batchLimits(set *settings.Settings) record.Limits {
	limits := record.Limits{Target: plainBatchSize, Max: int(set.MaxMessageBytes), Codec: record.CodecNamed(set.Compression)}
	if limits.Codec != record.None {
		limits.Target = compressedBatchSize
	}
	limits.Target = min(limits.Target, int(set.SegmentBytes))
	return limits
}

var encodings = sync.Pool{New: func() any { return new(encoding) }}

// Append stores records at the end and returns how many it stored, which are
// the first ones. A record without a timestamp gets the time of the append.
func (w Writer) Append(records ...record.Record) (int, error) {
	stored, err := w.p.appender.build(needOfRecords(records), w.observer, func(b *record.Builder, chunk chunk, set *settings.Settings, stamp int64) error {
		from, to := chunk.of(len(records))
		return admit.Records(b, records[from:to], set, stamp)
	})
	return int(stored.Records), err
}

// AppendLines stores each line that ends in a newline as the value of a record.
// It returns how many bytes of lines it stored, and how many records they made.
func (w Writer) AppendLines(lines []byte) (size, records int, err error) {
	storedSize := len(lines)
	if w.p.store.Quota != (noQuota{}) { // Only a quota needs the size so exactly.
		storedSize += framing * bytes.Count(lines, []byte{'\n'})
	}
	stored, err := w.p.appender.build(Need{Bytes: storedSize}, w.observer, func(b *record.Builder, chunk chunk, set *settings.Settings, stamp int64) error {
		// Each line goes to the chunk that has its newline.
		from, to := chunk.of(len(lines))
		return admit.Lines(b, lines[bytes.LastIndexByte(lines[:from], '\n')+1:to], set, stamp)
	})
	return int(stored.ValueBytes + stored.Records), int(stored.Records), err
}

// MaxRecordBytes returns max.message.bytes, which no record's size reaches.
func (w Writer) MaxRecordBytes() int { return int(w.p.dir.Settings().MaxMessageBytes) }

// chunk says which of count equal pieces of an append is meant.
type chunk struct{ index, count int }

func (c chunk) of(size int) (from, to int) {
	return size * c.index / c.count, size * (c.index + 1) / c.count
}

type encoder func(b *record.Builder, chunk chunk, set *settings.Settings, stamp int64) error

// encoding is one chunk as batches, up to the first record that was refused. It belongs
// to the goroutine that encodes it until busy is done, and then to the append.
type encoding struct {
	builder record.Builder
	refusal error
	busy    sync.WaitGroup
}

func (e *encoding) run(encode encoder, chunk chunk, set *settings.Settings, stamp int64) {
	e.builder.Reset(batchLimits(set))
	e.refusal = encode(&e.builder, chunk, set, stamp)
	e.builder.Finish()
}

// encodeAhead starts on all chunks but the first. Without compression one helper keeps ahead of the
// writing, and more would only take the writer's core.
func encodeAhead(chunks []*encoding, encode encoder, set *settings.Settings, stamp int64) {
	helpers := len(chunks) - 1
	if batchLimits(set).Codec == record.None {
		helpers = 1
	}
	for _, e := range chunks[1:] {
		e.busy.Add(1)
	}
	for first := 1; first <= helpers; first++ {
		go func() {
			for i := first; i < len(chunks); i += helpers {
				chunks[i].run(encode, chunk{i, len(chunks)}, set, stamp)
				chunks[i].busy.Done()
			}
		}()
	}
}

// stampAt returns the time to give to records. That stands still through a small step back of the clock,
// which keeps the records in order of date. After a large one, the earlier dates were the wrong ones.
func (a *appender) stampAt(now time.Time) int64 {
	const longestStandstillMs = 60_000
	if last := a.lastStamp.Load(); last-now.UnixMilli() <= longestStandstillMs {
		return max(last, now.UnixMilli())
	}
	return now.UnixMilli()
}

// build takes mu, and stores the records that encode gives, up to the first that it refuses.
// Their size decides how many chunks are encoded side by side.
func (a *appender) build(needed Need, observer Observer, encode encoder) (stored record.Tally, err error) {
	var all [maxChunks]*encoding
	chunks := all[:min(max(1, (needed.Bytes+chunkSize/2)/chunkSize), maxChunks)]
	for i := range chunks {
		chunks[i] = encodings.Get().(*encoding)
	}
	err = a.runAppend(needed, observer, func(set *settings.Settings, now time.Time) error {
		stamp := a.stampAt(now)
		a.lastStamp.Store(stamp)
		if len(chunks) > 1 {
			encodeAhead(slices.Clone(chunks), encode, set, stamp)
		}
		chunks[0].run(encode, chunk{0, len(chunks)}, set, stamp)
		for _, e := range chunks {
			e.busy.Wait()
			buf, batches := e.builder.Finish()
			a.assignOffsets(buf, batches)
			n, err := a.write(buf, batches, set, now)
			for _, batch := range batches[:n] {
				stored.Records += batch.Records
				stored.ValueBytes += batch.ValueBytes
			}
			if err = cmp.Or(err, e.refusal); err != nil {
				return err
			}
		}
		return nil
	})
	for _, e := range chunks {
		e.busy.Wait()
		encodings.Put(e)
	}
	return stored, err
}
