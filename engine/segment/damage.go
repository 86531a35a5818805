package segment

import (
	"bytes"
	"errors"

	"topicfs/internal/data/record"
)

// skip moves past the next batch, which has the given flaw, and returns a DamageError for it.
func (sc *scanner) skip(flaw error) error {
	to, whole, err := sc.findResumption()
	if err != nil {
		return err
	}
	d := &DamageError{
		File: sc.seg.LogPath(), from: sc.at, to: to, cause: flaw,
		incomplete: errors.Is(flaw, errIncomplete) && !whole,
	}
	sc.at = to
	return d
}

// findResumption finds where sound batches start again after a flawed one. Its length
// field may be what is damaged, and the next thing that looks like a batch may lie inside
// a record's value. So it prefers a batch at which the flawed one ends by its length or by
// its checksum. whole says that it found one.
func (sc *scanner) findResumption() (to place, whole bool, err error) {
	start, end := sc.at.Position, place{sc.limit.Position, max(sc.limit.Offset, sc.at.Offset)}
	prefix, err := sc.read(start, record.ChecksumPrefixSize)
	if len(prefix) < record.ChecksumPrefixSize {
		return end, false, err
	}
	claimed := start
	if size, flaw := record.Size(prefix); flaw == nil {
		claimed += int64(size)
	}
	sum := record.NewChecksum(prefix)
	summed := start + int64(sum.From)

	var first *place
	for position := start + 1; ; {
		next, err := sc.findBatch(position, end)
		if err == nil {
			err = sc.addToChecksum(&sum, summed, next.Position)
		}
		if err != nil {
			return end, false, err
		}
		if next.Position == claimed || sum.Matches() {
			return next, true, nil
		}
		if first == nil {
			first = &next
		}
		if next.Position > claimed || next == end {
			return *first, false, nil
		}
		position, summed = next.Position+1, max(summed, next.Position)
	}
}

// findBatch returns the first sound batch from position on whose offsets could
// follow the scanner's, or else end.
func (sc *scanner) findBatch(position int64, end place) (place, error) {
	for ; ; position++ {
		prefix, err := sc.read(position, record.PrefixSize)
		if len(prefix) < record.PrefixSize {
			return end, err
		}
		if [record.PrefixSize]byte(prefix) == [record.PrefixSize]byte{} {
			zerosEnd, err := sc.skipZeros(position)
			if err != nil {
				return end, err
			}
			position = max(position, zerosEnd-record.PrefixSize)
			continue
		}
		stored := record.StoredOffset(prefix)
		if stored < sc.at.Offset || stored >= sc.ceiling || stored-sc.seg.Base >= 1<<32 || !record.Plausible(prefix) {
			continue
		}
		b, flaw, err := sc.batchAt(position)
		if err != nil {
			return end, err
		}
		if flaw == nil && b.LastOffset() < sc.ceiling {
			return place{position, max(b.FirstOffset(), sc.at.Offset)}, nil
		}
	}
}

// skipZeros returns where the zeros from position on end. A broker may preallocate a gigabyte.
func (sc *scanner) skipZeros(position int64) (int64, error) {
	for {
		chunk, err := sc.read(position, 4<<10)
		if len(chunk) == 0 || bytes.Count(chunk, []byte{0}) < len(chunk) {
			return position + int64(len(chunk)-len(bytes.TrimLeft(chunk, "\x00"))), err
		}
		position += int64(len(chunk))
	}
}
