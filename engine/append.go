package engine

import (
	"context"
	"errors"
	"fmt"
	"math"
	"syscall"
	"time"

	"topicfs/internal/fault"
	"topicfs/internal/record"
	"topicfs/internal/settings"
)

// appendWith runs write as the only appender, and then syncs as the settings ask.
func (p *Partition) appendWith(write func(*settings.Settings, time.Time) error) error {
	set := p.settings()
	p.appending.Lock()
	err := p.writable()
	if err == nil {
		err = write(set, p.store.clock.Now())
	}
	p.appending.Unlock()
	if unsynced := p.logEnd.Load() - p.syncedEnd.Load(); unsynced >= set.FlushMessages || unsynced > 0 && set.FlushMs == 0 {
		if syncErr := p.Sync(); err == nil {
			return syncErr
		}
	}
	return err
}

// assignOffsets gives batches the offsets that come next.
func (p *Partition) assignOffsets(buf []byte, batches []record.Built) {
	next := p.logEnd.Load()
	for _, b := range batches {
		next += b.Span
		record.Batch(buf[:b.Size]).SetLastOffset(next - 1)
		buf = buf[b.Size:]
	}
}

// write stores numbered batches with one write for each segment that they
// reach, and returns how many it stored.
func (p *Partition) write(buf []byte, batches []record.Built, set *settings.Settings, now time.Time) (stored int, err error) {
	if len(batches) == 0 {
		return 0, nil
	}
	defer func() { p.noteWrite(len(buf), err) }()
	if err := p.store.reserve.require(); err != nil {
		return 0, err
	}
	for stored < len(batches) {
		seg, count, size, err := p.segmentWithRoom(buf, batches[stored:], set)
		if err != nil {
			return stored, err
		}
		p.warnIfExpired(buf[:batches[stored].Size], set, now)
		n, err := seg.append(buf[:size], batches[stored:stored+count], set, now)
		if n > 0 {
			p.wake()
			p.flushWithin(set.FlushMs)
		}
		if stored += n; err != nil {
			return stored, err
		}
		buf = buf[size:]
	}
	return stored, nil
}

// segmentWithRoom returns the active segment, after a roll if that is due, and
// how many of the batches and of their bytes it can take.
func (p *Partition) segmentWithRoom(buf []byte, batches []record.Built, set *settings.Settings) (seg *segment, count, size int, err error) {
	for err == nil {
		seg = p.active()
		if err = seg.prepare(context.Background()); err != nil {
			break
		}
		if count, size = seg.room(buf, batches, set); count > 0 {
			break
		}
		err = p.roll(p.logEnd.Load())
	}
	return seg, count, size, err
}

func (p *Partition) warnIfExpired(b record.Batch, set *settings.Settings, now time.Time) {
	timestamp := b.MaxTimestamp()
	if !set.Delete || set.RetentionMs < 0 || timestamp < 0 || now.UnixMilli()-timestamp <= set.RetentionMs || now.Sub(p.lastWarned).Abs() < time.Minute {
		return
	}
	p.lastWarned = now
	p.report(fault.New(syscall.ETIME, "records dated %s were stored, but are expired on arrival and retention may delete them; raise retention.ms (%d) to keep them",
		time.UnixMilli(timestamp).UTC().Format(time.RFC3339), set.RetentionMs))
}

// room returns how many of the batches, and of their bytes, can go in before
// the next check. None means that the segment must roll.
func (s *segment) room(buf []byte, batches []record.Built, set *settings.Settings) (count, size int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	maxAge := set.SegmentMs
	if set.Compact {
		maxAge = min(maxAge, set.MaxCompactionLagMs)
	}
	// The time index keeps one entry for when the segment is sealed.
	entries := min(int(set.SegmentIndexBytes)/offsetLayout.Width()-s.offsets.Extent().Entries,
		int(set.SegmentIndexBytes)/timeLayout.Width()-1-s.times.Extent().Entries)
	firstTime := s.sum.FirstTime
	for _, b := range batches {
		batch := record.Batch(buf[size : size+b.Size])
		if used := s.end.Position + int64(size); used == 0 {
			firstTime = batch.MaxTimestamp() // an empty segment takes any batch
		} else if used+int64(b.Size) > set.SegmentBytes || count >= entries ||
			batch.LastOffset()-s.base > math.MaxInt32 ||
			firstTime >= 0 && batch.MaxTimestamp()-firstTime > maxAge {
			break
		}
		count, size = count+1, size+b.Size
	}
	return count, size
}

// append writes and indexes batches, and publishes the new end. If the write is
// cut short it keeps the batches that are whole, and returns how many.
func (s *segment) append(buf []byte, batches []record.Built, set *settings.Settings, now time.Time) (int, error) {
	if err := s.lockPrepared(); err != nil {
		return 0, err
	}
	defer s.busy.leave()
	f, err := s.acquire()
	if err != nil {
		return 0, err
	}
	defer s.file.Release()
	written, err := f.WriteAt(buf, s.end.Position)

	count := 0
	s.mu.Lock()
	for ; count < len(batches) && batches[count].Size <= written; count++ {
		b := batches[count]
		from := s.end
		s.index(buf[:b.Size], set.IndexIntervalBytes)
		s.end, s.modified = s.sum.End, now
		if batch := record.Batch(buf[:b.Size]); batch.Transactional() {
			track(s.p.open, batch)
			s.p.publishFirstOpen()
		} else if !batch.Control() {
			s.measureTally(from, s.end, b.Tally)
		}
		buf, written = buf[b.Size:], written-b.Size
	}
	s.p.logEnd.Store(s.end.Offset)
	due := s.end.Position-s.savedSize >= checkpointBytes
	s.mu.Unlock()

	if due {
		s.p.flusher.noteUnsaved(s)
	}
	s.spillIndexes()
	if err != nil {
		if cutErr := f.Truncate(s.end.Position); cutErr != nil {
			return count, s.p.fail(fmt.Errorf("a failed write could not be undone: %w", errors.Join(err, cutErr)))
		}
	}
	return count, err
}

// Roll seals the active segment, unless it is empty, and starts a new one.
func (p *Partition) Roll() error {
	return p.appendWith(func(*settings.Settings, time.Time) error {
		if p.active().limit().Position == 0 {
			return nil
		}
		return p.roll(p.logEnd.Load())
	})
}

// roll leaves all syncing to the flusher, so that appends do not wait for the disk.
func (p *Partition) roll(base int64) error {
	sealed := p.active()
	if err := sealed.prepare(context.Background()); err != nil {
		return err
	}
	seg, err := p.createSegment(base)
	if err != nil {
		return err
	}
	p.listing.Lock()
	// Older lists share the array, but none of them reaches this far into it.
	p.list.Store(&segmentList{segments: append(p.segments(), seg)})
	p.listing.Unlock()

	sealed.closeTimeIndex()
	sealed.flushIndexes()
	p.saveSoon(sealed)
	return nil
}
