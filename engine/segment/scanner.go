package segment

import (
	"errors"
	"fmt"
	"io"
	"math"
	"sync"

	"topicfs/index"
	"topicfs/internal/data/record"
	"topicfs/internal/sys/vfs"
)

// A scanner's first read is small, because a look-up needs little. Each further read is twice as large, up to fullRead.
const (
	firstRead = 13 << 10
	fullRead  = 128 << 10
)

var (
	readBuffers   = sync.Pool{New: func() any { return new([fullRead]byte) }}
	errIncomplete = errors.New("the file ends in the middle of it")
)

// scanner reads the batches of one segment in order, and checks the checksum and the offset of each. It
// belongs to one goroutine at a time.
type scanner struct {
	seg     *Segment
	at      Place
	limit   Place
	ceiling int64 // Every offset in the segment is below this.
	// indexing means that the gap index is still being built, so a batch's offset is checked against its neighbours.
	indexing bool
	// fromIndex means that the scanner has jumped to an entry of the offset index. at.Offset is then the last
	// offset of the next batch, and not the first, because that is what the entry has.
	fromIndex bool

	// nextGap caches the next entry of the gap index, if gapKnown is set.
	gaps     *index.Index
	nextGap  index.Entry
	gapKnown bool

	// window has the log's bytes from position windowAt on. It lies in pooled, in mapping, or in a larger buffer of its own.
	window   []byte
	windowAt int64
	pooled   *[fullRead]byte
	readSize int
	// mapped makes the scanner map the log, and not copy it. It must then be used within vfs.Guard.
	mapped  bool
	mapping vfs.Mapping

	// shared is the batch just scanned, if that is so large that all its readers share one copy.
	shared *sharedBatch
	// lease stays when dropMemory clears shared, to tell the cache that the scanner will want that batch again.
	lease *lease
	// seeksBackward means that the reader jumps around. Smaller batches are then shared too, because seeks
	// within a shared batch are fast.
	seeksBackward bool
}

// start moves to a place in a segment, which must be prepared.
func (sc *scanner) start(s *Segment, at Place) {
	if sc.seg != s {
		sc.window = nil
	}
	sc.seg, sc.at = s, at
	sc.fromIndex = false
	sc.readSize = 0
	sc.ExtendLimit()
}

// ExtendLimit lets the reader see what has been appended to the segment since it started, and reports whether there is more to read.
func (sc *scanner) ExtendLimit() bool {
	s := sc.seg
	s.mu.Lock()
	defer s.mu.Unlock()
	sc.limit, sc.ceiling = s.end, s.end.Offset
	sc.gaps, sc.gapKnown = s.gaps, false
	return sc.HasMoreLog()
}

// HasMoreLog reports whether any bytes are left to read, not counting those appended since the last ExtendLimit.
func (sc *scanner) HasMoreLog() bool { return sc.at.Position < sc.limit.Position }

// release gives back the scanner's memory, and ends its use of any shared batch. The scanner can still go on.
func (sc *scanner) release() {
	sc.share(nil)
	sc.dropMemory()
}

func (sc *scanner) dropMemory() {
	if sc.pooled != nil {
		readBuffers.Put(sc.pooled)
	}
	if sc.mapping != nil {
		_ = sc.mapping.Close() // Unmapping fails only for a wrong address.
	}
	sc.window, sc.pooled, sc.mapping, sc.shared = nil, nil, nil, nil
	sc.readSize = 0
}

// memoryUsed returns how many bytes dropMemory would give back.
func (sc *scanner) memoryUsed() (size int) {
	// A mapping takes no memory, but a process can have only so many, so it is given a cost.
	const mappingCost = 64 << 10
	if sc.pooled != nil {
		size = fullRead
	}
	if sc.mapping != nil {
		size += mappingCost
	} else if cap(sc.window) > fullRead {
		size += cap(sc.window)
	}
	return size
}

// maxUnshared returns the size of the largest batch that the scanner keeps for itself. Larger ones go through the store's cache.
func (sc *scanner) maxUnshared() int {
	if sc.seeksBackward {
		return record.SmallRoom
	}
	return record.UsualRoom
}

