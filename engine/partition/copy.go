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

// offsetLimit is above every offset that a partition takes. It keeps sums of offsets from overflowing.
const offsetLimit = record.NoEnd / 2

// AppendReplica stores another partition's batches, of any kind, and keeps their offsets. It allows gaps, and
// skips batches that it has already, so a copy can be resumed or repeated. It refuses a batch whose offsets
// hold other records here. It returns the size and the count of the batches that it has stored or skipped.
func (p *Partition) AppendReplica(raw []byte) (size, batches int, err error) {
	return p.appendWithOffsets(raw, false)
}

// AppendCopy is AppendReplica for a copy that has a life of its own. A partition with no records starts at
// the first batch, so that earlier offsets read as deleted. Producer ids that topicfs gave out are cleared.
func (p *Partition) AppendCopy(raw []byte) (size, batches int, err error) {
	return p.appendWithOffsets(raw, true)
}

func (p *Partition) appendWithOffsets(raw []byte, isCopy bool) (size, batches int, err error) {
	in := checkBatches(raw, func(_ *record.Decoder, b record.Batch, c record.Contents) (bool, error) {
		first, last := offsetsOf(b, c.Built)
		if first < 0 || last < first || last >= offsetLimit || c.Span-1 > math.MaxInt32 {
			return false, fault.New(syscall.EINVAL, "its offset, %d, is out of range", record.StoredOffset(b))
		}
		if isCopy {
			clearProducerID(b)
		}
		return true, nil
	})
	defer checkedPool.Put(in)
	var done int
	var newStart int64
	err = p.appender.run(needOfBatches(in.batches), func(set *settings.Settings, now time.Time) (err error) {
		if isCopy && len(in.batches) > 0 && p.Start() == p.LogEnd() {
			if first, _ := offsetsOf(in.buf, in.batches[0]); first > p.LogEnd() {
				if err := p.appender.skipTo(first, true); err != nil {
					return err
				}
				newStart = first
			}
		}
		for buf := in.buf; done < len(in.batches) && err == nil; {
			var count int
			count, err = p.appender.copySome(buf, in.batches[done:], set, now)
			for _, built := range in.batches[done : done+count] {
				buf = buf[built.Size:]
			}
			done += count
		}
		return err
	})
	if newStart > 0 {
		p.appender.followers.Wake()
		err = errors.Join(err, p.deleteBefore(newStart))
	}
	return in.result(done, err)
}

// offsetsOf returns the first and last offsets of the batch at the start of buf.
func offsetsOf(buf []byte, built record.Built) (first, last int64) {
	last = record.Batch(buf[:built.Size]).LastOffset()
	return last - built.Span + 1, last
}

// copySome stores or skips the first few of another partition's batches, and returns how many. If this
// partition has the first batch already, it skips that one. Otherwise it stores as many as are in order.
func (a *appender) copySome(buf []byte, batches []record.Built, set *settings.Settings, now time.Time) (int, error) {
	first, last := offsetsOf(buf, batches[0])
	switch end := a.segments.LogEnd(); {
	case last < end:
		if err := a.checkSameRecords(buf[:batches[0].Size], first); err != nil {
			return 0, err
		}
		return 1, nil
	case first < end:
		return a.copyTail(buf[:batches[0].Size], first, set, now)
	case last-end > math.MaxInt32: // A segment's offsets must lie within 31 bits of its base.
		if err := a.skipTo(first, false); err != nil {
			return 0, err
		}
	}

	var count, size int
	var has features
	next := a.segments.LogEnd()
	for _, built := range batches {
		first, last := offsetsOf(buf[size:], built)
		if first < next || last-next > math.MaxInt32 {
			break
		}
		if first > next {
			has.gaps = segment.GapsInsideSegments
		}
		if record.Batch(buf[size : size+built.Size]).Transactional() {
			has.transactions = true
		}
		count++
		size += built.Size
		next = last + 1
	}
	if has != (features{}) {
		if err := a.durability.allow(has); err != nil {
			return 0, err
		}
	}
	if err := a.epochs.follow(buf, batches[:count]); err != nil {
		return 0, err
	}
	return a.write(buf[:size], batches[:count], set, now)
}

// copyTail stores the rest of a batch inside which this partition ends, and returns 1 if that succeeds. The
// other partition may have packed the batches that were copied earlier together with later ones.
func (a *appender) copyTail(b record.Batch, first int64, set *settings.Settings, now time.Time) (int, error) {
	end := a.segments.LogEnd()
	if !b.MayBePacked() {
		return 0, fault.New(syscall.EINVAL, "it has offsets %d to %d, but this partition ends at %d, inside it; the two have different records", first, b.LastOffset(), end)
	}
	if err := a.checkSameRecords(b, first); err != nil {
		return 0, err
	}
	var decoder record.Decoder
	defer decoder.Release()
	tail, built := decoder.Tail(b, end)
	return a.copySome(tail, []record.Built{built}, set, now)
}

// CheckSameRecords fails with EINVAL if the partition has other records than b at any of the offsets that both have.
func (p *Partition) CheckSameRecords(b record.Batch) error {
	return p.appender.checkSameRecords(b, b.FirstOffset())
}

// checkSameRecords fails if this partition has other records at a copied batch's offsets. Compaction and
// retention may have removed records on either side, so it compares only the offsets that both have.
func (a *appender) checkSameRecords(b record.Batch, first int64) error {
	var decoder record.Decoder
	defer decoder.Release()
	decoder.Reset(b)
	theirs := record.Record{Offset: -1}
	var conflict error
	// Records that cannot be read here prove no conflict, so the walk's error is ignored.
	_ = a.segments.Walk(context.Background(), max(first, a.segments.Start()), b.LastOffset()+1, func(ours *record.Record) bool {
		for theirs.Offset < ours.Offset {
			if !decoder.Next(&theirs) {
				return false
			}
		}
		isSame := theirs.Timestamp == ours.Timestamp && bytes.Equal(theirs.Key, ours.Key) && bytes.Equal(theirs.Value, ours.Value)
		if theirs.Offset == ours.Offset && !isSame {
			conflict = fault.New(syscall.EINVAL, "offset %d holds another record here; the two partitions have different records", ours.Offset)
		}
		return conflict == nil
	})
	return conflict
}

// skipTo moves the log's end up to offset by starting a segment there. With moveStart, the start moves there
// too. Unlike a roll it waits for the disk, since recovery would take an unsynced gap for lost segments.
func (a *appender) skipTo(offset int64, moveStart bool) error {
	if err := a.durability.allow(features{gaps: segment.GapsAnywhere}); err != nil {
		return err
	}
	sealed := a.segments.Active()
	if err := a.roll(offset); err != nil {
		return err
	}
	return a.durability.skipTo(offset, moveStart, func() {
		a.segments.SkipTo(sealed, offset, moveStart)
		if moveStart { // Any open transactions have just been deleted, and their markers may never come.
			a.producers.forgetOpen()
		}
	})
}

// StartAt deletes every record below offset, as DeleteBefore does. If the end is below offset, it moves
// up too, and open readers fail at once. Use it to begin a copy of the later part of another partition.
func (p *Partition) StartAt(offset int64) error {
	if offset >= offsetLimit {
		return fault.New(syscall.EINVAL, "offset %d is out of range; use one below %d", offset, int64(offsetLimit))
	}
	defer p.appender.followers.Wake()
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
