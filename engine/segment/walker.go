package segment

import (
	"cmp"
	"context"
	"errors"
	"io"
	"math"
	"slices"

	"topicfs/internal/data/format"
	"topicfs/internal/data/record"
)

// Walker reads the records of one segment in order. It belongs to one goroutine at a time.
type Walker struct {
	scanner
	decoder record.Decoder
	batchAt place // where the batch being decoded starts
	record  record.Record
	tally   record.Tally // of what measureBatch last measured
	scratch []byte
	// CommittedOnly hides aborted records even in a store that reads uncommitted ones.
	CommittedOnly bool
	// resumeAt, if set, is where to go on when the batch at batchAt is read again.
	resumeAt *record.Bookmark
}

func (w *Walker) start(s *Segment, at place) {
	w.decoder.Stop()
	w.resumeAt = nil
	w.scanner.start(s, at)
}

// StartNear moves to a batch at or shortly before offset.
func (w *Walker) StartNear(ctx context.Context, s *Segment, offset int64) error {
	// An entry gives only its batch's last offset. One strictly below offset names a batch
	// that is not wanted, so its first offset need not be known.
	return w.startAtEntry(ctx, s, 0, offset-s.Base)
}

// startAtEntry moves to the last entry of the offset index whose column is below value.
func (w *Walker) startAtEntry(ctx context.Context, s *Segment, column int, value int64) error {
	if err := s.Prepare(ctx); err != nil {
		return err
	}
	s.mu.Lock()
	offsets := s.offsets
	s.mu.Unlock()
	split, err := s.search(offsets, column, value)
	if err != nil {
		return err
	}
	w.start(s, place{split.Below[1], s.Base + split.Below[0]})
	w.fromIndex = split.HasBelow
	return nil
}

func (w *Walker) Release() {
	w.share(nil)
	w.DropMemory()
}

func (w *Walker) DropMemory() {
	w.decoder.Release()
	w.scanner.dropMemory()
	w.record, w.scratch = record.Record{}, nil
}

// MemoryUsed returns how much memory dropMemory would give back.
func (w *Walker) MemoryUsed() int {
	const headerSize = 48
	return w.scanner.memoryUsed() + w.decoder.Held() + cap(w.scratch) + headerSize*cap(w.record.Headers)
}

// rewind makes the batch last read the next one again.
func (w *Walker) rewind() { w.at, w.gapKnown = w.batchAt, false }

// NextBatch returns the next batch that overlaps the offsets [from, until), or io.EOF.
// It passes over damage that covers no offset, or only offsets below from.
func (w *Walker) NextBatch(from, until int64) (record.Batch, error) {
	for w.at.Offset < until {
		at := w.at
		b, err := w.scan()
		if d, ok := err.(*DamageError); ok && d.to.Offset <= max(from, d.from.Offset) { //nolint:errorlint // scan does not wrap it
			continue
		} else if err != nil {
			return nil, err
		}
		if at != w.batchAt {
			w.resumeAt = nil
		}
		// FirstOffset comes last, and not for a resumed batch, as in v0 and v1 it decompresses.
		if b.LastOffset() >= until && w.resumeAt == nil && b.FirstOffset() >= until {
			w.at = at
			break
		}
		if b.LastOffset() >= from {
			w.batchAt = at
			return b, nil
		}
	}
	return nil, io.EOF
}

// DecodeNext starts on the records of the next batch. It is called when the
// decoder has run out, and first reports if that was because of damage.
func (w *Walker) DecodeNext(from, until int64) error {
	if err := w.Undecodable(); err != nil {
		return err
	}
	b, err := w.NextBatch(from, until)
	if err != nil {
		return err
	}
	return w.Decode(b)
}

// Decode starts on the records of the batch just read, unless they are hidden.
// A transaction that is still open counts as the end.
func (w *Walker) Decode(b record.Batch) error {
	w.decoder.Stop()
	fate, err := Committed, error(nil)
	if b.Transactional() && !b.Control() && b.Count() > 0 && (w.CommittedOnly || !w.seg.home.ReadUncommitted) {
		fate, err = w.seg.home.owner.OutcomeOf(w.seg, b.Producer().ID, b.LastOffset())
	}
	switch {
	case b.Control() || fate == aborted:
		w.share(nil)
	case err != nil || fate == Undecided:
		w.rewind()
		return cmp.Or(err, io.EOF)
	default:
		w.Open(b)
	}
	return nil
}

// Open starts on the records of the batch just read, even hidden ones.
func (w *Walker) Open(b record.Batch) {
	w.record.Partition = int32(w.seg.home.Number)
	if w.shared == nil {
		w.openAloneOrShare(b)
	}
	if w.shared != nil {
		w.decoder.Borrow(&w.shared.decoder)
	}
	if w.resumeAt != nil {
		w.decoder.Skip(*w.resumeAt)
		w.resumeAt = nil
	}
}

// openAloneOrShare shares a batch that turns out large once it is decompressed.
func (w *Walker) openAloneOrShare(b record.Batch) {
	if b.Codec() == record.None {
		w.decoder.Reset(b)
		return
	}
	cache, key := w.seg.home.batches, batchKey{w.seg, w.batchAt.Position, [record.ChecksumPrefixSize]byte(b)}
	if known := cache.find(key); known != nil {
		w.share(known)
	} else if !w.decoder.ResetWithin(b, w.maxUnshared()) {
		w.decoder.Release()
		w.share(cache.load(key, w.lease, func() record.Batch { return slices.Clone(b) }))
	}
}