// share starts to use the shared batch b, unless that is nil, and ends the use of the previous one.
func (sc *scanner) share(b *sharedBatch) {
	old := sc.lease
	sc.shared, sc.lease = b, nil
	if b != nil {
		sc.lease = b.lease
		sc.lease.users.Add(1)
	}
	if old != nil {
		old.key.seg.dir.batches.endUse(old)
	}
}

// scan returns the next batch, which is valid until the next call, or io.EOF. If the error is a
// *DamageError, the scanner has moved past the damage.
func (sc *scanner) scan() (record.Batch, error) {
	sc.shared = nil
	if sc.lease != nil && sc.lease.key.position != sc.at.Position {
		sc.share(nil)
	}
	if !sc.HasMoreLog() {
		return nil, io.EOF
	}
	b, flaw, err := sc.batchAt(sc.at.Position)
	if flaw == nil && err == nil {
		b, flaw, err = sc.checkOffsets(b)
	}
	if err != nil {
		return nil, err
	}
	sc.fromIndex = false
	if flaw != nil {
		return nil, sc.skipDamage(flaw)
	}
	sc.at = Place{sc.at.Position + int64(len(b)), b.LastOffset() + 1}
	return b, nil
}

// nextSize returns the size that the next batch claims to have, or 0 if there is none or it cannot be read.
func (sc *scanner) nextSize() int {
	prefix, _ := sc.read(sc.at.Position, record.PrefixSize)
	if !sc.HasMoreLog() || len(prefix) < record.PrefixSize {
		return 0
	}
	size, _ := record.Size(prefix)
	return size
}

// batchAt returns the batch at position. flaw says why the bytes there are not an intact batch, and err
// why they could not be read.
func (sc *scanner) batchAt(position int64) (b record.Batch, flaw, err error) {
	prefix, err := sc.read(position, record.ChecksumPrefixSize)
	if len(prefix) < record.ChecksumPrefixSize {
		return nil, errIncomplete, err
	}
	size, flaw := record.Size(prefix)
	if flaw != nil {
		return nil, flaw, nil
	}
	if position+int64(size) > sc.limit.Position {
		return nil, errIncomplete, nil
	}
	if size > fullRead && !sc.mapped {
		key := batchKey{sc.seg, position, [record.ChecksumPrefixSize]byte(prefix)}
		if cached := sc.seg.dir.batches.find(key); cached != nil {
			sc.share(cached)
			return cached.stored, nil, nil
		}
		if size > sc.maxUnshared() {
			return sc.loadShared(key, size)
		}
	}
	b, err = sc.read(position, size)
	if len(b) < size {
		return nil, errIncomplete, err
	}
	return b, b.Check(), nil
}

// loadShared reads a large batch into the store's cache. It first checks the checksum in small reads, so
// that a damaged length field cannot cause a large allocation.
func (sc *scanner) loadShared(key batchKey, size int) (b record.Batch, flaw, err error) {
	sum := record.NewChecksum(key.prefix[:])
	err = sc.addToChecksum(&sum, key.position+int64(sum.From), key.position+int64(size))
	if err != nil || !sum.Matches() {
		return nil, record.ErrChecksum, err
	}
	sc.dropMemory()
	sc.share(sc.seg.dir.batches.load(key, sc.lease, func() record.Batch {
		defer sc.dropMemory() // The cache keeps the buffer, so the scanner must not read into it again.
		b, err = sc.read(key.position, size)
		if len(b) < size {
			flaw = errIncomplete
		} else {
			flaw = b.Check()
		}
		if flaw != nil {
			return nil
		}
		return b
	}))
	if sc.shared == nil {
		return nil, flaw, err
	}
	return sc.shared.stored, nil, nil
}

// checkOffsets checks that a batch's offsets fit its place in the log, since its checksum does not cover
// them. It returns the batch again, because reading ahead may have moved it in memory.
func (sc *scanner) checkOffsets(b record.Batch) (_ record.Batch, flaw, err error) {
	stored, last := record.StoredOffset(b), b.LastOffset()
	var fits bool
	switch {
	case last < stored || last >= sc.ceiling || last-sc.seg.Base >= math.MaxUint32:
	case sc.fromIndex:
		fits = last == sc.at.Offset
	case !sc.indexing:
		var want int64
		want, err = sc.expectedOffset()
		fits = stored == want
	case stored <= sc.at.Offset || sc.seg.dir.Gaps() == NoGaps:
		fits = b.FirstOffset() == sc.at.Offset
	case sc.at.Offset < sc.limit.Offset && last >= sc.limit.Offset:
		// In recovery, limit.Offset is where the log is known to have ended once, so no real gap leads past it.
	default:
		fits, err = sc.isGapBelievable(int64(len(b)), stored, last)
		if err == nil && sc.shared == nil {
			b, err = sc.read(sc.at.Position, len(b))
		}
	}
	if !fits {
		flaw = fmt.Errorf("its offset, %d, does not fit its neighbours", stored)
	}
	return b, flaw, err
}

