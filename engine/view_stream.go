package engine

import (
	"context"

	"topicfs/internal/data/format"
	"topicfs/internal/sys/budget"
)

// Stream is a range of records in a format, read once from start to end. It
// needs no sizes, so it never waits for measuring. It belongs to one goroutine at a time.
type Stream struct {
	reader *Reader
	renderer
	pendingAt int64 // the last offset in what is pending
	given     int64 // how many bytes of the last record or batch have been read

	saved    SavedStream // where the last read ended
	mustPass bool        // it was restored in the middle of a record or batch, and has not been read since

	// Between calls, the budget may run dropMemory from any goroutine, under its own lock.
	memory budget.Item
	// interrupted means that dropMemory ran in the middle of a large record, or of a
	// verbatim batch with batchLeft bytes to go. The batch must then be read again.
	interrupted bool
	batchLeft   int
}

// NewStream starts streaming a range of records.
func (p *Partition) NewStream(formatName string, records Range) (*Stream, error) {
	f, err := findFormat(formatName)
	if err != nil {
		return nil, err
	}
	r, err := p.NewReader(records)
	if err != nil {
		return nil, err
	}
	return newStream(r, f), nil
}

func newStream(r *Reader, f *format.Format) *Stream {
	s := &Stream{reader: r, renderer: renderer{format: f}}
	s.saved = SavedStream{Format: f.Name, Offset: r.next, Era: r.era.Load(), Since: r.period.Since, Until: r.period.Until}
	s.memory.Drop = s.dropMemory
	return s
}

// Close ends the stream. A second call does nothing.
func (s *Stream) Close() {
	s.reader.set.readers.Withdraw(&s.memory)
	s.reader.Close()
}

// EndAt ends the range at offset, unless it ends sooner.
func (s *Stream) EndAt(offset int64) {
	r := s.reader
	r.set.mu.Lock()
	defer r.set.mu.Unlock()
	r.to = min(r.to, max(offset, r.next))
}

// Read fills dst with what there is, which may be nothing for now. It returns
// io.EOF once the range is complete.
func (s *Stream) Read(ctx context.Context, dst []byte) (int, error) {
	r := s.reader
	r.set.readers.Withdraw(&s.memory)
	if err := r.usable(); err != nil {
		return 0, err
	}
	if s.mustPass {
		if err := s.passGiven(ctx); err != nil {
			return 0, err
		}
	}
	defer s.endCall()
	if (s.isMidRecord() || s.interrupted) && s.pendingAt < r.set.expiredBefore.Load() {
		return 0, r.set.readError(errSegmentGone, s.pendingAt)
	}
	if err := s.readAgain(); err != nil {
		return 0, err
	}
	n := s.drain(dst, &r.walker.record)
	s.given += int64(n)
	for n < len(dst) {
		added, err := s.putNext(ctx, dst[n:])
		switch {
		case err == nil:
			n += added
		case n > 0:
			return n, nil // the next call meets any error again
		case !isEnd(err) || r.next >= r.to:
			return 0, err
		default:
			s.buf, s.pending = nil, nil
			return 0, r.set.readable()
		}
	}
	return n, nil
}

func (s *Stream) putNext(ctx context.Context, dst []byte) (int, error) {
	if s.format.Render == nil {
		b, err := s.reader.nextBatchOfPeriod(ctx)
		if err != nil {
			return 0, err
		}
		s.pending, s.pendingAt = b, b.LastOffset()
		s.given = int64(s.drain(dst, nil))
		return int(s.given), nil
	}
	rec, err := s.reader.Next(ctx)
	if err != nil {
		return 0, err
	}
	s.pendingAt, s.given = rec.Offset, int64(s.put(dst, rec))
	return int(s.given), nil
}

// needsBatch reports whether what is yet to be given of the current record lies in its batch.
func (s *Stream) needsBatch() bool {
	return s.interrupted || s.inParts || s.format.Render == nil && len(s.pending) > 0
}

// endCall keeps the stream's memory for the next call, for as long as the budget allows.
func (s *Stream) endCall() {
	r, w := s.reader, &s.reader.walker
	s.notePlace()
	var needed *segment
	if s.needsBatch() {
		needed = w.seg
	}
	if !r.keepThroughCompaction(needed) {
		return // the segment is freed, so the batch could not be read again; keep its memory
	}
	if w.shared != nil {
		s.dropMemory()
	} else if w.memoryUsed() > 0 {
		r.set.readers.Keep(&s.memory, w.memoryUsed()+cap(s.buf))
	}
}

// dropMemory gives back the stream's memory, and arranges for the current batch to be read again.
func (s *Stream) dropMemory() {
	w := &s.reader.walker
	switch next := w.decoder.Bookmark(); {
	case s.interrupted:
	case s.format.Render == nil && len(s.pending) > 0:
		s.interrupted, s.batchLeft, s.pending = true, len(s.pending), nil
		w.rewind()
	case s.inParts:
		s.interrupted, w.resumeAt = true, new(w.decoder.BookmarkBefore())
		w.rewind()
	case !next.AtEnd():
		w.resumeAt = &next
		w.rewind()
	}
	s.buf, s.pending = nil, append([]byte(nil), s.pending...)
	w.dropMemory()
}

// readAgain fetches the record or batch that dropMemory interrupted.
func (s *Stream) readAgain() error {
	if !s.interrupted {
		return nil
	}
	w := &s.reader.walker
	resumeAt, at := w.resumeAt, w.at
	b, err := w.scan()
	if err == nil && s.inParts {
		if w.open(b); !w.decoder.Next(&w.record) {
			err = w.undecodable()
		}
	} else if err == nil {
		s.pending = b[len(b)-s.batchLeft:]
	}
	if s.interrupted = err != nil; s.interrupted { // the next call meets the same error
		w.at, w.resumeAt = at, resumeAt
	}
	return s.reader.set.readError(err, s.pendingAt)
}
