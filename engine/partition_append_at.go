package engine

import (
	"time"

	"topicfs/internal/data/admit"
	"topicfs/internal/data/ingest"
	"topicfs/internal/syntax/settings"
	"topicfs/internal/sys/fault"
)

// AppendAt stores records from offset end on, and fails with [ErrEndMoved] unless that is the
// partition's end. They make one batch, so all are stored or none, even in a crash.
func (p *Partition) AppendAt(end int64, records ...Record) error {
	return witnessed{p, nil}.AppendAt(end, records...)
}

func (p witnessed) AppendAt(end int64, records ...Record) error {
	a, e := p.appender, encodings.Get().(*encoding)
	defer encodings.Put(e)
	return a.runAppend(needOfRecords(records), p.witness, func(set *settings.Settings, now time.Time) error {
		if actual := a.bounds.logEnd.Load(); actual != end {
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
			return tooLarge("the records must fit one batch, and max.message.bytes is %d; write fewer at once, or raise that", limits.Max)
		}
		a.bounds.lastStamp.Store(stamp)
		a.assignOffsets(buf, batches)
		_, err := a.write(buf, batches, set, now)
		return err
	})
}

var _ ingest.ConditionalSink = witnessed{}
