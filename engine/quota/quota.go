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

// Store is what a quota needs of its store.
type Store interface {
	// Topics yields each topic's name, in order, with those of its partitions that are loaded.
	Topics() iter.Seq2[string, []*partition.Partition]
	// EvictKeys removes the files of a partition's key index, which can be rebuilt from its log.
	EvictKeys(p *partition.Partition)
	// DroppedBytes returns the size of the files that keep lines which could not be stored. The quota's
	// meter does not count them.
	DroppedBytes() int64
	// ShrinkDropped removes such files until they fit in Quota.RoomForDropped.
	ShrinkDropped()
}

// Quota keeps a data directory within a size. It implements partition.Quota, and is safe for concurrent use.
type Quota struct {
	store Store
	meter *vfs.Meter
	limit int64

	claimed  atomic.Int64 // the bytes of the writes under way, and those that New has set aside
	canClean atomic.Bool  // set by EnableCleaning
	// enforceLater means that EnforceAtOpen has left its work to EnableCleaning.
	enforceLater atomic.Bool
	// deletion is the latest that runs while writes go on. It is set under makingRoom, and is never nil.
	deletion atomic.Pointer[cleaning]

	makingRoom  sync.Mutex                        // held to make room; guards the fields below
	compactions map[*partition.Partition]cleaning // the latest that the quota has started on each partition
	packer      packer
}

// These divide the limit.
const (
	headroomShare = 10
	// However much other topics write, those that allow deletion keep this share of the limit among them.
	sparedShare  = 20
	segmentShare = 32
)

// The meter counts most files under their topic's name, but these kinds apart. No topic can have such a name.
const (
	keyIndexes      = "/keys"
	positionIndexes = "/positions" // only of the formats that are indexed when they are first read
	beingRewritten  = "/rewritten"
)

// New returns a quota of limit bytes for dir. Every write to dir must go through the quota's Meter, except
// for setAside bytes, which are kept free for other writers.
func New(store Store, disk vfs.FS, dir string, limit, setAside int64) *Quota {
	q := &Quota{store: store, limit: limit, meter: vfs.NewMeter(disk, dir, accountOf)}
	q.packer.failedAt = map[*partition.Partition]time.Time{}
	q.claimed.Store(setAside)
	q.deletion.Store(new(cleaning))
	return q
}

// accountOf returns the name under which the meter counts a file.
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
			return positionIndexes
		}
	}
	return topic
}

// Meter returns the file system that counts what is written to the directory.
func (q *Quota) Meter() *vfs.Meter { return q.meter }

// Limit returns the size that the directory is kept within.
func (q *Quota) Limit() int64 { return q.limit }

// SegmentBytes returns how large segments should be, so that deleting one loses only a small share of the records.
func (q *Quota) SegmentBytes() int64 { return q.limit / segmentShare }

func (q *Quota) headroom() int64  { return q.limit / headroomShare }
func (q *Quota) threshold() int64 { return q.limit - q.headroom() }
func (q *Quota) needsRoom() bool  { return q.used() > q.threshold() }

// total returns all the bytes that are in the directory, or that writes under way have claimed.
func (q *Quota) total() int64 { return q.meter.Total() + q.claimed.Load() + q.store.DroppedBytes() }

// used returns the bytes that can cause records to be deleted. It leaves out what reading and compaction write.
func (q *Quota) used() int64 {
	return q.meter.Total() + q.claimed.Load() - q.meter.Used(keyIndexes) - q.meter.Used(beingRewritten) - q.uncountedPositions()
}

// uncountedPositions returns how many bytes of position indexes Quota.used leaves out. That is at most half the
// headroom: an index that a reader is using cannot be removed, so beyond that, records must make room for it.
func (q *Quota) uncountedPositions() int64 { return min(q.meter.Used(positionIndexes), q.headroom()/2) }

// RoomForDropped returns how many bytes may now be taken by the files that keep lines which could not be stored.
func (q *Quota) RoomForDropped() int64 {
	return min(q.headroom()/2, q.limit-q.used()-q.uncountedPositions())
}

// HasRoomForKeys reports whether key indexes may grow by size bytes.
func (q *Quota) HasRoomForKeys(size int) bool {
	return q.total()+int64(size) <= q.threshold()+q.headroom()/2
}

// Room returns how many bytes the copy of a segment may take. Once the limit is passed there is no bound,
// since a copy without the deleted records is the only way back under it.
func (q *Quota) Room() int64 {
	if used := q.used(); used <= q.limit {
		return q.limit - used
	}
	return math.MaxInt64
}

// IsTight reports whether less than a segment's worth can be written before room must be made.
func (q *Quota) IsTight() bool { return q.used() > q.threshold()-q.SegmentBytes() }

// BeforeRewrite removes key indexes, if compaction's next write of size bytes needs their room.
func (q *Quota) BeforeRewrite(size int) { q.EvictKeys(size) }

