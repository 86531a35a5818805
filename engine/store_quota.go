package engine

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"topicfs/internal/data/datadir"
	"topicfs/internal/data/format"
	"topicfs/internal/data/record"
	"topicfs/internal/syntax/settings"
	"topicfs/internal/sys/fault"
	"topicfs/internal/sys/vfs"
)

// quota keeps the data directory within Options.MaxBytes. A nil quota allows everything.
//
// The last tenth is headroom. Below it, anything may be written. A write that would reach into it first
// makes room: from segments that are kept only for readers, then by compaction, and then from the oldest
// records of the largest topic that allows deletion. If there is no such room, a topic may use the more
// of the headroom the smaller it is, so the largest is refused first.
//
// What reading and compaction write is kept in accounts of its own, and no record is deleted for it.
type quota struct {
	store *Store
	meter *vfs.Meter
	max   int64

	promised atomic.Int64 // to the writes that are under way, and to Options.OtherBytes
	deferred atomic.Bool  // Open has left making room to OnShortage
	cutting  sync.Mutex   // held to make room
}

// These are fractions of the quota.
const (
	headroomShare = 10
	// sparedShare is what the topics that allow deletion keep together, however much the others write.
	sparedShare  = 20
	segmentShare = 32
)

// These accounts have names that no topic can have.
const (
	keyIndexes     = "/keys"
	measuredOnRead = "/positions"
	beingRewritten = "/rewritten"
)

func newQuota(s *Store, max int64) *quota {
	return &quota{store: s, max: max, meter: vfs.NewMeter(s.disk, s.dataDir, accountOf)}
}

func accountOf(dirName, fileName string) string {
	topic, _, isPartition := datadir.ParsePartitionDirName(dirName)
	switch {
	case !isPartition:
		return ""
	case strings.HasPrefix(fileName, datadir.KeysPrefix):
		return keyIndexes
	case strings.HasSuffix(fileName, datadir.CleanedSuffix), strings.HasSuffix(fileName, datadir.SwapSuffix):
		return beingRewritten
	}
	for _, f := range format.Rendered() {
		if f.Size == nil && strings.HasSuffix(fileName, positionsSuffix(f)) {
			return measuredOnRead
		}
	}
	return topic
}

// need is what a write asks of the quota. One of no bytes asks nothing.
type need struct {
	bytes int
	// onlyTombstones lets it use all of the headroom, as it frees space in the end.
	onlyTombstones bool
}

// framing is about the most that a record, or a header, takes besides its bytes.
const framing = 10

func needOfRecords(records []Record) need {
	n := need{onlyTombstones: true}
	for i := range records {
		n.bytes += framing + len(records[i].Key) + len(records[i].Value)
		n.onlyTombstones = n.onlyTombstones && records[i].Value == nil
		for _, h := range records[i].Headers {
			n.bytes += framing + len(h.Key) + len(h.Value)
		}
	}
	return n
}

func needOfBatches(batches []record.Built) need {
	n := need{onlyTombstones: true}
	for _, b := range batches {
		n.bytes += b.Size
		n.onlyTombstones = n.onlyTombstones && b.NullValues == b.Records
	}
	return n
}

// DiskUse returns what counts against Options.MaxBytes, and that limit. Both are 0 if there is none.
func (s *Store) DiskUse() (used, limit int64) {
	if s.quota == nil {
		return 0, 0
	}
	return s.quota.meter.Total(), s.quota.max
}

func (q *quota) headroom() int64 { return q.max / headroomShare }
func (q *quota) line() int64     { return q.max - q.headroom() }

// total returns the bytes that are in the directory, or promised.
func (q *quota) total() int64 {
	return q.meter.Total() + q.promised.Load() + q.store.dropped.bytes.Load()
}

// used returns the bytes that records are deleted for.
func (q *quota) used() int64 {
	return q.meter.Total() + q.promised.Load() - q.meter.Used(keyIndexes) - q.meter.Used(beingRewritten) - q.uncountedPositions()
}

