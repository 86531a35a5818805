package view

import (
	"context"
	"errors"
	"io"

	"topicfs/engine/partition"
	"topicfs/engine/segment"
	"topicfs/engine/segmentset"
	"topicfs/internal/data/format"
	"topicfs/internal/data/record"
	"topicfs/internal/sys/fault"
)

// SavedStream is all that it takes to go on with a stream at the same byte.
type SavedStream struct {
	Format string `cbor:"format,omitempty"`
	// The stream goes on in the record or batch at Offset, of which it has already read Given bytes.
	Offset int64 `cbor:"offset,omitempty"`
	Given  int64 `cbor:"given,omitempty"`
	To     int64 `cbor:"to,omitempty"`
	Since  int64 `cbor:"since,omitempty"`
	Until  int64 `cbor:"until,omitempty"`
	Era    int64 `cbor:"era,omitempty"`
	// Passed is, in the batches format, the offset after the last batch that has been read whole.
	Passed int64 `cbor:"passed,omitempty"`
}

// Saved returns what RestoreStream needs.
func (s *Stream) Saved() SavedStream {
	saved := s.saved
	saved.To = s.reader.hold.To()
	return saved
}

// notePlace brings saved up to date after a read.
func (s *Stream) notePlace() {
	r := s.reader
	s.saved.Offset, s.saved.Given, s.saved.Era = r.next, 0, r.hold.Era()
	switch {
	case s.isMidItem() && s.format == format.Batches: // The reader passes a batch only when it fetches the next.
		s.saved.Given = s.given
	case s.isMidItem():
		s.saved.Offset, s.saved.Given = s.itemAt, s.given
	case s.given > 0:
		s.saved.Offset = max(r.next, min(s.itemAt+1, r.hold.To()))
	}
}

// RestoreStream returns a stream that goes on at the byte where the saved one was.
func RestoreStream(p *partition.Partition, saved SavedStream) (*Stream, error) {
	f, err := FindFormat(saved.Format)
	if err != nil {
		return nil, err
	}
	if saved.Offset > p.LogEnd() {
		return nil, fault.Of(segmentset.ErrChangedMeanwhile, "the log now ends at offset %d, before this stream's %d", p.LogEnd(), saved.Offset)
	}
	r := &RecordReader{next: saved.Offset, period: record.Period{Since: saved.Since, Until: saved.Until}}
	r.hold.Verbatim = f == format.Batches
	if err := r.hold.Restore(p.Set(), saved.Offset, saved.To, saved.Era); err != nil {
		return nil, err
	}
	s := newStream(r, f)
	s.saved, s.mustPass = saved, saved.Given > 0
	return s, nil
}

// goBackToItem forgets the item in which the last read ended, so that the next one finds it again by its offset.
func (s *Stream) goBackToItem() {
	s.renderer, s.batch = segment.NewRenderer(s.format), nil
	s.paused = false
	s.mustPass = true
	s.reader.moveTo(s.saved.Offset)
	s.reader.walker.Release()
}

// passGiven skips the bytes of an item that were read before the stream was restored, or lost its place.
func (s *Stream) passGiven(ctx context.Context) error {
	r, saved := s.reader, s.saved
	_, err := s.putNext(ctx, nil)
	// Compaction leaves a record as it is, if it keeps it at all. It may change a batch.
	isSame := s.itemAt == saved.Offset
	if s.format == format.Batches {
		isSame = r.hold.Era() == saved.Era
	}
	if errors.Is(err, io.EOF) || err == nil && !isSame {
		err = r.hold.Set().ReadError(segment.ErrGone, saved.Offset)
	}
	if err != nil { // The next call must meet the same error.
		s.goBackToItem()
		return err
	}
	scratch := make([]byte, min(saved.Given, 64<<10))
	for s.given < saved.Given && s.isMidItem() {
		s.drain(scratch[:min(int64(len(scratch)), saved.Given-s.given)])
	}
	s.mustPass = false
	return nil
}