// AfterRewrite frees replaced segments that readers still hold, if room is short. Compaction claims no
// room for its new segment, so old and new together may be over the limit.
func (q *Quota) AfterRewrite() { q.freeHeldSegments() }

// EvictKeys removes the files of key indexes, for as long as size more bytes would pass the limit.
func (q *Quota) EvictKeys(size int) {
	q.eachPartitionWhile(func() bool { return q.total()+int64(size) > q.limit && q.meter.Used(keyIndexes) > 0 }, q.store.EvictKeys)
}

// freeHeldSegments frees the deleted segments that are kept only for open readers, for as long as room is needed.
func (q *Quota) freeHeldSegments() {
	q.eachPartitionWhile(q.needsRoom, func(p *partition.Partition) { p.Set().FreeEarly() })
}

func (q *Quota) eachPartitionWhile(isNeeded func() bool, f func(*partition.Partition)) {
	if !isNeeded() { // This is the usual case, and it spares listing the topics.
		return
	}
	for _, partitions := range q.store.Topics() {
		for _, p := range partitions {
			if isNeeded() {
				f(p)
			}
		}
	}
}

// claim is the room that one write has asked for.
type claim struct {
	topic             string
	size              int64
	mayUseAllHeadroom bool
}

// roomFor returns the bytes that a write takes with its indexes, which add about a 64th.
func roomFor(needed partition.Need) int64 { return int64(needed.Bytes + needed.Bytes/64) }

// Claim sets room aside for a write to a topic's log, and makes that room if it must. If it cannot, it fails
// with datadir.ErrOverQuota. The caller must hold no lock of any partition.
func (q *Quota) Claim(topic string, needed partition.Need) error {
	if needed.Bytes == 0 {
		return nil
	}
	q.claimed.Add(roomFor(needed))
	err := q.awaitRoom(claim{topic: topic, size: roomFor(needed), mayUseAllHeadroom: needed.OnlyTombstones})
	if err != nil {
		q.Unclaim(needed)
	}
	return err
}

// Unclaim ends a claim, once the meter has counted what its write stored.
func (q *Quota) Unclaim(needed partition.Need) { q.claimed.Add(-roomFor(needed)) }

// AwaitDeletion returns once no deletion runs beside the writes.
func (q *Quota) AwaitDeletion() {
	if deletion := q.deletion.Load(); deletion.isUnderWay() {
		<-deletion.done
	}
}

// Enforce makes room without waiting for a write, in case the limit has been lowered since the last mount.
func (q *Quota) Enforce() {
	_ = q.awaitRoom(claim{mayUseAllHeadroom: true}) // If no room can be made, the next write gets the error.
}

const (
	// snapshotWait is how long a write waits for a snapshot to finish with the segments that must be deleted.
	snapshotWait = time.Minute
	snapshotPoll = 20 * time.Millisecond
)

var errHeldBySnapshot = fault.Of(datadir.ErrOverQuota, "the data directory is at its limit, and a snapshot holds the records that would make room")

// awaitRoom returns nil once a write may go ahead. The claim's size is already in Quota.claimed. It is taken
// out while the write waits, so that it does not count against the writes that are ahead of it.
func (q *Quota) awaitRoom(c claim) error {
	if q.total() <= q.threshold() {
		return nil
	}
	began := time.Now()
	for q.needsRoom() {
		q.claimed.Add(-c.size)
		q.makingRoom.Lock()
		q.claimed.Add(c.size)
		err := q.makeRoom(c)
		q.makingRoom.Unlock()
		if err == nil {
			break
		}
		if !errors.Is(err, errHeldBySnapshot) || time.Since(began) > snapshotWait {
			return err
		}
		q.claimed.Add(-c.size)
		time.Sleep(snapshotPoll)
		q.claimed.Add(c.size)
	}
	q.EvictKeys(0)
	q.store.ShrinkDropped()
	return nil
}

// mayWriteMeanwhile reports whether writes need not wait for a cleaning that is under way. They may use half the headroom.
func (q *Quota) mayWriteMeanwhile() bool { return q.used() <= q.threshold()+q.headroom()/2 }

// makeRoom frees, compacts, packs and deletes until a write may go ahead, or refuses it. The caller holds makingRoom.
func (q *Quota) makeRoom(c claim) error {
	if q.deletion.Load().isUnderWay() && q.mayWriteMeanwhile() && c.size > 0 {
		return nil
	}
	q.AwaitDeletion()
	q.freeHeldSegments()
	if !q.needsRoom() {
		return nil
	}
	underWay := q.startCompactions(isDirtyEnough)
	if len(underWay) > 0 && q.mayWriteMeanwhile() {
		return nil
	}
	q.awaitCompactions(underWay)
	if q.packForRoom() || q.startDeletion(c) {
		return nil
	}
	err := q.deleteFor(c)
	if err == nil || errors.Is(err, errHeldBySnapshot) {
		return err
	}
	q.awaitCompactions(q.startCompactions(c.isWorthALastTry))
	return q.deleteFor(c)
}
