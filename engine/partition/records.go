package partition

import (
	"bytes"
	"regexp"
	"slices"
	"sync"
	"syscall"
	"time"

	"topicfs/internal/data/admit"
	"topicfs/internal/data/record"
	"topicfs/internal/syntax/settings"
	"topicfs/internal/sys/fault"
)

// Append stores records at the end and returns how many it stored, which are the first ones.
// A record without a timestamp gets the time of the append.
func (w Writer) Append(records ...record.Record) (int, error) {
	stored, err := w.encodeAndWrite(needOfRecords(records), func(b *record.Builder, chunk chunk, set *settings.Settings, stamp int64) error {
		from, to := chunk.rangeIn(len(records))
		return admit.Records(b, records[from:to], set, stamp)
	})
	return int(stored.Records), err
}

// AppendLines stores each line that ends in a newline as the value of a record.
// It returns how many bytes of lines it stored, and how many records they made.
func (w Writer) AppendLines(lines []byte) (size, records int, err error) {
	needed := Need{Bytes: len(lines)}
	if w.p.store.Quota != (noQuota{}) { // Counting the lines takes time, and only a quota needs it.
		needed.Bytes += recordOverhead * bytes.Count(lines, []byte{'\n'})
	}
	stored, err := w.encodeAndWrite(needed, func(b *record.Builder, chunk chunk, set *settings.Settings, stamp int64) error {
		// A line that crosses from one chunk into the next belongs to the chunk that has its newline.
		from, to := chunk.rangeIn(len(lines))
		from = bytes.LastIndexByte(lines[:from], '\n') + 1
		return admit.Lines(b, lines[from:to], set, stamp)
	})
	return int(stored.ValueBytes + stored.Records), int(stored.Records), err
}

// AppendAt stores records from offset end on, and fails with [ErrEndMoved] unless that is the
// partition's end. They make one batch, so all are stored or none, even in a crash.
func (w Writer) AppendAt(end int64, records ...record.Record) error {
	a := w.p.appender
	e := encodings.Get().(*encoding)
	defer encodings.Put(e)
	return w.run(needOfRecords(records), func(set *settings.Settings, now time.Time) error {
		if actual := a.segments.LogEnd(); actual != end {
			return fault.Of(ErrEndMoved, "the end is %d, not %d, so nothing was stored", actual, end)
		}
		limits := batchLimits(set)
		limits.Target = limits.Max
		e.builder.Reset(limits)
		stamp := a.stampAt(now)
		if err := admit.Records(&e.builder, records, set, stamp); err != nil {
			return err
		}
		buf, batches := e.builder.Finish()
		if len(batches) > 1 {
			return fault.New(syscall.EMSGSIZE, "the records must fit one batch, and max.message.bytes is %d; write fewer at once, or raise that", limits.Max)
		}
		a.lastStamp.Store(stamp)
		_, err := w.write(buf, batches, set, now)
		return err
	})
}

// CheckAppend returns the error that Append would give now, and stores nothing. It allocates disk
// space for the records, so that an Append which follows at once does not find the disk full.
func (w Writer) CheckAppend(records ...record.Record) error {
	a := w.p.appender
	e := encodings.Get().(*encoding)
	defer encodings.Put(e)
	return w.p.Writer.run(needOfRecords(records), func(set *settings.Settings, now time.Time) error {
		if len(records) == 0 {
			return nil
		}
		e.builder.Reset(batchLimits(set))
		if err := admit.Records(&e.builder, records, set, a.stampAt(now)); err != nil {
			return err
		}
		buf, batches := e.builder.Finish()
		a.assignOffsets(buf, batches)
		if err := a.store.Reserve.Require(); err != nil {
			return err
		}
		seg, _, _, err := a.segmentWithRoom(buf, batches, set, now)
		if err != nil {
			return err
		}
		return seg.Allocate(len(buf))
	})
}

// MaxRecordBytes returns max.message.bytes. A record of that size or more is always refused.
func (w Writer) MaxRecordBytes() int { return int(w.p.dir.Settings().MaxMessageBytes) }

// Multiline returns multiline.start, which may be nil, and max.message.bytes. Joining lines is the caller's job.
func (w Writer) Multiline() (start *regexp.Regexp, maxBatch int) {
	set := w.p.dir.Settings()
	return set.MultilineStart, int(set.MaxMessageBytes)
}

// stampAt returns the timestamp for records that have none. If the clock has gone back by up to a minute,
// it repeats the last one, to keep the records in order of time. If it has gone back further, the
// earlier timestamps were probably wrong, so it follows the clock.
func (a *appender) stampAt(now time.Time) int64 {
	if last := a.lastStamp.Load(); last-now.UnixMilli() <= time.Minute.Milliseconds() {
		return max(last, now.UnixMilli())
	}
	return now.UnixMilli()
}

const (
	// Records are put into batches of about these sizes. A larger batch has less overhead and compresses
	// better, but slows a seek, which reads and checks a whole one.
	plainBatchSize      = 8 << 10
	compressedBatchSize = 128 << 10

	// A large append is split into chunks of about this size, so that other cores can encode the later
	// chunks while the first are written.
	chunkSize = 104 << 10
	maxChunks = 8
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

// encodeAhead starts goroutines that encode all chunks but the first. Without compression it starts only
// one: that keeps ahead of the writing, and more would take the writer's core.
func encodeAhead(chunks []*encoding, encode encodeFunc, set *settings.Settings, stamp int64) {
	workers := len(chunks) - 1
	if batchLimits(set).Codec == record.None {
		workers = 1
	}
	for _, e := range chunks[1:] {
		e.busy.Add(1)
	}
	for first := 1; first <= workers; first++ {
		go func() {
			for i := first; i < len(chunks); i += workers {
				chunks[i].fill(encode, chunk{i, len(chunks)}, set, stamp)
				chunks[i].busy.Done()
			}
		}()
	}
}

// encodeAndWrite stores the records that encode gives, up to the first that it refuses.
func (w Writer) encodeAndWrite(needed Need, encode encodeFunc) (stored record.Tally, err error) {
	a := w.p.appender
	var all [maxChunks]*encoding
	count := (needed.Bytes + chunkSize/2) / chunkSize
	chunks := all[:min(max(count, 1), maxChunks)]
	for i := range chunks {
		chunks[i] = encodings.Get().(*encoding)
	}
	err = w.run(needed, func(set *settings.Settings, now time.Time) error {
		stamp := a.stampAt(now)
		a.lastStamp.Store(stamp)
		if len(chunks) > 1 {
			encodeAhead(slices.Clone(chunks), encode, set, stamp)
		}
		chunks[0].fill(encode, chunk{0, len(chunks)}, set, stamp)
		for _, e := range chunks {
			e.busy.Wait()
			buf, batches := e.builder.Finish()
			n, err := w.write(buf, batches, set, now)
			for _, batch := range batches[:n] {
				stored.Records += batch.Records
				stored.ValueBytes += batch.ValueBytes
			}
			if err != nil {
				return err
			}
			if e.refusal != nil {
				return e.refusal
			}
		}
		return nil
	})
	for _, e := range chunks {
		e.busy.Wait() // After a failure, later chunks may still be being encoded.
		encodings.Put(e)
	}
	return stored, err
}