func (w *Walker) Undecodable() error {
	cause := w.decoder.Err()
	if cause == nil {
		return nil
	}
	w.decoder.Stop()
	return &DamageError{File: w.seg.LogPath(), from: w.batchAt, to: w.at, cause: cause}
}

// decodeMore is decodeNext up to the end of the segment, as it is by now.
func (w *Walker) decodeMore() error {
	err := w.DecodeNext(0, math.MaxInt64)
	if err != nil && errors.Is(err, io.EOF) && w.at.Position >= w.limit.Position && w.ExtendLimit() {
		return nil
	}
	return err
}

// copyBatchLines passes over the next batches that have been read already, if they are plain ones, and
// copies their lines. It is called when the decoder has run out, and leaves all doubt to decodeMore.
func (w *Walker) copyBatchLines(dst []byte) int {
	from, to := w.at.Position-w.windowAt, min(w.windowAt+int64(len(w.window)), w.limit.Position, w.nextGap[0])-w.windowAt
	if from < 0 || from >= to || !w.gapKnown || w.fromIndex || w.lease != nil || w.resumeAt != nil || w.decoder.Err() != nil {
		return 0
	}
	n, run := record.CopyBatchLines(dst, w.window[from:to], w.at.Offset, w.ceiling)
	if n > 0 {
		w.batchAt = place{w.at.Position + run.LastAt, w.at.Offset + run.LastSpan}
		w.at = place{w.at.Position + run.Size, w.at.Offset + run.Span}
	}
	return n
}

// tallyNext returns the next batch and a tally of its records, even hidden ones. If the error is a
// *DamageError, the walker has moved past it.
func (w *Walker) tallyNext() (b record.Batch, tally record.Tally, err error) {
	w.batchAt = w.at
	if b, err = w.scan(); err != nil {
		return nil, tally, err
	}
	for w.Open(b); w.decoder.Next(&w.record); {
		tally.Add(&w.record)
	}
	return b, tally, w.Undecodable()
}

// measureBatch returns the rendered size of the next batch's records below
// offset. Damage counts as one byte more, so that a reader runs into it.
func (w *Walker) measureBatch(f *format.Format, offset int64) (size int64, _ *DamageError, err error) {
	w.tally = record.Tally{}
	if err = w.DecodeNext(0, offset); err == nil {
		for w.decoder.Next(&w.record) && w.record.Offset < offset {
			if w.tally.Add(&w.record); f.Size == nil {
				size += f.Measure(&w.record, &w.scratch)
			}
		}
		if f.Size != nil {
			size = f.Size(w.tally)
		}
		err = w.Undecodable()
	}
	if d, ok := err.(*DamageError); ok { //nolint:errorlint // it is not wrapped
		return size + 1, d, nil
	}
	return size, nil, err
}

// Next returns the next record of the batch that is being decoded, or nil. It is valid until the next call.
func (w *Walker) Next() *record.Record {
	if !w.decoder.Next(&w.record) {
		return nil
	}
	return &w.record
}

// Current returns the record that Next returned last.
func (w *Walker) Current() *record.Record { return &w.record }

// Segment returns the segment that the walker is in.
func (w *Walker) Segment() *Segment { return w.seg }

// At returns the place after the last batch that was read.
func (w *Walker) At() place { return w.at }

// BatchPosition returns the byte at which that batch starts.
func (w *Walker) BatchPosition() int64 { return w.batchAt.Position }

// HasMoreLog reports whether there were further bytes in the log when the walker last looked.
func (w *Walker) HasMoreLog() bool { return w.at.Position < w.limit.Position }

// IsInSharedBatch reports whether the batch is so large that its readers share it. The walker should then
// give up its memory between calls, so that the batch can be dropped.
func (w *Walker) IsInSharedBatch() bool { return w.shared != nil }

// StartAtBeginning moves to a segment's first batch.
func (w *Walker) StartAtBeginning(ctx context.Context, s *Segment) error {
	if err := s.Prepare(ctx); err != nil {
		return err
	}
	w.start(s, place{0, s.Base})
	return nil
}

// Preview calls visit for each record that is left in the batch, and then goes back, so that Next gives them again.
func (w *Walker) Preview(visit func(*record.Record) error) error {
	start := w.decoder
	for w.decoder.Next(&w.record) {
		if err := visit(&w.record); err != nil {
			return err
		}
	}
	if err := w.Undecodable(); err != nil {
		return err
	}
	w.decoder = start
	return nil
}

// PauseAt says where a walker goes on after it has given up its memory.
type PauseAt int

// The places to go on from.
const (
	NextRecord PauseAt = iota
	ThisRecord
	ThisBatch
)

// Pause gives up the walker's memory. From NextRecord it goes on by itself, and from the others with Resume.
func (w *Walker) Pause(at PauseAt) {
	switch next := w.decoder.Bookmark(); {
	case at == ThisBatch:
		w.rewind()
	case at == ThisRecord:
		w.resumeAt = new(w.decoder.BookmarkBefore())
		w.rewind()
	case !next.AtEnd():
		w.resumeAt = &next
		w.rewind()
	}
	w.DropMemory()
}

// Resume reads the batch of a pause again. From ThisRecord, it also makes that record the current one.
// After an error, the next call meets the same error.
func (w *Walker) Resume(from PauseAt) (record.Batch, error) {
	resumeAt, at := w.resumeAt, w.at
	b, err := w.scan()
	if err == nil && from == ThisRecord {
		w.Open(b)
		if !w.decoder.Next(&w.record) {
			err = w.Undecodable()
		}
	}
	if err != nil {
		w.at, w.resumeAt = at, resumeAt
	}
	return b, err
}
