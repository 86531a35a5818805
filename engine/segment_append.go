package engine

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"time"

	"topicfs/internal/data/record"
	"topicfs/internal/syntax/settings"
	"topicfs/internal/sys/failpoint"
)

// room returns how many of the batches, and how many bytes of them, the segment is
// sure to take within its limits. A count of 0 means that a new segment is due.
func (s *segment) room(buf []byte, batches []record.Built, set *settings.Settings, now time.Time) (count, size int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	maxAge := set.SegmentMs
	if set.Compact {
		maxAge = min(maxAge, set.MaxCompactionLagMs)
	}
	// Records age from their arrival too. If their dates stood still, the segment would take them for ever.
	if open := now.Sub(time.UnixMilli(s.sum.Began)).Abs(); s.sum.Began != 0 && s.end.Position > 0 && open.Milliseconds() > maxAge {
		return 0, 0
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

// append writes and indexes batches. If the write is cut short it keeps those that
// are whole, and returns how many. It calls publish for each with mu held. Otherwise a
// summary could be drafted with a batch that the sync after it does not know of.
func (s *segment) append(buf []byte, batches []record.Built, set *settings.Settings, now time.Time, publish func(record.Batch)) (int, error) {
	if err := s.lockPrepared(); err != nil {
		return 0, err
	}
	defer s.busy.unlock()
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
		s.indexBatch(buf[:b.Size], set.IndexIntervalBytes)
		s.end, s.modified = s.sum.End, now
		s.sum.Began = cmp.Or(s.sum.Began, now.UnixMilli())
		batch := record.Batch(buf[:b.Size])
		s.noteDecoded(from, s.end, batch, b.Tally)
		publish(batch)
		buf, written = buf[b.Size:], written-b.Size
	}
	due := s.end.Position-s.savedSize >= summaryInterval
	s.mu.Unlock()

	if due {
		s.home.flusher.saveLater(s)
	}
	s.spillIndexes()
	if err != nil {
		if cutErr := f.Truncate(s.end.Position); cutErr != nil {
			return count, s.home.fail(fmt.Errorf("a failed write could not be undone: %w", errors.Join(err, cutErr)))
		}
	}
	return count, err
}

// noteDecoded takes in the tally of all records of the batch between two places. The caller holds mu.
func (s *segment) noteDecoded(from, to place, b record.Batch, tally record.Tally) {
	s.noteContents(from, to, tally)
	if !b.Transactional() && !b.Control() { // of those, the tally does not tell what readers see
		s.measureTally(from, to, tally)
	}
}

// stretchTo makes a sealed segment cover the unused offsets up to offset.
func (s *segment) stretchTo(offset int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.end.Offset = offset
}

func (s *segment) syncLog() error {
	f, err := s.acquire()
	if err != nil {
		return err
	}
	defer s.file.Release()
	defer s.home.timeSync(s.home.clock.Now())
	failpoint.Reach(failpoint.SegmentSync, "")
	if err := f.Sync(); err != nil {
		return s.home.fail(fmt.Errorf("a sync failed: %w", err))
	}
	return nil
}