// expectedOffset returns what the next batch's offset field must be: the next offset, unless the gap index has another.
func (sc *scanner) expectedOffset() (int64, error) {
	if !sc.gapKnown || sc.nextGap[gapPosition] < sc.at.Position {
		split, err := sc.seg.search(sc.gaps, gapPosition, sc.at.Position)
		if err != nil {
			return 0, err
		}
		sc.nextGap, sc.gapKnown = split.From, true
		if !split.HasFrom {
			sc.nextGap[gapPosition] = math.MaxInt64
		}
	}
	if sc.nextGap[gapPosition] == sc.at.Position {
		return sc.nextGap[gapOffset], nil
	}
	return sc.at.Offset, nil
}

// isGapBelievable tells a real gap before the next batch from a damaged offset field. The field is damaged
// if the batch overlaps the one after it, and would not if there were no gap.
func (sc *scanner) isGapBelievable(size, stored, last int64) (bool, error) {
	prefix, err := sc.read(sc.at.Position+size, record.PrefixSize)
	if len(prefix) < record.PrefixSize {
		return true, err
	}
	next := record.StoredOffset(prefix)
	return next > last || next <= sc.at.Offset+last-stored, nil
}

// read returns size bytes from position, or fewer if the log ends first. They are valid until the next read.
func (sc *scanner) read(position int64, size int) ([]byte, error) {
	if from := position - sc.windowAt; from >= 0 && from+int64(size) <= int64(len(sc.window)) {
		return sc.window[from : from+int64(size)], nil
	}
	if sc.mapped {
		return sc.readMapped(position, size)
	}
	sc.readSize = min(max(firstRead, 2*sc.readSize), fullRead)
	want := int(min(int64(max(size, sc.readSize)), sc.limit.Position-position))
	if want <= 0 {
		return nil, nil
	}
	buf := sc.window[:0]
	if want <= fullRead {
		if sc.pooled == nil {
			sc.pooled = readBuffers.Get().(*[fullRead]byte)
		}
		buf = sc.pooled[:]
	} else if cap(buf) < want {
		buf = make([]byte, want)
	}
	f, err := sc.seg.acquire()
	if err != nil {
		return nil, err
	}
	n, err := f.ReadAt(buf[:want], position)
	sc.seg.file.Release()
	sc.window, sc.windowAt = buf[:n], position
	if n < size && err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	return sc.window[:min(n, size)], nil
}

func (sc *scanner) readMapped(position int64, size int) ([]byte, error) {
	if int64(len(sc.window)) < sc.limit.Position {
		sc.dropMemory()
		f, err := sc.seg.acquire()
		if err != nil {
			return nil, err
		}
		defer sc.seg.file.Release()
		// A file that was cut short is not mapped, because the zeros past its end could pass for the lost bytes.
		if info, err := sc.seg.dir.FS.Stat(sc.seg.LogPath()); err == nil && info.Size() < sc.limit.Position {
			sc.mapped = false
			return sc.read(position, size)
		}
		if sc.mapping, err = f.Map(int(sc.limit.Position)); err != nil {
			return nil, err
		}
		sc.window, sc.windowAt = sc.mapping.Bytes(), 0
	}
	rest := sc.window[min(position, int64(len(sc.window))):]
	return rest[:min(size, len(rest))], nil
}

// addToChecksum adds the log's bytes [from, to) to a checksum, in small reads.
func (sc *scanner) addToChecksum(sum *record.Checksum, from, to int64) error {
	for from < to {
		chunk, err := sc.read(from, int(min(to-from, fullRead)))
		if len(chunk) == 0 {
			return err
		}
		sum.Add(chunk)
		from += int64(len(chunk))
	}
	return nil
}
