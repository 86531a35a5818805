package segment

import (
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"topicfs/internal/data/record"
	"topicfs/internal/syntax/settings"
	"topicfs/internal/sys/failpoint"
	"topicfs/internal/sys/vfs"
)

// Room returns how many of the batches in buf the segment can take within the limits on its size and age,
// and their size in bytes. A count of 0 means that it is time to roll. The segment must be prepared.
func (s *Segment) Room(buf []byte, batches []record.Built, set *settings.Settings, now time.Time) (count, size int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	maxAge := set.SegmentMs
	if set.Compact {
		maxAge = min(maxAge, set.MaxCompactionLagMs)
	}
	// A segment ages by the clock too. Otherwise it would never roll if the writer's timestamps stood still.
	age := now.Sub(time.UnixMilli(s.sum.Began)).Abs()
	if s.sum.Began != 0 && s.end.Position > 0 && age.Milliseconds() > maxAge {
		return 0, 0
	}
	// The time index keeps one entry free for the moment when the segment is sealed.
	freeEntries := min(int(set.SegmentIndexBytes)/offsetLayout.Width()-s.offsets.Digest().Entries,
		int(set.SegmentIndexBytes)/timeLayout.Width()-1-s.times.Digest().Entries)
	firstTime := s.sum.FirstTime
	for _, b := range batches {
		batch := record.Batch(buf[size : size+b.Size])
		if used := s.end.Position + int64(size); used == 0 {
			firstTime = batch.MaxTimestamp() // An empty segment takes its first batch whatever the limits are.
		} else if used+int64(b.Size) > set.SegmentBytes || count >= freeEntries ||
			batch.LastOffset()-s.Base > math.MaxInt32 ||
			firstTime >= 0 && batch.MaxTimestamp()-firstTime > maxAge {
			break
		}
		count++
		size += b.Size
	}
	return count, size
}

// Append writes and indexes the batches in buf, and returns how many it has stored. If the write is cut
// short, it keeps the batches that are whole.
//
// It calls publish for each, to move the partition's end, before it unlocks the segment. Otherwise a
// summary could be drafted with a batch that the partition's next sync does not know of.
func (s *Segment) Append(buf []byte, batches []record.Built, set *settings.Settings, now time.Time, publish func(record.Batch)) (int, error) {
	s.busy.Lock()
	defer s.busy.Unlock()
	if err := s.prepareLocked(context.Background()); err != nil {
		return 0, err
	}
	f, err := s.acquire()
	if err != nil {
		return 0, err
	}
	defer s.file.Release()
	written, err := f.WriteAt(buf, s.end.Position)
	buf = buf[:written]

	count := 0
	s.mu.Lock()
	for ; count < len(batches) && batches[count].Size <= len(buf); count++ {
		batch := record.Batch(buf[:batches[count].Size])
		buf = buf[len(batch):]
		from := s.end
		s.indexBatch(batch, set.IndexIntervalBytes)
		s.end = s.sum.End
		s.modified = now
		if s.sum.Began == 0 {
			s.sum.Began = now.UnixMilli()
		}
		s.noteDecoded(from, s.end, batch, batches[count].Tally)
		publish(batch)
	}
	isSummaryDue := s.end.Position-s.savedSize >= summaryInterval
	s.mu.Unlock()

	if isSummaryDue {
		s.dir.owner.SaveLater(s)
	}
	s.spillIndexes()
	if err != nil {
		if cutErr := f.Truncate(s.end.Position); cutErr != nil {
			return count, s.dir.owner.Fail(fmt.Errorf("a failed write could not be undone: %w", errors.Join(err, cutErr)))
		}
	}
	return count, err
}

// noteDecoded adds the dates and the rendered sizes of the batch between two places to the indexes, given
// a tally of all its records. The caller holds mu.
func (s *Segment) noteDecoded(from, to Place, b record.Batch, tally record.Tally) {
	s.noteContents(from, to, tally)
	if !b.Transactional() && !b.Control() { // Readers may not see such records, so their rendered size is not known yet.
		s.measureTally(from, to, tally)
	}
}

// Allocate reserves disk space for size more bytes of log.
func (s *Segment) Allocate(size int) error {
	return s.withLog(func(f vfs.File) error { return f.Allocate(s.Limit().Position, int64(size)) })
}

// SyncLog puts the log on the disk. If the sync fails, the partition refuses all later writes.
func (s *Segment) SyncLog() error {
	return s.withLog(func(f vfs.File) error {
		failpoint.Reach(failpoint.SegmentSync, "")
		if err := f.Sync(); err != nil {
			return s.dir.failSync(err)
		}
		return nil
	})
}

// StretchTo moves the end of a sealed segment to an offset, so that it covers the unused offsets before the next segment.
func (s *Segment) StretchTo(offset int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.end.Offset = offset
}
