package partition

import (
	"syscall"
	"time"

	"topicfs/internal/data/admit"
	"topicfs/internal/data/record"
	"topicfs/internal/syntax/settings"
	"topicfs/internal/sys/fault"
)

// AppendAt stores records from offset end on, and fails with [ErrEndMoved] unless that is the
// partition's end. They make one batch, so all are stored or none, even in a crash.
func (w Writer) AppendAt(end int64, records ...record.Record) error {
	a, e := w.p.appender, encodings.Get().(*encoding)
	defer encodings.Put(e)
	return a.runAppend(needOfRecords(records), w.observer, func(set *settings.Settings, now time.Time) error {
		if actual := a.segments.LogEnd(); actual != end {
			return fault.Of(ErrEndMoved, "the end is %d, not %d, so nothing was stored", actual, end)
		}
		limits, stamp := batchLimits(set), a.stampAt(now)
		limits.Target = limits.Max
		e.builder.Reset(limits)
		if err := admit.Records(&e.builder, records, set, stamp); err != nil {
			return err
		}
		buf, batches := e.builder.Finish()
		if len(batches) > 1 {
			return fault.New(syscall.EMSGSIZE, "the records must fit one batch, and max.message.bytes is %d; write fewer at once, or raise that", limits.Max)
		}
		a.lastStamp.Store(stamp)
		a.assignOffsets(buf, batches)
		_, err := a.write(buf, batches, set, now)
		return err
	})
}
