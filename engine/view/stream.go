package view

import (
	"context"
	"errors"
	"io"

	"topicfs/engine/partition"
	"topicfs/engine/segment"
	"topicfs/internal/data/format"
	"topicfs/internal/data/record"
	"topicfs/internal/sys/budget"
)

// Stream is a range of records in a format, read once from start to end. It needs no sizes, so it
// never waits for measuring. It belongs to one goroutine at a time.
type Stream struct {
	reader *RecordReader
	format *format.Format

	// These describe the item being read, which is a record, or in the batches format a batch.
	renderer segment.Renderer
	batch    []byte // The unread rest of a batch.
	itemAt   int64  // The item's last offset.
	given    int64  // How many of the item's bytes have been read.

	saved SavedStream // Where the last read ended.
	// mustPass is set in a stream that was restored inside an item, until it has found its place there.
	mustPass bool

	// memory lets the store's budget run dropMemory between calls, from any goroutine.
	memory budget.Item
	// paused means that dropMemory has freed a batch that is still needed, so it must be read again.
	paused    bool
	batchLeft int // The length of batch when it was freed.
}

// NewStream starts streaming a range of a partition's records.
func NewStream(p *partition.Partition, formatName string, records record.Range) (*Stream, error) {
	f, err := FindFormat(formatName)
	if err != nil {
		return nil, err
	}
	r, err := newReader(p.Set(), records, f == format.Batches)
	if err != nil {
		return nil, err
	}
	return newStream(r, f), nil
}

func newStream(r *RecordReader, f *format.Format) *Stream {
	s := &Stream{reader: r, format: f, renderer: segment.NewRenderer(f)}
	s.saved = SavedStream{Format: f.Name, Offset: r.next, Era: r.hold.Era(), Since: r.period.Since, Until: r.period.Until}
	s.memory.Drop = s.dropMemory
	return s
}

// Close ends the stream. A second call does nothing.
func (s *Stream) Close() {
	s.reader.hold.Set().Shared.Readers.Withdraw(&s.memory)
	s.reader.Close()
}

// EndAt ends the range at offset, unless it ends sooner.
func (s *Stream) EndAt(offset int64) {
	s.reader.hold.EndAt(min(s.reader.hold.To(), max(offset, s.reader.next)))
}

// Read fills dst with the bytes that are there now, which may be none. It returns io.EOF once the range is
// complete.
func (s *Stream) Read(ctx context.Context, dst []byte) (int, error) {
	r := s.reader
	r.hold.Set().Shared.Readers.Withdraw(&s.memory)
	if err := r.usable(); err != nil {
		return 0, err
	}
	if err := r.hold.ThroughPacking(func() error { return s.findPlace(ctx) }); err != nil {
		return 0, err
	}
	defer s.endCall()
	n := s.drain(dst)
	for n < len(dst) {
		added, err := s.putNext(ctx, dst[n:])
		switch {
		case err == nil:
			n += added
		case n > 0:
			return n, nil // The next call meets any error again.
		case !errors.Is(err, io.EOF) || r.next >= r.hold.To():
			return 0, err
		default:
			s.renderer.Shrink()
			return 0, r.hold.Set().Dir.Readable()
		}
	}
	return n, nil
}

// findPlace gets back whatever the stream needs to go on in the middle of an item.
func (s *Stream) findPlace(ctx context.Context) error {
	r := s.reader
	if s.paused && r.isInPackedSegment() {
		s.goBackToItem()
	}
	if s.mustPass {
		if err := s.passGiven(ctx); err != nil {
			return err
		}
	}
	if s.isMidItem() && s.itemAt < r.hold.Set().ExpiredBefore() {
		s.endCall()
		return r.hold.Set().ReadError(segment.ErrGone, s.itemAt)
	}
	return s.resume()
}

func (s *Stream) isMidItem() bool { return s.paused || len(s.batch) > 0 || s.renderer.IsMidRecord() }

// needsBatch reports whether the unread rest of the current item must still be taken from its decoded batch.
func (s *Stream) needsBatch() bool { return s.paused || len(s.batch) > 0 || s.renderer.NeedsRecord() }

// drain copies as much of the current item's unread rest as fits into dst.
func (s *Stream) drain(dst []byte) (n int) {
	if s.format == format.Batches {
		n = copy(dst, s.batch)
		s.batch = s.batch[n:]
		if n > 0 && len(s.batch) == 0 {
			s.saved.Passed = s.itemAt + 1
		}
	} else {
		n = s.renderer.Drain(dst, s.reader.walker.Current())
	}
	s.given += int64(n)
	return n
}

// putNext moves on to the next item, and copies as much of it as fits into dst.
func (s *Stream) putNext(ctx context.Context, dst []byte) (int, error) {
	if s.format == format.Batches {
		b, err := s.reader.nextBatchOfPeriod(ctx)
		if err != nil {
			return 0, err
		}
		// The old segment was freed for room, and the packed one has joined this batch with some that were given.
		if b.FirstOffset() < s.saved.Passed {
			return 0, s.reader.stopAt(segment.ErrGone)
		}
		s.batch, s.itemAt, s.given = b, b.LastOffset(), 0
		return s.drain(dst), nil
	}
	rec, err := s.reader.Next(ctx)
	if err != nil {
		return 0, err
	}
	n := s.renderer.Put(dst, rec)
	s.itemAt, s.given = rec.Offset, int64(n)
	return n, nil
}

// endCall keeps the stream's memory for the next call, for as long as the budget allows.
func (s *Stream) endCall() {
	r, w := s.reader, &s.reader.walker
	s.notePlace()
	if len(s.batch) == 0 {
		s.batch = nil // Even an empty slice would keep the batch in memory.
	}
	var needed *segment.Segment
	if s.needsBatch() {
		needed = w.Segment()
	}
	if !r.hold.KeepThroughCompaction(needed) {
		return // The segment is freed, so the batch could not be read again.
	}
	if w.IsInSharedBatch() {
		s.dropMemory()
	} else if w.MemoryUsed() > 0 {
		r.hold.Set().Shared.Readers.Keep(&s.memory, w.MemoryUsed()+s.renderer.MemoryUsed())
	}
}

// dropMemory gives back the stream's memory, and arranges for the current batch to be read again.
func (s *Stream) dropMemory() {
	w := &s.reader.walker
	switch {
	case s.paused:
		w.DropMemory()
	case s.needsBatch():
		s.paused = true
		s.batchLeft = len(s.batch)
		s.batch = nil
		w.Pause(s.pausePoint())
	default:
		w.Pause(segment.NextRecord)
	}
	s.renderer.Shrink()
}

func (s *Stream) pausePoint() segment.PauseAt {
	if s.format == format.Batches {
		return segment.ThisBatch
	}
	return segment.ThisRecord
}

// resume reads the current item's batch again, if dropMemory has freed it.
func (s *Stream) resume() error {
	if !s.paused {
		return nil
	}
	b, err := s.reader.walker.Resume(s.pausePoint())
	if err != nil {
		return s.reader.hold.Set().ReadError(err, s.itemAt)
	}
	s.paused = false
	s.batch = b[len(b)-s.batchLeft:]
	return nil
}