// uncountedPositions is bounded, because position indexes that are in use cannot be given up.
func (q *quota) uncountedPositions() int64 { return min(q.meter.Used(measuredOnRead), q.headroom()/2) }

// hasRoomForKeys reports whether key indexes may grow by so many bytes.
func (q *quota) hasRoomForKeys(size int) bool {
	return q == nil || q.total()+int64(size) <= q.line()+q.headroom()/2
}

// evictKeys removes the files of key indexes, for as long as size more bytes would pass the quota.
func (q *quota) evictKeys(size int) {
	isOver := func() bool { return q.total()+int64(size) > q.max && q.meter.Used(keyIndexes) > 0 }
	if q == nil || !isOver() {
		return
	}
	for p := range q.store.loadedPartitions() {
		if isOver() {
			p.keys.evict()
		}
	}
}

// within runs write, which adds to a topic's log, if there is room. The caller holds none of a partition's locks.
func (q *quota) within(topic string, needed need, write func() error) error {
	if q == nil || needed.bytes == 0 {
		return write()
	}
	size := int64(needed.bytes + needed.bytes/64) // with the indexes
	q.promised.Add(size)
	defer q.promised.Add(-size)
	if err := q.awaitRoom(claim{topic: topic, size: size, mayUseAll: needed.onlyTombstones}); err != nil {
		return err
	}
	return write()
}

// claim is the room that has been promised to one write.
type claim struct {
	topic     string
	size      int64
	mayUseAll bool // of the headroom
}

func (q *quota) awaitRoom(c claim) error {
	if q.total() <= q.line() {
		return nil
	}
	for began := time.Now(); q.used() > q.line(); {
		q.promised.Add(-c.size) // a write that is waiting must not count against those ahead of it
		q.cutting.Lock()
		q.promised.Add(c.size)
		err := q.makeRoom(c)
		q.cutting.Unlock()
		if err == nil {
			break
		} else if !errors.Is(err, errPinned) || time.Since(began) > pinPatience {
			return err
		}
		q.promised.Add(-c.size)
		time.Sleep(pinPatience / 3000)
		q.promised.Add(c.size)
	}
	q.evictKeys(0)
	q.store.yieldDropped()
	return nil
}

// pinPatience is how long a write waits for a snapshot to let go of the segments that must make room.
const pinPatience = time.Minute

var errPinned = fault.Of(datadir.ErrOverQuota, "the data directory is at its limit, and a snapshot holds the records that would make room")

// enforce makes room with no write, in case the quota has been lowered.
func (q *quota) enforce() {
	if q != nil {
		_ = q.awaitRoom(claim{mayUseAll: true}) // the next write is told
	}
}

func allowsCuts(set *settings.Settings) bool { return !set.Compact && set.RetentionMs >= 0 }

func (q *quota) freeHeldFiles() {
	if q == nil || q.used() <= q.line() {
		return
	}
	for p := range q.store.loadedPartitions() {
		if p.segments.anyRetired.Load() && q.used() > q.line() {
			p.segments.freeEarly()
		}
	}
}

// makeRoom is called with cutting held.
func (q *quota) makeRoom(c claim) error {
	q.freeHeldFiles()
	if q.used() <= q.line() {
		return nil
	}
	compacting := q.startCompactions((*Partition).isDirtyEnough)
	if len(compacting) > 0 && q.used() <= q.line()+q.headroom()/2 { // writes need not wait for them yet
		return nil
	}
	q.awaitCompactions(compacting)
	err := q.cut(c)
	if err != nil && !errors.Is(err, errPinned) {
		q.awaitCompactions(q.startCompactions(mayCompactFor(c.topic)))
		err = q.cut(c)
	}
	return err
}

