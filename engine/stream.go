package engine

import "context"

// Stream is a range of records in a format, read once from start to end. It
// needs no sizes, so it never waits for measuring.
type Stream struct {
	reader *Reader
	renderer
	pendingAt int64 // the last offset in what is pending
}

// NewStream starts streaming the records with offsets in [from, to).
func (p *Partition) NewStream(formatName string, from, to int64) (*Stream, error) {
	f, err := findFormat(formatName)
	if err != nil {
		return nil, err
	}
	r, err := p.NewReader(from, to)
	if err != nil {
		return nil, err
	}
	return &Stream{reader: r, renderer: renderer{format: f}}, nil
}

// Close ends the stream.
func (s *Stream) Close() { s.reader.Close() }

// EndAt ends the range at offset, unless it ends sooner.
//
// It is not for use outside this module.
func (s *Stream) EndAt(offset int64) {
	r := s.reader
	r.p.listing.Lock()
	defer r.p.listing.Unlock()
	r.to = min(r.to, max(offset, r.next))
}

// Read fills dst with what there is, which may be nothing for now. It returns
// io.EOF once the range is complete.
func (s *Stream) Read(ctx context.Context, dst []byte) (int, error) {
	r := s.reader
	if len(s.pending) > 0 && s.pendingAt < r.p.expiredBefore.Load() {
		return 0, r.p.overtaken(s.pendingAt)
	}
	n := s.drain(dst)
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
			s.spill = nil
			return 0, r.p.readable()
		}
	}
	return n, nil
}

func (s *Stream) putNext(ctx context.Context, dst []byte) (int, error) {
	if s.format.Render == nil {
		b, err := s.reader.nextBatch(ctx)
		if s.pending = b; err == nil {
			s.pendingAt = b.LastOffset()
		}
		return s.drain(dst), err
	}
	rec, err := s.reader.Next(ctx)
	if err != nil {
		return 0, err
	}
	s.pendingAt = rec.Offset
	return s.put(dst, rec), nil
}
