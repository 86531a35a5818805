package partition

import (
	"bytes"
	"regexp"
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
