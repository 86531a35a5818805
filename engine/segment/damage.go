package segment

import (
	"bytes"
	"errors"
	"fmt"
	"syscall"

	"topicfs/internal/data/datadir"
	"topicfs/internal/data/record"
)

// DamageError describes bytes of a log from which no records can be read. It matches syscall.EIO.
type DamageError struct {
	// File is the path of the log.
	File       string
	from, to   Place
	cause      error
	incomplete bool // The file ends inside a batch, as it does after a torn write.
	padding    bool
}

// IsDamage reports whether err is or wraps a *DamageError.
func IsDamage(err error) bool {
	_, ok := errors.AsType[*DamageError](err)
	return ok
}

func (d *DamageError) Error() string {
	return fmt.Sprintf("the batch at byte %d of %s is damaged: %v; %s unreadable; go on from @%d",
		d.from.Position, d.File, d.cause, d.OffsetsInWords(), d.to.Offset)
}

func (d *DamageError) Unwrap() error { return syscall.EIO }

// Offsets returns the range [from, to) that cannot be read. A new reader can go on at to.
func (d *DamageError) Offsets() (from, to int64) { return d.from.Offset, d.to.Offset }

// OffsetsInWords names the unreadable offsets as the start of a sentence, such as "offsets 5 to 9 are".
func (d *DamageError) OffsetsInWords() string {
	if d.to.Offset <= d.from.Offset {
		return "no offset is"
	}
	return fmt.Sprintf("offsets %d to %d are", d.from.Offset, d.to.Offset-1)
}

// Position returns the byte of the log at which the damage starts.
func (d *DamageError) Position() int64 { return d.from.Position }

// Cause says what is wrong with the first damaged batch.
func (d *DamageError) Cause() error { return d.cause }

// IsPadding reports whether the bytes are only the zeros that a Kafka broker leaves with log.preallocate=true.
func (d *DamageError) IsPadding() bool { return d.padding }

// KeepDamage copies damaged bytes to a .damaged file, for the user to inspect, and returns that file's path.
func (s *Segment) KeepDamage(d *DamageError) (string, error) {
	// A later repair may meet damage at the same position, so the name has the offset too.
	path := s.PathOf(fmt.Sprintf(".%d.%d%s", d.from.Offset, d.from.Position, datadir.DamagedSuffix))
	return path, s.copyBytes(s.dir.FS, path, d.from.Position, d.to.Position-d.from.Position, nil)
}

// skipDamage moves from a batch that has the given flaw to the next intact one, and returns a *DamageError for the bytes between.
func (sc *scanner) skipDamage(flaw error) error {
	to, isCertain, err := sc.findEndOfDamage()
	if err != nil {
		return err
	}
	d := &DamageError{
		File: sc.seg.LogPath(), from: sc.at, to: to, cause: flaw,
		incomplete: errors.Is(flaw, errIncomplete) && !isCertain,
	}
	sc.at = to
	return d
}

// findEndOfDamage finds where intact batches start again after a damaged one. The damaged batch's length
// field may be wrong, and the next bytes that look like a batch may lie inside a record's value. So it
// prefers a place that the damaged batch's length or checksum confirms, and isCertain says that it found one.
func (sc *scanner) findEndOfDamage() (to Place, isCertain bool, err error) {
	start := sc.at.Position
	end := Place{sc.limit.Position, max(sc.limit.Offset, sc.at.Offset)}
	prefix, err := sc.read(start, record.ChecksumPrefixSize)
	if len(prefix) < record.ChecksumPrefixSize {
		return end, false, err
	}
	claimedEnd := start
	if size, flaw := record.Size(prefix); flaw == nil {
		claimedEnd += int64(size)
	}
	sum := record.NewChecksum(prefix)
	summedTo := start + int64(sum.From)

	var first *Place
	for position := start + 1; ; {
		next, err := sc.findBatch(position, end)
		if err == nil {
			err = sc.addToChecksum(&sum, summedTo, next.Position)
		}
		if err != nil {
			return end, false, err
		}
		if next.Position == claimedEnd || sum.Matches() {
			return next, true, nil
		}
		if first == nil {
			first = &next
		}
		if next.Position > claimedEnd || next == end {
			return *first, false, nil
		}
		position = next.Position + 1
		summedTo = max(summedTo, next.Position)
	}
}

// findBatch tries every byte from position on, and returns the start of the first intact batch whose
// offsets could come next. If there is none, it returns end.
func (sc *scanner) findBatch(position int64, end Place) (Place, error) {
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
			return Place{position, max(b.FirstOffset(), sc.at.Offset)}, nil
		}
	}
}

// skipZeros returns where the zeros from position on end. It goes a page at a time, because a Kafka broker
// may have preallocated a gigabyte of them.
func (sc *scanner) skipZeros(position int64) (int64, error) {
	for {
		chunk, err := sc.read(position, 4<<10)
		if len(chunk) == 0 || bytes.Count(chunk, []byte{0}) < len(chunk) {
			return position + int64(len(chunk)-len(bytes.TrimLeft(chunk, "\x00"))), err
		}
		position += int64(len(chunk))
	}
}
