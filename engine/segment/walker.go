package segment

import (
	"context"
	"errors"
	"io"
	"slices"

	"topicfs/internal/data/format"
	"topicfs/internal/data/record"
)

// Walker reads the batches of one segment in order, and the records in them. Start it, then for each batch
// call NextBatch and Decode, and then Next until that gives nil. Release it at the end.
//
// Decode hides markers, and in most stores the records of aborted and open transactions. Open hides nothing.
// The zero value is ready to be started. A Walker belongs to one goroutine at a time.
type Walker struct {
	// CommittedOnly hides aborted and open transactions even if the store shows them to readers.
	CommittedOnly bool

	scanner
	decoder     record.Decoder
	batchStart  Place
	batchLatest int64 // This is the largest timestamp in the open batch.
	record      record.Record
	tally       record.Tally // This counts the records that the last measureBatch went through.
	scratch     []byte
	// resumeAt is set by Pause, to the record at which decoding goes on once the batch has been read again.
	resumeAt *record.Bookmark
}

func (w *Walker) start(s *Segment, at Place) {
	w.decoder.Stop()
	w.resumeAt = nil
	w.scanner.start(s, at)
}

// StartAtBeginning moves to a segment's first batch.
func (w *Walker) StartAtBeginning(ctx context.Context, s *Segment) error {
	if err := s.Prepare(ctx); err != nil {
		return err
	}
	w.start(s, s.beginning())
	return nil
}

// StartNear moves to the batch that has an offset, or to one shortly before it.
func (w *Walker) StartNear(ctx context.Context, s *Segment, offset int64) error {
	// An index entry has only its batch's last offset. If that is below the wanted one, the batch will be
	// skipped, so it does not matter that its first offset is unknown.
	return w.startAtEntry(ctx, s, byOffset, offset-s.Base)
}

// startAtEntry moves to the last entry of the offset index whose column is below value, or else to the segment's first batch.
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
	w.start(s, Place{split.Below[byPosition], s.Base + split.Below[byOffset]})
	w.fromIndex = split.HasBelow
	return nil
}

// Segment returns the segment that the walker is in.
func (w *Walker) Segment() *Segment { return w.seg }

// At returns the place after the batch that was read last.
func (w *Walker) At() Place { return w.at }

// BatchPosition returns the byte of the log at which the batch that was read last starts.
func (w *Walker) BatchPosition() int64 { return w.batchStart.Position }

// NextBatch returns the next batch that overlaps the offsets [from, until), or io.EOF. It skips damage that
// costs none of those offsets. After any other *DamageError, the next call goes on past the damage.
func (w *Walker) NextBatch(from, until int64) (record.Batch, error) {
	for w.at.Offset < until {
		at := w.at
		b, err := w.scan()
		if d, ok := err.(*DamageError); ok && d.to.Offset <= max(from, d.from.Offset) { //nolint:errorlint // scan does not wrap it
			continue
		} else if err != nil {
			return nil, err
		}
		if at != w.batchStart {
			w.resumeAt = nil
		}
		// FirstOffset is asked only if it must be, because it has to decompress a batch in Kafka's old formats.
		if b.LastOffset() >= until && w.resumeAt == nil && b.FirstOffset() >= until {
			w.at = at
			break
		}
		if b.LastOffset() >= from {
			w.batchStart = at
			return b, nil
		}
	}
	return nil, io.EOF
}

// rewind goes back, so that the batch that was read last is read again.
func (w *Walker) rewind() {
	w.at = w.batchStart
	w.gapKnown = false
}

// Decode makes Next give the records of the batch just read, or none if it is a marker or was aborted. If its
// transaction is still open, Decode returns io.EOF and goes back to before the batch.
func (w *Walker) Decode(b record.Batch) error {
	w.decoder.Stop()
	outcome := Committed
	if b.Transactional() && !b.Control() && b.Count() > 0 && (w.CommittedOnly || !w.seg.dir.ReadUncommitted) {
		var err error
		outcome, err = w.seg.dir.owner.OutcomeOf(w.seg, b.Producer().ID, b.LastOffset())
		if err != nil {
			w.rewind()
			return err
		}
	}
	switch {
	case b.Control() || outcome == aborted:
		w.share(nil)
	case outcome == Undecided:
		w.rewind()
		return io.EOF
	default:
		w.Open(b)
	}
	return nil
}

