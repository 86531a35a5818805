package engine

import (
	"time"

	"topicfs/internal/admit"
	"topicfs/internal/record"
	"topicfs/internal/settings"
)

// CheckAppend returns the error that Append would give now, and stores nothing.
// It sets disk space aside for the records, so that an Append which follows at
// once does not find the disk full.
func (p *Partition) CheckAppend(records ...Record) error {
	e := encodings.Get().(*encoding)
	defer encodings.Put(e)
	return p.appendWith(func(set *settings.Settings, now time.Time) error {
		if err := p.checkVisible(); err != nil {
			return err
		}
		e.builder.Reset(batchLimits(set))
		if err := admit.Records(&e.builder, records, set, max(p.lastStamp.Load(), now.UnixMilli())); err != nil || len(records) == 0 {
			return err
		}
		buf, batches := e.builder.Finish()
		p.assignOffsets(buf, batches)
		return p.allocate(buf, batches, set)
	})
}

// allocate sets space aside in the segment that the batches will start in.
func (p *Partition) allocate(buf []byte, batches []record.Built, set *settings.Settings) error {
	if err := p.store.reserve.require(); err != nil {
		return err
	}
	seg, _, _, err := p.segmentWithRoom(buf, batches, set)
	if err != nil {
		return err
	}
	f, err := seg.acquire()
	if err != nil {
		return err
	}
	defer seg.file.Release()
	return f.Allocate(seg.limit().Position, int64(len(buf)))
}
