package engine

import (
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
// resumed and repeated. It returns the size and the count of those it has dealt with.
func (p *Partition) AppendReplica(raw []byte) (size, batches int, err error) {
	return appendChecked(raw, func(_ *record.Decoder, b record.Batch, c record.Contents) (bool, error) {
		if first := b.LastOffset() - c.Span + 1; first < 0 || b.LastOffset() < first || b.LastOffset() >= offsetLimit || c.Span-1 > math.MaxInt32 {
			return false, fault.New(syscall.EINVAL, "its offset, %d, is out of range", record.StoredOffset(b))
		}
		return true, nil
	}, func(buf []byte, batches []record.Built) (done int, err error) {
		err = p.appendWith(func(set *settings.Settings, now time.Time) error {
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