// Open makes Next give the records of the batch just read, even if it is a marker, or its transaction has not committed.
func (w *Walker) Open(b record.Batch) {
	w.seg.dir.label(&w.record)
	w.batchLatest = b.MaxTimestamp()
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

// openAloneOrShare starts the walker's own decoder on a batch. If the batch turns out to be large once it
// is decompressed, it gets a shared copy from the store's cache instead.
func (w *Walker) openAloneOrShare(b record.Batch) {
	if b.Codec() == record.None {
		w.decoder.Reset(b)
		return
	}
	cache := w.seg.dir.batches
	key := batchKey{w.seg, w.batchStart.Position, [record.ChecksumPrefixSize]byte(b)}
	if cached := cache.find(key); cached != nil {
		w.share(cached)
	} else if !w.decoder.ResetWithin(b, w.maxUnshared()) {
		w.decoder.Release()
		w.share(cache.load(key, w.lease, func() record.Batch { return slices.Clone(b) }))
	}
}

// Next returns the batch's next record, which is valid until the next call. It returns nil at the end of the
// batch, and also at a malformed record, which Undecodable then reports.
func (w *Walker) Next() *record.Record {
	if !w.decoder.Next(&w.record) {
		return nil
	}
	return &w.record
}

// PassOver skips the next record, which Preview must have visited.
func (w *Walker) PassOver() { w.decoder.PassOver(&w.record) }

// Current returns the record that Next returned last.
func (w *Walker) Current() *record.Record { return &w.record }

// Undecodable returns a *DamageError if Next has stopped at a malformed record, and otherwise nil. It reports that only once.
func (w *Walker) Undecodable() error {
	cause := w.decoder.Err()
	if cause == nil {
		return nil
	}
	w.decoder.Stop()
	return w.damagedBatch(cause)
}

// damagedBatch returns the error for the batch that was read last, if its checksum is right but a record in it is not.
func (w *Walker) damagedBatch(cause error) error {
	return &DamageError{File: w.seg.LogPath(), from: w.batchStart, to: w.at, cause: cause}
}

// DecodeNext is NextBatch followed by Decode. It first fails if the previous batch had a malformed record.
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

// decodeMore is DecodeNext for a reader that follows appends. If it has reached the end and the segment has
// grown since, it returns nil with no records, and the caller tries again.
func (w *Walker) decodeMore() error {
	err := w.DecodeNext(0, record.NoEnd)
	if err != nil && errors.Is(err, io.EOF) && !w.HasMoreLog() && w.ExtendLimit() {
		return nil
	}
	return err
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

// CopyLines is Next for a reader that wants only each value and a newline. It copies the short lines that come
// next in the batch and fit in dst, and gives Current the offset of the last. It copies none unless all
// the batch's offsets are below until, and none of its records is dated after latest.
func (w *Walker) CopyLines(dst []byte, until, latest int64) int {
	if w.at.Offset > until || w.batchLatest > latest {
		return 0
	}
	n, last := w.decoder.CopyLines(dst)
	w.record.Offset = last
	return n
}

// copyBatchLines is the fast path for text. Between batches, it copies the lines of as many of the next
// batches as are in memory already and need no special care. It returns 0 if the next one must be decoded as usual.
func (w *Walker) copyBatchLines(dst []byte) int {
	from := w.at.Position - w.windowAt
	to := min(w.windowAt+int64(len(w.window)), w.limit.Position, w.nextGap[gapPosition]) - w.windowAt
	if from < 0 || from >= to || !w.gapKnown || w.fromIndex || w.lease != nil || w.resumeAt != nil || w.decoder.Err() != nil {
		return 0
	}
	n, run := record.CopyBatchLines(dst, w.window[from:to], w.at.Offset, w.ceiling)
	if n > 0 {
		w.batchStart = Place{w.at.Position + run.LastAt, w.at.Offset + run.LastSpan}
		w.at = Place{w.at.Position + run.Size, w.at.Offset + run.Span}
	}
	return n
}

// tallyNext returns the next batch and a tally of all its records, committed or not. If the error is a
// *DamageError, the walker has moved past the damage.
func (w *Walker) tallyNext() (b record.Batch, tally record.Tally, err error) {
	w.batchStart = w.at
	if b, err = w.scan(); err != nil {
		return nil, tally, err
	}
	tally, err = w.tallyOf(b)
	return b, tally, err
}

// tallyOf returns a tally of all the records of the batch just read.
func (w *Walker) tallyOf(b record.Batch) (tally record.Tally, _ error) {
	w.Open(b)
	for w.decoder.Next(&w.record) {
		tally.Add(&w.record)
	}
	return tally, w.Undecodable()
}

// measureBatch returns how many bytes a format renders for the next batch's records below offset. Damage
// counts as one byte more, so that a reader runs into it, and is returned apart from other errors.
func (w *Walker) measureBatch(f *format.Format, offset int64) (size int64, _ *DamageError, _ error) {
	w.tally = record.Tally{}
	err := w.DecodeNext(0, offset)
	if err == nil {
		for w.decoder.Next(&w.record) && w.record.Offset < offset {
			w.tally.Add(&w.record)
			if f.Size == nil {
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

// Release gives back all that the walker holds. It can then be started again.
func (w *Walker) Release() {
	w.share(nil)
	w.DropMemory()
}

// DropMemory gives back the walker's buffers, and with them any records left in its batch. Use Pause to get those again.
func (w *Walker) DropMemory() {
	w.decoder.Release()
	w.scanner.dropMemory()
	w.record = record.Record{}
	w.scratch = nil
}

// MemoryUsed returns how many bytes DropMemory would give back.
func (w *Walker) MemoryUsed() int {
	const headerSize = 48
	return w.scanner.memoryUsed() + w.decoder.Held() + cap(w.scratch) + headerSize*cap(w.record.Headers)
}

// IsInSharedBatch reports whether the current batch is so large that all its readers share one copy. A reader
// should then Pause before it goes idle, or it would keep the cache from freeing that copy.
func (w *Walker) IsInSharedBatch() bool { return w.shared != nil }

// PauseAt says where a walker goes on after Pause has given back its memory.
type PauseAt int

const (
	// NextRecord goes on after the record that Next returned last. The caller continues with NextBatch.
	NextRecord PauseAt = iota
	// ThisRecord goes back to the record that Next returned last. The caller continues with Resume.
	ThisRecord
	// ThisBatch goes back to the batch that NextBatch returned last. The caller continues with Resume.
	ThisBatch
)

// Pause gives back the walker's memory, and arranges to read the current batch again if it is still needed.
func (w *Walker) Pause(at PauseAt) {
	next := w.decoder.Bookmark()
	switch {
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

// Resume reads the batch again that Pause let go of. After a pause at ThisRecord, it also restores Current.
// After an error the walker stays paused, so the next call tries the same batch.
func (w *Walker) Resume(from PauseAt) (record.Batch, error) {
	at, resumeAt := w.at, w.resumeAt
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