// cut deletes records until there is room for a claim, or refuses it.
func (q *quota) cut(c claim) error {
	var own, largest int64
	var victims []*victim
	for _, t := range q.store.Topics() {
		size := q.meter.Used(t.name)
		if largest = max(largest, size); t.name == c.topic && !c.mayUseAll {
			own = size
		}
		if allowsCuts(t.settings.Load()) {
			victims = append(victims, &victim{name: t.name, partitions: t.loadedPartitions()})
			victims[len(victims)-1].weigh()
		}
	}
	limit := q.max - max(q.uncountedPositions(), int64(float64(q.headroom())*float64(own)/float64(max(largest, 1))))
	for q.used() > q.line() {
		over := q.used() - limit
		v := chooseVictim(victims, c.topic, over, q.max/sparedShare, c.size == 0)
		switch {
		case v != nil && v.cutOldest(q.used()-q.line()):
		case over <= 0:
			return nil
		case v != nil: // a smaller topic must not pay in its place
			return errPinned
		default:
			return fault.Of(datadir.ErrOverQuota, "the data directory has used %d of its %d bytes, and too few records may be deleted to make room", q.meter.Total(), q.max)
		}
	}
	return nil
}

// victim is a topic that allows deletion.
type victim struct {
	name       string
	partitions []*Partition // those that have records to give
	bytes      int64        // of their logs, which is what cutting can free
}

func (v *victim) weigh() {
	v.partitions, v.bytes = slices.DeleteFunc(v.partitions, func(p *Partition) bool { return p.Start() >= p.End() || p.writable() != nil }), 0
	for _, p := range v.partitions {
		v.bytes += p.Meters().DiskBytes
	}
}

// chooseVictim returns the topic to cut for a writer that is over its limit by so much, or nil. Nothing is cut
// for a write that would be refused even so, unless anyGain is set. Only a topic's own writes take spared bytes.
func chooseVictim(victims []*victim, writer string, over, spared int64, anyGain bool) *victim {
	var largest, own *victim
	spare := -spared
	for _, v := range victims {
		if spare += v.bytes; largest == nil || v.bytes > largest.bytes {
			largest = v
		}
		if v.name == writer {
			own = v
		}
	}
	switch {
	case spare > 0 && (anyGain || over <= spare):
		return largest
	case own != nil && over > 0 && over <= own.bytes:
		return own
	}
	return nil
}

// cutOldest cuts the partition with the oldest segment. It reports false if a snapshot has pinned them all.
func (v *victim) cutOldest(excess int64) bool {
	var oldest *Partition
	var oldestTime int64
	for _, p := range v.partitions {
		if at := p.segments.all()[0].lastDateOrArrival(); !p.segments.hasPinnedHold() && (oldest == nil || at < oldestTime) {
			oldest, oldestTime = p, at
		}
	}
	if oldest == nil {
		return false
	}
	if err := oldest.cutForQuota(excess / int64(len(v.partitions))); err != nil {
		oldest.report(fmt.Errorf("cannot delete records to make room: %w", err))
		v.partitions = slices.DeleteFunc(v.partitions, func(p *Partition) bool { return p == oldest })
	}
	v.weigh()
	return true
}

func (s *segment) lastDateOrArrival() int64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	return max(s.sum.MaxTime, s.modified.UnixMilli())
}

// cutForQuota deletes the oldest segment. Of one from before the quota, which can be much larger, it
// deletes only its share of the excess, but at least a quarter, since the rest must be copied.
func (p *Partition) cutForQuota(share int64) error {
	head, start := p.segments.all()[0], p.Start()
	size, offset := head.limit().Position, head.limit().Offset
	if part := max(share, size/4); size > 2*p.quota.max/segmentShare && part < size {
		if inside, err := head.offsetAtByte(context.Background(), part); err == nil && inside > start {
			offset = inside
		}
	}
	offset = min(max(offset, start+1), p.End())
	if err := p.deleteBefore(offset); err != nil {
		return err
	}
	if err := p.dropDeleted(p.freeOnDisk()); err != nil { // the next cut takes more of it
		p.report(err)
	}
	p.segments.freeEarly()
	p.counts.quotaCuts.Add(1)
	p.report(fault.Of(datadir.ErrOverQuota, "offsets %d to %d were deleted, to keep the data directory within %d bytes", start, offset-1, p.quota.max))
	return nil
}

// topic returns the name of the partition's topic.
func (h *home) topic() string {
	topic, _, _ := strings.Cut(h.name, "/")
	return topic
}
