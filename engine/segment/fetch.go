package segment

import (
	"context"
	"errors"
	"io"

	"topicfs/internal/data/record"
	"topicfs/internal/sys/vfs"
)

// Want is what one of Kafka's clients asks of a partition.
type Want struct {
	Offset int64
	// Bytes is the most that the answer may have, except that AtLeastOne lets its first batch pass that.
	Bytes      int
	AtLeastOne bool
	// Committed stops at the first open transaction, and lists the aborted ones.
	Committed bool
}

// Fetched is whole batches that follow each other in a segment's file, and whose checksums are right.
type Fetched struct {
	// Fd is the file's descriptor. If Size is above 0, it is open until Release is called.
	Fd       uintptr
	Position int64
	Size     int
	Release  func()

	Records int64
	// More means that there are further batches that the client could have at once.
	More    bool
	Aborted []Aborted
}

// Aborted tells a consumer to pass over a producer's batches, from an offset on to its next marker.
type Aborted struct{ Producer, Offset int64 }

// Fetch returns batches with offsets in [from, until). It stops short of damage, unless that comes first.
func (s *Segment) Fetch(ctx context.Context, from, until int64, want Want) (found Fetched, err error) {
	if fault := vfs.Guard(func() { err = s.findBatches(ctx, from, until, want, &found) }); fault != nil {
		return found, fault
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

// findBatches checks the batches in place, through a mapping of the file.
func (s *Segment) findBatches(ctx context.Context, from, until int64, want Want, run *Fetched) error {
	w := Walker{scanner: scanner{mapped: true}}
	defer w.Release()
	err := w.StartNear(ctx, s, from)
	for listed := map[int64]bool{}; err == nil; {
		var b record.Batch
		if b, err = w.NextBatch(from, until); err != nil {
			break
		}
		if run.Size == 0 {
			run.Position = w.batchAt.Position
		}
		fits := run.Size+len(b) <= want.Bytes || run.Size == 0 && want.AtLeastOne
		if run.More = !fits || w.batchAt.Position != run.Position+int64(run.Size); run.More {
			return nil
		}
		if want.Committed && b.Transactional() {
			if err = s.listIfAborted(b, listed, run); err != nil {
				break
			}
		}
		if run.Size += len(b); b.Magic() < 2 {
			run.Records++
		} else if !b.Control() {
			run.Records += int64(b.Count())
		}
	}
	if run.More = !errors.Is(err, io.EOF) && run.Size > 0; errors.Is(err, io.EOF) || run.More {
		return nil
	}
	return err
}

// listIfAborted lists a transaction once. A consumer passes over its producer's batches from there to the next marker.
func (s *Segment) listIfAborted(b record.Batch, listed map[int64]bool, run *Fetched) error {
	producer := b.Producer().ID
	if b.Control() {
		delete(listed, producer)
	} else if !listed[producer] && b.Count() > 0 {
		fate, err := s.home.owner.OutcomeOf(s, producer, b.LastOffset())
		if listed[producer] = fate == aborted; listed[producer] {
			run.Aborted = append(run.Aborted, Aborted{Producer: producer, Offset: b.FirstOffset()})
		}
		return err
	}
	return nil
}
