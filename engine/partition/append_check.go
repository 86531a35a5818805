package partition

import (
	"errors"
	"math"
	"time"

	"topicfs/internal/data/admit"
	"topicfs/internal/data/datadir"
	"topicfs/internal/data/record"
	"topicfs/internal/syntax/settings"
	"topicfs/internal/sys/fault"
)

// CheckAppend returns the error that Append would give now, and stores nothing.
// It sets disk space aside for the records, so that an Append which follows at
// once does not find the disk full.
func (w Writer) CheckAppend(records ...record.Record) error {
	a, e := w.p.appender, encodings.Get().(*encoding)
	defer encodings.Put(e)
	return a.run(needOfRecords(records), func(set *settings.Settings, now time.Time) error {
		if err := a.checkVisible(); err != nil {
			return err
		}
		e.builder.Reset(batchLimits(set))
		if err := admit.Records(&e.builder, records, set, a.stampAt(now)); err != nil || len(records) == 0 {
			return err
		}
		buf, batches := e.builder.Finish()
		a.assignOffsets(buf, batches)
		return a.allocate(buf, batches, set, now)
	})
}

// allocate sets space aside in the segment that the batches will start in.
func (a *appender) allocate(buf []byte, batches []record.Built, set *settings.Settings, now time.Time) error {
	if err := a.store.Reserve.Require(); err != nil {
		return err
	}
	seg, _, _, err := a.segmentWithRoom(buf, batches, set, now)
	if err != nil {
		return err
	}
	return seg.Allocate(len(buf))
}

// writeFault is why the last append failed: a disk error or an open transaction. Unlike
// a failed sync, it does not stop the next append from trying. It never changes.
type writeFault struct {
	cause    error
	clearsAt int64 // the free bytes at which that append would fit, if the disk was full
}

// noteWrite remembers how an append of size bytes went.
func (a *appender) noteWrite(size int, err error) {
	if err == nil {
		a.lastFault.Store(nil)
		return
	}
	free, _ := a.dir.Disk.FreeBytes(a.store.dataDir) // 0 if it is unknown
	a.lastFault.Store(&writeFault{err, min(free, math.MaxInt64-int64(size)) + int64(size)})
}

// currentFault says why an append is likely to fail now, or returns nil. It needs no lock.
func (a *appender) currentFault() error {
	last := a.lastFault.Load()
	if last != nil && !fault.IsFull(last.cause) {
		return last.cause
	}
	if a.dir.ReadOnly {
		return nil
	}
	if last != nil && errors.Is(last.cause, datadir.ErrOverQuota) && a.store.Quota.IsTight() {
		return last.cause
	}
	if free, err := a.dir.Disk.FreeBytes(a.store.dataDir); err == nil && (free == 0 || last != nil && free < last.clearsAt) {
		return datadir.ErrDiskFull
	}
	return nil
}

// IsOutOfSpace reports whether appends are being refused for lack of space.
func (p *Partition) IsOutOfSpace() bool { return fault.IsFull(p.appender.currentFault()) }
