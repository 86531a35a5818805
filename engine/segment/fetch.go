package segment

import (
	"cmp"
	"context"
	"errors"
	"io"

	"topicfs/internal/data/record"
	"topicfs/internal/sys/vfs"
)

// Want is what a Kafka client's Fetch request asks of one partition.
type Want struct {
	Offset int64
	// Bytes bounds the size of the answer. With AtLeastOne, the first batch is given even if it is larger.
	Bytes      int
	AtLeastOne bool
	// Committed is Kafka's read_committed: the answer stops at the first open transaction, and lists the aborted ones.
	Committed bool
	// Ahead, if it is set, may have the answer already.
	Ahead *Ahead
}

// Fetched says where the batches that answer a fetch lie in a log's file. They are whole, and have been checked.
type Fetched struct {
	// Fd is the file's descriptor. If Size is above 0, it is valid until the caller calls Release.
	Fd       uintptr
	Position int64
	Size     int
	Release  func()

	Records int64
	// Epoch is the latest leader epoch that any of the batches has.
	Epoch int32
	// More means that the answer stops before the end, so the client need not wait before its next fetch.
	More    bool
	Aborted []Aborted

	seg *Segment
	end Place // The batches end here.
}

// Aborted tells a Kafka consumer to skip a producer's batches, from Offset up to that producer's next marker.
type Aborted struct{ Producer, Offset int64 }

// Fetch finds the batches with offsets in [from, until), as many as want allows. It stops short of damage,
// and fails only if the damage comes first.
func (s *Segment) Fetch(ctx context.Context, from, until int64, want Want) (found Fetched, err error) {
	if want.Ahead.answers(s, from, until, want) {
		found = want.Ahead.found
	} else {
		w := Walker{scanner: scanner{mapped: true}}
		defer w.Release()
		if err := w.StartNear(ctx, s, from); err != nil {
			return found, err
		}
		found, err = w.fetch(from, until, want)
	}
	if err != nil || found.Size == 0 {
		return found, err
	}
	f, err := s.acquire()
	if err != nil {
		return found, err
	}
	found.Fd, found.Release = f.Fd(), s.file.Release
	return found, nil
}

// fetch is Segment.Fetch from where a walker is, without the descriptor.
func (w *Walker) fetch(from, until int64, want Want) (found Fetched, err error) {
	found.seg = w.seg
	if mappingErr := vfs.Guard(func() { err = w.findBatches(from, until, want, &found) }); mappingErr != nil {
		return found, mappingErr
	}
	reachedEnd := errors.Is(err, io.EOF)
	if err != nil && !reachedEnd && found.Size == 0 {
		return found, err
	}
	found.More = !reachedEnd // If an error has cut the answer short, the next fetch meets it again.
	return found, nil
}

// findBatches adds batches to found, and checks them in place through a mapping of the log. It returns nil
// at the first that cannot be added, and io.EOF if there are no more.
func (w *Walker) findBatches(from, until int64, want Want, found *Fetched) error {
	listed := map[int64]bool{}
	for {
		if found.Size > 0 && w.at.Offset < until && found.Size+w.nextSize() > want.Bytes {
			return nil // This spares checking a batch that cannot be sent.
		}
		b, err := w.NextBatch(from, until)
		if err != nil {
			return err
		}
		// Compaction leaves empty batches, at which some clients stall or start again. They are left out, but
		// for the last of the log. Other clients need that one, to see that they have read to the end.
		if b.Magic() == 2 && b.Count() == 0 && (found.Size > 0 || b.LastOffset()+1 < until) {
			continue
		}
		if found.Size == 0 {
			found.Position = w.BatchPosition()
		}
		fits := found.Size+len(b) <= want.Bytes || found.Size == 0 && want.AtLeastOne
		isAdjacent := w.BatchPosition() == found.Position+int64(found.Size)
		if !fits || !isAdjacent {
			return nil
		}
		if want.Committed && b.Transactional() {
			if err := w.seg.listIfAborted(b, listed, found); err != nil {
				return err
			}
		}
		found.Size += len(b)
		found.end = w.at
		found.Epoch = max(found.Epoch, b.LeaderEpoch())
		if b.Magic() < 2 {
			found.Records++
		} else if !b.Control() {
			found.Records += int64(b.Count())
		}
	}
}

// listIfAborted adds a batch's transaction to found.Aborted if it was aborted. listed has the producers whose
// current transaction is there already, so that each is listed only once.
func (s *Segment) listIfAborted(b record.Batch, listed map[int64]bool, found *Fetched) error {
	producer := b.Producer().ID
	if b.Control() {
		delete(listed, producer)
		return nil
	}
	if listed[producer] || b.Count() <= 0 {
		return nil
	}
	outcome, err := s.dir.owner.OutcomeOf(s, producer, b.LastOffset())
	if outcome == aborted {
		listed[producer] = true
		found.Aborted = append(found.Aborted, Aborted{Producer: producer, Offset: b.FirstOffset()})
	}
	return err
}

// Newest returns the first record from an offset on that has the largest timestamp, or -1 twice if none has a date.
// As in Kafka, aborted records and markers count.
func (s *Segment) Newest(ctx context.Context, from int64) (offset, timestamp int64, _ error) {
	if _, err := s.Describe(ctx); err != nil {
		return -1, -1, err
	}
	s.mu.Lock()
	lastOfBatch := s.sum.MaxTimeOffset
	largest := s.sum.MaxTime
	s.mu.Unlock()
	if largest < 0 {
		return -1, -1, nil
	}
	offset, timestamp, err := s.scanForNewest(ctx, from, max(from, lastOfBatch), lastOfBatch+1)
	if err != nil || timestamp == largest {
		return offset, timestamp, err
	}
	return s.scanForNewest(ctx, from, from, record.NoEnd) // The record that the summary knows of has been deleted.
}

// scanForNewest looks at the records in [start, until), in the batches that reach the offset from or further.
func (s *Segment) scanForNewest(ctx context.Context, start, from, until int64) (offset, timestamp int64, _ error) {
	offset, timestamp = -1, record.NoTimestamp
	var w Walker
	defer w.Release()
	err := w.StartNear(ctx, s, from)
	for err == nil && from < until {
		var b record.Batch
		if b, err = w.NextBatch(from, until); err != nil || b.MaxTimestamp() <= timestamp {
			continue
		}
		w.Open(b)
		for r := w.Next(); r != nil; r = w.Next() {
			if r.Offset >= start && r.Offset < until && r.Timestamp > timestamp {
				offset, timestamp = r.Offset, r.Timestamp
			}
		}
		err = cmp.Or(w.Undecodable(), ctx.Err())
	}
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return offset, timestamp, err
}

// FirstSince returns the first record in [from, until) that is dated since or later, or -1 twice if there is
// none. As in Kafka, markers and the records of aborted and open transactions count.
func (s *Segment) FirstSince(ctx context.Context, since, from, until int64) (offset, timestamp int64, _ error) {
	offset, err := s.FirstDated(ctx, since, from, until, withHidden)
	if err != nil || offset >= until {
		return -1, -1, err
	}
	return s.scanForNewest(ctx, offset, offset, offset+1)
}
