package segment

import (
	"context"
	"errors"
	"io"

	"topicfs/internal/data/record"
	"topicfs/internal/sys/fault"
)

// CheckPacked reads the finished segment back, and fails unless it has exactly the records of the one that it
// is a packed copy of. Markers and aborted records are compared too.
func (r *Rewriting) CheckPacked(ctx context.Context) error {
	var old, packed everyRecord
	defer old.walker.Release()
	defer packed.walker.Release()
	if err := errors.Join(old.walker.StartAtBeginning(ctx, r.packs), packed.walker.StartAtBeginning(ctx, r.seg)); err != nil {
		return err
	}
	long := r.packs.NewLongRead("comparing")
	for {
		if err := long.Step(ctx, old.walker.at.Position); err != nil {
			return err
		}
		want, err := old.next()
		if err != nil {
			return err
		}
		got, err := packed.next()
		if err != nil && !IsDamage(err) {
			return err
		}
		if err == nil && want == nil && got == nil && old.walker.at.Offset == packed.walker.at.Offset {
			return nil
		}
		if want == nil || got == nil || !want.Equal(got) || old.traits != packed.traits {
			return fault.Of(ErrInconsistent, "the packed copy of %s differs from it before offset %d, and was thrown away", r.packs.LogPath(), old.walker.at.Offset)
		}
	}
}

// everyRecord gives all the records of a segment, whether readers may see them or not.
type everyRecord struct {
	walker Walker
	// traits are those of the batch that has the record which next gave last.
	traits record.Traits
}

// next returns the next record, or nil at the end of the segment.
func (e *everyRecord) next() (*record.Record, error) {
	w := &e.walker
	for {
		if r := w.Next(); r != nil {
			return r, nil
		}
		if err := w.Undecodable(); err != nil {
			return nil, err
		}
		w.batchStart = w.at
		b, err := w.scan()
		if errors.Is(err, io.EOF) {
			return nil, nil
		} else if err != nil {
			return nil, err
		}
		e.traits = b.Traits()
		w.Open(b)
	}
}
