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

// A scanner's first read is small, as a look-up needs little. Each next one doubles, up to fullRead.
const (
	firstRead = 13 << 10
	fullRead  = 128 << 10
	// mappingWeight is what a mapping counts as in the readers' budget. It takes no
	// memory, but a process can have only so many.
	mappingWeight = 64 << 10
)

var (
	windows       = sync.Pool{New: func() any { return new([fullRead]byte) }}
	errIncomplete = errors.New("the file ends in the middle of it")
)

// scanner reads the batches of one segment in order, and checks each one. It belongs to
// one goroutine at a time.
type scanner struct {
	seg     *Segment
	at      place
	limit   place
	ceiling int64 // above every offset in the segment
	// indexing means that there is no gap index to check offsets against yet.
	indexing bool
	// fromIndex means that at.Offset is the last offset of the next batch, which
	// is all that Kafka's index tells.
	fromIndex bool

	gaps     *index.Index
	nextGap  index.Entry
	gapKnown bool

	window   []byte // the file's bytes from windowAt on
	windowAt int64
	pooled   *[fullRead]byte
	readSize int
	// mapped makes the window a mapping of the file, which must be read within vfs.Guard.
	mapped  bool
	mapping vfs.Mapping

	// shared is the batch last scanned, if it is so large that its readers share one copy.
	// lease outlasts it through dropMemory, until the scanner moves on.
	shared *sharedBatch
	lease  *lease
	// seeksBackward means that the reader has gone back. Smaller batches are then shared
	// too, since a shared batch has waypoints, which make seeks within it fast.
	seeksBackward bool
}

// start moves to a place in a prepared segment.
func (sc *scanner) start(s *Segment, at place) {
	if sc.seg != s {
		sc.window = nil
	}
	sc.seg, sc.at, sc.fromIndex, sc.readSize = s, at, false, 0
	sc.ExtendLimit()
}

// ExtendLimit takes in what has been appended, and reports whether there is more to read.
func (sc *scanner) ExtendLimit() bool {
	s := sc.seg
	s.mu.Lock()
	defer s.mu.Unlock()
	sc.limit, sc.ceiling, sc.gaps, sc.gapKnown = s.end, s.end.Offset, s.gaps, false
	return sc.at.Position < sc.limit.Position
}

// release gives back the scanner's memory and its lease. It can still go on.
func (sc *scanner) release() {
	sc.share(nil)
	sc.dropMemory()
}

func (sc *scanner) dropMemory() {
	if sc.pooled != nil {
		windows.Put(sc.pooled)
	}
	if sc.mapping != nil {
		_ = sc.mapping.Close() // it fails only for a wrong address
	}
	sc.window, sc.pooled, sc.mapping, sc.shared, sc.readSize = nil, nil, nil, nil, 0
}

// memoryUsed returns how much memory dropMemory would give back.
func (sc *scanner) memoryUsed() (size int) {
	if sc.pooled != nil {
		size = fullRead
	}
	if sc.mapping != nil {
		return size + mappingWeight
	} else if cap(sc.window) > fullRead {
		size += cap(sc.window)
	}
	return size
}

// maxUnshared is the size of the largest batch that the scanner keeps in memory of its own.
func (sc *scanner) maxUnshared() int {
	if sc.seeksBackward {
		return record.SmallRoom
	}
	return record.UsualRoom
}

// share makes b, which may be nil, the shared batch in use.
func (sc *scanner) share(b *sharedBatch) {
	old := sc.lease
	if sc.shared, sc.lease = b, nil; b != nil {
		sc.lease = b.lease
		sc.lease.users.Add(1)
	}
	if old != nil {
		old.key.seg.home.batches.endUse(old)
	}
}

