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

	"topicfs/internal/datadir"
	"topicfs/internal/fault"
	"topicfs/internal/settings"
	"topicfs/internal/vfs"
)

// quota keeps the data directory within Options.MaxBytes. A nil quota allows everything.
//
// The last tenth is headroom. Below it, anything may be written. A write that would reach into it first
// makes room: from segments that are kept only for readers, and then from the oldest records of the
// largest topic that allows deletion. If there is no such room, a topic may use the more of the
// headroom the smaller it is, so the largest is refused first.
type quota struct {
	store *Store
	meter *vfs.Meter
	max   int64

	promised atomic.Int64 // to the writes that are under way, and to Options.OtherBytes
	cutting  sync.Mutex   // held to make room
}

// These are fractions of the quota.
const (
	headroomShare = 10
	// sparedShare is what the topics that allow deletion keep together, however much the others write.
	sparedShare  = 20
	segmentShare = 32
)

func newQuota(s *Store, max int64) *quota {
	return &quota{store: s, max: max, meter: vfs.NewMeter(s.disk, s.dataDir, func(dir string) string {
		topic, _, _ := datadir.ParsePartitionDirName(dir)
		return topic
	})}
}

// DiskUse returns what counts against Options.MaxBytes, and that limit. Both are 0 if there is none.
func (s *Store) DiskUse() (used, limit int64) {
	if s.quota == nil {
		return 0, 0
	}
	return s.quota.meter.Total(), s.quota.max
}

func (q *quota) used() int64 { return q.meter.Total() + q.promised.Load() }
func (q *quota) line() int64 { return q.max - q.max/headroomShare }

// within runs write, which adds at most size bytes of log to a topic, if there is room. For the
// topic "" all of the headroom is open. The caller holds none of a partition's locks but rewriting.
func (q *quota) within(topic string, size int, write func() error) error {
	if q == nil {
		return write()
	}
	need := int64(size + size/64) // with the indexes
	defer q.promised.Add(-need)
	q.promised.Add(need)
	for began := time.Now(); q.used() > q.line(); {
		q.promised.Add(-need) // a write that is waiting must not count against those ahead of it
		q.cutting.Lock()
		q.promised.Add(need)
		err := q.makeRoom(topic, need)
		if q.cutting.Unlock(); err == nil {
			break
		} else if !errors.Is(err, errPinned) || time.Since(began) > pinPatience {
			return err
		}
		q.promised.Add(-need)
		time.Sleep(pinPatience / 3000)
		q.promised.Add(need)
	}
	return write()
}

// pinPatience is how long a write waits for a snapshot to let go of the segments that must make room.
const pinPatience = time.Minute

var errPinned = fault.Of(datadir.ErrOverQuota, "the data directory is at its limit, and a snapshot holds the records that would make room")

// enforce makes room with no write, in case the quota has been lowered.
func (q *quota) enforce() { _ = q.within("", 0, func() error { return nil }) }

func allowsCuts(set *settings.Settings) bool { return !set.Compact && set.RetentionMs >= 0 }

// makeRoom is called with cutting held, and need promised.
func (q *quota) makeRoom(writer string, need int64) error {
	for _, t := range q.store.Topics() {
		for _, p := range t.loadedPartitions() {
			if q.used() > q.line() {
				p.segments.freeEarly()
			}
		}
	}
	var own, largest int64
	var victims []*victim
	for _, t := range q.store.Topics() {
		size := q.meter.Used(t.name)
		if largest = max(largest, size); t.name == writer {
			own = size
		}
		if allowsCuts(t.settings.Load()) {
			victims = append(victims, &victim{name: t.name, partitions: t.loadedPartitions()})
			victims[len(victims)-1].weigh()
		}
	}
	limit := q.max - int64(float64(q.max-q.line())*float64(own)/float64(max(largest, 1)))
	for q.used() > q.line() {
		over := q.used() - limit
		v := chooseVictim(victims, writer, over, q.max/sparedShare, need == 0)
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

// cutOldest cuts the partition with the oldest record. It reports false if a snapshot has pinned them all.
func (v *victim) cutOldest(excess int64) bool {
	var oldest *Partition
	var oldestTime int64
	for _, p := range v.partitions {
		if at := p.segments.all()[0].firstTime(); !p.segments.hasPinnedHold() && (oldest == nil || at < oldestTime) {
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

func (s *segment) firstTime() int64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.sum.FirstTime < 0 {
		return s.modified.UnixMilli()
	}
	return s.sum.FirstTime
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
