package keys

import (
	"context"
	"errors"
	"io"

	"topicfs/engine/keys/keyrun"
	"topicfs/engine/partition"
	"topicfs/engine/segment"
	"topicfs/engine/segmentset"
	"topicfs/engine/view"
	"topicfs/internal/data/record"
	"topicfs/internal/sys/fault"
)

// A key can be in several partitions, since producers hash differently and partitions get added. Its
// tombstone in one then hides its older value in another, which would be back if the tombstone went.

// FirstNeededTombstone returns the offset in [from, to) of the first tombstone that hides a value of
// another partition, or else to. On a full disk, where that cannot be told, deleting matters more.
func (x *Indexes) FirstNeededTombstone(ctx context.Context, p *partition.Partition, from, to int64) (int64, error) {
	others := p.Others()
	if from >= to || len(others) == 0 {
		return to, nil
	}
	segments := p.Set().All()
	for _, seg := range segments[segment.Covering(segments, from) : segment.Covering(segments, to-1)+1] {
		end := min(to, seg.Limit().Offset)
		offset, err := x.firstNeededIn(ctx, p, seg, record.Offsets(max(from, seg.Base, p.Start()), end), others)
		switch {
		case fault.IsFull(err):
			return to, nil
		case err != nil || offset < end:
			return offset, err
		}
	}
	return to, nil
}

func (x *Indexes) firstNeededIn(ctx context.Context, p *partition.Partition, seg *segment.Segment, records record.Range, others []*partition.Partition) (int64, error) {
	c, err := seg.Contents(ctx)
	if err != nil || !c.Tombstones || records.From >= records.To {
		return records.To, err
	}
	r, err := view.NewRecordReader(p, records)
	if err != nil {
		return 0, err
	}
	defer r.Close()
	for {
		record, err := r.Next(ctx)
		if errors.Is(err, io.EOF) || segment.IsDamage(err) { // Damage must not stop retention, which is what gets rid of it.
			return records.To, nil
		} else if err != nil {
			return 0, err
		}
		if record.Key == nil || record.Value != nil {
			continue
		}
		if hides, err := x.HidesValue(ctx, record, others); hides || err != nil {
			return record.Offset, err
		}
	}
}

// HidesValue reports whether any of the other partitions may have a value that a tombstone wins over.
func (x *Indexes) HidesValue(ctx context.Context, tombstone *record.Record, others []*partition.Partition) (bool, error) {
	hash := keyrun.HashOf(tombstone.Key)
	for _, other := range others {
		hides, err := x.mayHaveValueBefore(ctx, other, hash, tombstone)
		if segment.IsDamage(err) { // The damage may hide such a value.
			return true, nil
		} else if hides || err != nil && !errors.Is(err, segmentset.ErrRemoved) {
			return hides, err
		}
	}
	return false, nil
}

func (x *Indexes) mayHaveValueBefore(ctx context.Context, p *partition.Partition, hash keyrun.Hash, tombstone *record.Record) (bool, error) {
	if !p.IsLoaded() {
		return true, nil
	}
	if mayHave, err := mayHoldBackOlder(ctx, p, tombstone.Timestamp); mayHave || err != nil {
		return mayHave, err
	}
	last, found, err := x.of(p).find(ctx, hash, onDiskOnly)
	if err != nil || !found {
		return false, err
	}
	isOlder := last.Timestamp < tombstone.Timestamp || last.Timestamp == tombstone.Timestamp && p.Number() < int(tombstone.Partition)
	isOlderValue := isOlder && !last.IsTombstone()
	if !isOlderValue && !showsAborted(p) {
		return false, nil
	}
	err = visitEntry(ctx, p, last, tombstone.Key, onlyCommitted, func(*record.Record) error { return nil })
	if !errors.Is(err, ErrRecordGone) {
		return isOlderValue, err
	}
	// The entry's record is aborted or gone. A committed value may lie behind an aborted one, and a record
	// that is gone may just have been displaced by a new value.
	again, _, err := x.of(p).find(ctx, hash, onDiskOnly)
	return showsAborted(p) || again != last, err
}

// mayHoldBackOlder reports whether an open transaction may keep a record out of the index that is dated
// timestamp or earlier. It goes by whole segments.
func mayHoldBackOlder(ctx context.Context, p *partition.Partition, timestamp int64) (bool, error) {
	return segmentset.UntilStable(func() (bool, error) {
		firstOpen := p.Set().FirstOpen()
		if firstOpen >= p.LogEnd() {
			return false, nil
		}
		segments := p.Set().All()
		for _, seg := range segments[segment.Covering(segments, firstOpen):] {
			c, err := seg.Contents(ctx)
			if err != nil {
				return false, err
			}
			if c.Dates.Any && c.Dates.Earliest <= timestamp {
				return true, nil
			}
		}
		return false, nil
	})
}
