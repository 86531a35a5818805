package quota

import (
	"errors"
	"iter"
	"math"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"topicfs/engine/partition"
	"topicfs/engine/segment"
	"topicfs/internal/data/datadir"
	"topicfs/internal/data/format"
	"topicfs/internal/sys/fault"
	"topicfs/internal/sys/vfs"
)

// Quota keeps the data directory within a size.
//
// The last tenth is headroom. Below it, anything may be written. A write that would reach into it first
// makes room: from segments that are kept only for readers, then by compaction, and then from the oldest
// records of the largest topic that allows deletion. If there is no such room, a topic may use the more
// of the headroom the smaller it is, so the largest is refused first.
//
// What reading and compaction write is kept in accounts of its own, and no record is deleted for it.
type Quota struct {
	store QuotaStore
	meter *vfs.Meter
	max   int64

	promised   atomic.Int64 // to the writes that are under way, and to Options.OtherBytes
	canCompact atomic.Bool
	deferred   atomic.Bool // Open has left making room to CanCompact
	// compactions has, for each partition, its latest compaction for room. cutting guards it.
	compactions map[*partition.Partition]compactionForRoom
	cutting     sync.Mutex // held to make room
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

// QuotaStore is what a quota needs of its store.
type QuotaStore interface {
	// TopicNames returns the names of all the topics, even those with no loaded partition.
	TopicNames() []string
	// LoadedPartitions returns them in order of topic.
	LoadedPartitions() iter.Seq[*partition.Partition]
	// EvictKeys removes the files of a partition's key index.
	EvictKeys(p *partition.Partition)
	// DroppedBytes returns the size of the files of dropped lines, which the meter does not count.
	// YieldDropped removes those that no longer fit in RoomForDropped.
	DroppedBytes() int64
	YieldDropped()
}

// New returns a quota of max bytes for a directory. All writes to that must go through its Disk.
func New(store QuotaStore, disk vfs.FS, dir string, max int64) *Quota {
	return &Quota{store: store, max: max, meter: vfs.NewMeter(disk, dir, accountOf)}
}

// Disk returns the disk that counts what is written.
func (q *Quota) Disk() *vfs.Meter { return q.meter }

// Max returns the quota's size.
func (q *Quota) Max() int64 { return q.max }

// SegmentBytes returns how large segments should be, so that deleting one is a small step.
func (q *Quota) SegmentBytes() int64 { return q.max / segmentShare }

// SetAside counts bytes that are written to the directory by other means. A negative count takes some out.
func (q *Quota) SetAside(bytes int64) { q.promised.Add(bytes) }

// RoomForDropped returns how many bytes the files of dropped lines may take now.
func (q *Quota) RoomForDropped() int64 {
	return min(q.headroom()/2, q.max-q.used()-q.uncountedPositions())
}

// Room implements partition.Quota. Past the quota, a copy is the way back, so it may take any room.
func (q *Quota) Room() int64 {
	if used := q.used(); used <= q.max {
		return q.max - used
	}
	return math.MaxInt64
}

// IsTight implements partition.Quota.
func (q *Quota) IsTight() bool { return q.used() > q.line()-q.SegmentBytes() }

// BeforeRewrite implements partition.Quota.
func (q *Quota) BeforeRewrite(size int) { q.EvictKeys(size) }

// AfterRewrite implements partition.Quota. Readers may hold the old segments, and the new one has asked for no room.
func (q *Quota) AfterRewrite() { q.freeHeldFiles() }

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
		if f.Size == nil && strings.HasSuffix(fileName, segment.PositionsSuffix(f)) {
			return measuredOnRead
		}
	}
	return topic
}

func (q *Quota) headroom() int64 { return q.max / headroomShare }
func (q *Quota) line() int64     { return q.max - q.headroom() }

// total returns the bytes that are in the directory, or promised.
func (q *Quota) total() int64 {
	return q.meter.Total() + q.promised.Load() + q.store.DroppedBytes()
}

// used returns the bytes that records are deleted for.
func (q *Quota) used() int64 {
	return q.meter.Total() + q.promised.Load() - q.meter.Used(keyIndexes) - q.meter.Used(beingRewritten) - q.uncountedPositions()
}

// uncountedPositions is bounded, because position indexes that are in use cannot be given up.
func (q *Quota) uncountedPositions() int64 { return min(q.meter.Used(measuredOnRead), q.headroom()/2) }

// HasRoomForKeys reports whether key indexes may grow by so many bytes.
func (q *Quota) HasRoomForKeys(size int) bool {
	return q.total()+int64(size) <= q.line()+q.headroom()/2
}

// EvictKeys removes the files of key indexes, for as long as size more bytes would pass the quota.
func (q *Quota) EvictKeys(size int) {
	isOver := func() bool { return q.total()+int64(size) > q.max && q.meter.Used(keyIndexes) > 0 }
	if !isOver() {
		return
	}
	for p := range q.store.LoadedPartitions() {
		if isOver() {
			q.store.EvictKeys(p)
		}
	}
}

// Within runs write, which adds to a topic's log, if there is room. The caller holds none of a partition's locks.
func (q *Quota) Within(topic string, needed partition.Need, write func() error) error {
	if needed.Bytes == 0 {
		return write()
	}
	size := int64(needed.Bytes + needed.Bytes/64) // with the indexes
	q.promised.Add(size)
	defer q.promised.Add(-size)
	if err := q.awaitRoom(claim{topic: topic, size: size, mayUseAll: needed.OnlyTombstones}); err != nil {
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

func (q *Quota) awaitRoom(c claim) error {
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
	q.EvictKeys(0)
	q.store.YieldDropped()
	return nil
}

// pinPatience is how long a write waits for a snapshot to let go of the segments that must make room.
const pinPatience = time.Minute

var errPinned = fault.Of(datadir.ErrOverQuota, "the data directory is at its limit, and a snapshot holds the records that would make room")

// Enforce makes room with no write, in case the quota has been lowered.
func (q *Quota) Enforce() { _ = q.awaitRoom(claim{mayUseAll: true}) } // The next write is told of any failure.

func (q *Quota) freeHeldFiles() {
	if q.used() <= q.line() {
		return
	}
	for p := range q.store.LoadedPartitions() {
		if q.used() > q.line() {
			p.Set().FreeEarly()
		}
	}
}

// makeRoom is called with cutting held.
func (q *Quota) makeRoom(c claim) error {
	q.freeHeldFiles()
	if q.used() <= q.line() {
		return nil
	}
	compacting := q.startCompactions(isDirtyEnough)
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
