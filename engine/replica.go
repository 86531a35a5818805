package engine

import (
	"bytes"
	"context"
	"errors"
	"math"
	"syscall"
	"time"

	"topicfs/internal/fault"
	"topicfs/internal/record"
	"topicfs/internal/settings"
)

// offsetLimit keeps sums of offsets from overflowing.
const offsetLimit = NoEnd / 2

// AppendReplica stores another partition's batches, of any kind, with their
// offsets. It skips those that it has already and allows gaps, so a copy can be
// resumed and repeated. It refuses a batch if it has other records at those
// offsets. It returns the size and the count of those it has dealt with.
func (p *Partition) AppendReplica(raw []byte) (size, batches int, err error) {
	return p.appendReplica(raw, false)
}

// AppendCopy is AppendReplica, except that a partition with no records starts at
// the first batch. The offsets before that then read as deleted, not as a gap.
func (p *Partition) AppendCopy(raw []byte) (size, batches int, err error) {
	return p.appendReplica(raw, true)
}

func (p *Partition) appendReplica(raw []byte, movesStart bool) (size, batches int, err error) {
	return appendChecked(raw, func(_ *record.Decoder, b record.Batch, c record.Contents) (bool, error) {
		if first := b.LastOffset() - c.Span + 1; first < 0 || b.LastOffset() < first || b.LastOffset() >= offsetLimit || c.Span-1 > math.MaxInt32 {
			return false, fault.New(syscall.EINVAL, "its offset, %d, is out of range", record.StoredOffset(b))
		}
		return true, nil
	}, func(buf []byte, batches []record.Built) (done int, err error) {
		var newStart int64
		err = p.appendWith(func(set *settings.Settings, now time.Time) error {
			if end := p.logEnd.Load(); movesStart && len(batches) > 0 && p.Start() == end {
				if first := record.Batch(buf[:batches[0].Size]).LastOffset() - batches[0].Span + 1; first > end {
					if err := p.jump(first, true); err != nil {
						return err
					}
					newStart = first
				}
			}
			for done < len(batches) {
				n, err := p.replicate(buf, batches[done:], set, now)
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
			p.wake()
			err = errors.Join(err, p.deleteBefore(newStart))
		}
		return done, err
	})
}

// replicate deals with the first batch and with those that simply follow it, and
// returns how many.
func (p *Partition) replicate(buf []byte, batches []record.Built, set *settings.Settings, now time.Time) (int, error) {
	end := p.logEnd.Load()
	last := record.Batch(buf[:batches[0].Size]).LastOffset()
	switch first := last - batches[0].Span + 1; {
	case last < end:
		if err := p.checkSameRecords(buf[:batches[0].Size], first); err != nil {
			return 0, err
		}
		return 1, nil
	case first < end:
		return 0, fault.New(syscall.EINVAL, "it has offsets %d to %d, but this partition ends at %d, inside it; the two have different records", first, last, end)
	case last-end > math.MaxInt32: // no segment that starts at the end could hold it
		if err := p.jump(first, false); err != nil {
			return 0, err
		}
	}
	count, size, next, irregular := 0, 0, p.logEnd.Load(), false
	for _, built := range batches {
		b := record.Batch(buf[size : size+built.Size])
		first := b.LastOffset() - built.Span + 1
		if first < next || b.LastOffset()-next > math.MaxInt32 {
			break
		}
		irregular = irregular || first > next || b.Transactional()
		count, size, next = count+1, size+built.Size, b.LastOffset()+1
	}
	if irregular {
		if err := p.makeSparse(); err != nil {
			return 0, err
		}
	}
	return p.write(buf[:size], batches[:count], set, now)
}

// checkSameRecords refuses to skip a batch whose offsets hold other records here.
// Compaction and retention may have thinned either side, so it compares the offsets
// that both have. Records that cannot be read here prove nothing.
func (p *Partition) checkSameRecords(b record.Batch, first int64) error {
	own, err := p.NewReader(max(first, p.Start()), b.LastOffset()+1)
	if err != nil {
		return nil //nolint:nilerr // see above
	}
	defer own.Close()
	var decoder record.Decoder
	defer decoder.Release()
	decoder.Reset(b)
	for theirs := (Record{Offset: -1}); ; {
		ours, err := own.Next(context.Background())
		if err != nil {
			return nil //nolint:nilerr // see above
		}
		for theirs.Offset < ours.Offset && decoder.Next(&theirs) {
		}
		if theirs.Offset == ours.Offset && (theirs.Timestamp != ours.Timestamp || !bytes.Equal(theirs.Key, ours.Key) || !bytes.Equal(theirs.Value, ours.Value)) {
			return fault.New(syscall.EINVAL, "offset %d holds another record here; the two partitions have different records", ours.Offset)
		}
	}
}

// jump starts a segment past the end. Recovery would take that for a sign of lost
// segments, so unlike a roll it waits for the disk. With restart, the start moves
// there in the same step. The caller holds appending.
func (p *Partition) jump(offset int64, restart bool) error {
	p.abutting.Store(false)
	p.sparseIsSaved.Store(false)
	if err := p.makeSparse(); err != nil {
		return err
	}
	sealed := p.active()
	if err := p.roll(offset); err != nil {
		return err
	}
	// The lock stays until the end has moved, or a sync would save the old one again.
	p.syncing.Lock()
	defer p.syncing.Unlock()
	err := p.changeStateLocked(func(s *state) {
		if s.Synced = offset; restart {
			s.Start = offset
		}
	})
	if err != nil {
		return p.fail(err)
	}
	p.listing.Lock()
	defer p.listing.Unlock()
	sealed.mu.Lock()
	sealed.end.Offset = offset
	sealed.mu.Unlock()
	if restart {
		p.abandonBefore(offset)
	}
	p.logEnd.Store(offset)
	p.syncedEnd.Store(offset)
	return nil
}

// abandonBefore overtakes every reader with no delay. One that went on would miss
// the skipped records unawares, and see transactions that never ended.
func (p *Partition) abandonBefore(offset int64) {
	p.start.Store(offset)
	p.expiredBefore.Store(offset)
	p.expiries.Add(1)
	clear(p.open)
	p.publishFirstOpen()
}

// StartAt deletes every record below offset, as DeleteBefore does. A copy of part
// of a partition begins so. If the end is lower it moves up too, and open readers
// fail with ESTALE at once.
func (p *Partition) StartAt(offset int64) error {
	if offset >= offsetLimit {
		return fault.New(syscall.EINVAL, "offset %d is out of range; use one below %d", offset, int64(offsetLimit))
	}
	defer p.wake()
	err := p.appendWith(func(*settings.Settings, time.Time) error {
		if offset <= p.logEnd.Load() {
			return nil
		}
		return p.jump(offset, true)
	})
	if err != nil {
		return err
	}
	return p.deleteBefore(offset)
}