// scan returns the next batch, which is valid until the next call, or io.EOF.
// If the error is a *DamageError, the scanner has moved past it.
func (sc *scanner) scan() (record.Batch, error) {
	if sc.shared = nil; sc.lease != nil && sc.lease.key.position != sc.at.Position {
		sc.share(nil)
	}
	if sc.at.Position >= sc.limit.Position {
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
		return nil, sc.skip(flaw)
	}
	sc.at = place{sc.at.Position + int64(len(b)), b.LastOffset() + 1}
	return b, nil
}

// batchAt returns the batch at position. flaw says why the bytes there are no sound batch,
// and err why they could not be read.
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
		if known := sc.seg.home.batches.find(key); known != nil {
			sc.share(known)
			return known.stored, nil, nil
		} else if size > sc.maxUnshared() {
			return sc.loadShared(key, size)
		}
	}
	if b, err = sc.read(position, size); len(b) < size {
		return nil, errIncomplete, err
	}
	return b, b.Check(), nil
}

// loadShared is batchAt for a large batch. It first checks the checksum in small reads, so
// that a damaged length field cannot cause a large allocation.
func (sc *scanner) loadShared(key batchKey, size int) (b record.Batch, flaw, err error) {
	sum := record.NewChecksum(key.prefix[:])
	if err := sc.addToChecksum(&sum, key.position+int64(sum.From), key.position+int64(size)); err != nil || !sum.Matches() {
		return nil, record.ErrChecksum, err
	}
	sc.dropMemory()
	sc.share(sc.seg.home.batches.load(key, sc.lease, func() record.Batch {
		defer sc.dropMemory() // the shared batch keeps the window, so the scanner must not reuse it
		if b, err = sc.read(key.position, size); len(b) < size {
			flaw = errIncomplete
		} else if flaw = b.Check(); flaw == nil {
			return b
		}
		return nil
	}))
	if sc.shared == nil {
		return nil, flaw, err
	}
	return sc.shared.stored, nil, nil
}

// checkOffsets checks that b's offset fits its place in the log. The checksum does not cover it.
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
	case stored <= sc.at.Offset || sc.seg.home.Gaps() == NoGaps:
		fits = b.FirstOffset() == sc.at.Offset
	case sc.at.Offset < sc.limit.Offset && last >= sc.limit.Offset:
		// In recovery, limit.Offset is where the log once ended, so no gap can lead past it.
	default:
		if fits, err = sc.fitsBeforeNext(int64(len(b)), stored, last); err == nil && sc.shared == nil {
			b, err = sc.read(sc.at.Position, len(b))
		}
	}
	if !fits {
		flaw = fmt.Errorf("its offset, %d, does not fit its neighbours", stored)
	}
	return b, flaw, err
}

func (sc *scanner) expectedOffset() (int64, error) {
	if !sc.gapKnown || sc.nextGap[0] < sc.at.Position {
		split, err := sc.seg.search(sc.gaps, 0, sc.at.Position)
		if err != nil {
			return 0, err
		}
		if sc.nextGap, sc.gapKnown = split.From, true; !split.HasFrom {
			sc.nextGap[0] = math.MaxInt64
		}
	}
	if sc.nextGap[0] == sc.at.Position {
		return sc.nextGap[1], nil
	}
	return sc.at.Offset, nil
}

// fitsBeforeNext reports whether a gap before a batch is believable. It is not if the
// batch overlaps the next one with the gap, and would not without it.
func (sc *scanner) fitsBeforeNext(size, stored, last int64) (bool, error) {
	prefix, err := sc.read(sc.at.Position+size, record.PrefixSize)
	if len(prefix) < record.PrefixSize {
		return true, err
	}
	next := record.StoredOffset(prefix)
	return next > last || next <= sc.at.Offset+last-stored, nil
}

// read returns size bytes from position, or fewer if the log ends first.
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
			sc.pooled = windows.Get().(*[fullRead]byte)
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
		// A file that was cut short is not mapped: zeros past its end could pass for the lost bytes.
		if info, err := sc.seg.home.FS.Stat(sc.seg.LogPath()); err == nil && info.Size() < sc.limit.Position {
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

// addToChecksum adds a stretch of the log to a checksum.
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
