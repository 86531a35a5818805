package partition

import (
	"bytes"
	"context"
	"errors"
	"math"
	"syscall"
	"time"

	"topicfs/engine/segment"
	"topicfs/internal/data/record"
	"topicfs/internal/syntax/settings"
	"topicfs/internal/sys/fault"
)

// offsetLimit keeps sums of offsets from overflowing.
const offsetLimit = record.NoEnd / 2

// AppendReplica stores another partition's batches, of any kind, with their
// offsets. It skips those that it has already and allows gaps, so a copy can be
// resumed and repeated. It refuses a batch if it has other records at those
// offsets. It returns the size and the count of those it has dealt with.
func (p *Partition) AppendReplica(raw []byte) (size, batches int, err error) {
	return p.appendWithOffsets(raw, false)
}

// AppendCopy is AppendReplica, except that a partition with no records starts at
// the first batch. The offsets before that then read as deleted, not as a gap.
func (p *Partition) AppendCopy(raw []byte) (size, batches int, err error) {
	return p.appendWithOffsets(raw, true)
}

func (p *Partition) appendWithOffsets(raw []byte, isCopy bool) (size, batches int, err error) {
	return appendChecked(raw, func(_ *record.Decoder, b record.Batch, c record.Contents) (bool, error) {
		if first := b.LastOffset() - c.Span + 1; first < 0 || b.LastOffset() < first || b.LastOffset() >= offsetLimit || c.Span-1 > math.MaxInt32 {
			return false, fault.New(syscall.EINVAL, "its offset, %d, is out of range", record.StoredOffset(b))
		}
		if isCopy {
			disown(b)
		}
		return true, nil
	}, func(buf []byte, batches []record.Built) (done int, err error) {
		var newStart int64
		err = p.appender.run(needOfBatches(batches), func(set *settings.Settings, now time.Time) error {
			if end := p.LogEnd(); isCopy && len(batches) > 0 && p.Start() == end {
				if first := record.Batch(buf[:batches[0].Size]).LastOffset() - batches[0].Span + 1; first > end {
					if err := p.appender.skipTo(first, true); err != nil {
						return err
					}
					newStart = first
				}
			}
			for done < len(batches) {
				n, err := p.appender.copyRun(buf, batches[done:], set, now)
				for _, b := range batches[done : done+n] {
					buf = buf[b.Size:]
				}
				if done += n; err != nil {
					return err
				}
			}
			return nil
		})
		if newStart > 0 {
			p.waker.Wake()
			err = errors.Join(err, p.deleteBefore(newStart))
		}
		return done, err
	})
}

// copyRun deals with the next batches of a copy, and returns how many. It skips the first
// if the partition has its offsets already. Otherwise it stores it, and those that follow in order.
func (a *appender) copyRun(buf []byte, batches []record.Built, set *settings.Settings, now time.Time) (int, error) {
	end := a.segments.LogEnd()
	last := record.Batch(buf[:batches[0].Size]).LastOffset()
	switch first := last - batches[0].Span + 1; {
	case last < end:
		if err := a.checkSameRecords(buf[:batches[0].Size], first); err != nil {
			return 0, err
		}
		return 1, nil
	case first < end:
		return 0, fault.New(syscall.EINVAL, "it has offsets %d to %d, but this partition ends at %d, inside it; the two have different records", first, last, end)
	case last-end > math.MaxInt32: // a segment's offsets must lie within 31 bits of its base
		if err := a.skipTo(first, false); err != nil {
			return 0, err
		}
	}
	count, size, next := 0, 0, a.segments.LogEnd()
	gaps, transactions := segment.NoGaps, false
	for _, built := range batches {
		b := record.Batch(buf[size : size+built.Size])
		first := b.LastOffset() - built.Span + 1
		if first < next || b.LastOffset()-next > math.MaxInt32 {
			break
		}
		if first > next {
			gaps = segment.GapsInsideSegments
		}
		transactions = transactions || b.Transactional()
		count, size, next = count+1, size+built.Size, b.LastOffset()+1
	}
	if gaps != segment.NoGaps || transactions {
		if err := a.durability.allow(gaps, transactions); err != nil {
			return 0, err
		}
	}
	return a.write(buf[:size], batches[:count], set, now)
}

// checkSameRecords refuses to skip a batch whose offsets hold other records here.
// Compaction and retention may have thinned either side, so it compares the offsets
// that both have. Records that cannot be read here prove nothing.
func (a *appender) checkSameRecords(b record.Batch, first int64) error {
	var decoder record.Decoder
	defer decoder.Release()
	decoder.Reset(b)
	theirs := record.Record{Offset: -1}
	var conflict error
	// An error only ends the comparing.
	_ = a.segments.Walk(context.Background(), max(first, a.segments.Start()), b.LastOffset()+1, func(ours *record.Record) bool {
		for theirs.Offset < ours.Offset && decoder.Next(&theirs) {
		}
		isSame := theirs.Timestamp == ours.Timestamp && bytes.Equal(theirs.Key, ours.Key) && bytes.Equal(theirs.Value, ours.Value)
		if theirs.Offset == ours.Offset && !isSame {
			conflict = fault.New(syscall.EINVAL, "offset %d holds another record here; the two partitions have different records", ours.Offset)
		}
		return conflict == nil
	})
	return conflict
}

// skipTo starts a segment past the end, and with restart moves the start there in
// the same step. Unlike a roll it waits for the disk, since recovery would take an
// unsynced gap for a sign of lost segments.
func (a *appender) skipTo(offset int64, restart bool) error {
	if err := a.durability.allow(segment.GapsAnywhere, false); err != nil {
		return err
	}
	sealed := a.segments.Active()
	if err := a.roll(offset); err != nil {
		return err
	}
	return a.durability.skipTo(offset, restart, func() {
		a.segments.SkipTo(sealed, offset, restart)
		if restart { // Open transactions lie below the new start, and their markers may never come.
			a.producers.forgetOpen()
		}
	})
}

// StartAt deletes every record below offset, as DeleteBefore does. If the end is lower
// it moves up too, and open readers fail with an OvertakenError at once. Use it to begin
// a copy of part of a partition.
func (p *Partition) StartAt(offset int64) error {
	if offset >= offsetLimit {
		return fault.New(syscall.EINVAL, "offset %d is out of range; use one below %d", offset, int64(offsetLimit))
	}
	defer p.waker.Wake()
	err := p.appender.run(Need{}, func(*settings.Settings, time.Time) error {
		if offset <= p.LogEnd() {
			return nil
		}
		return p.appender.skipTo(offset, true)
	})
	if err != nil {
		return err
	}
	return p.deleteBefore(offset)
}
