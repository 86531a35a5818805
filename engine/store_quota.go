package engine

import (
	"cmp"
	"context"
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
	if q.promised.Add(need); q.used() > q.line() {
		q.promised.Add(-need) // a write that is waiting must not count against those ahead of it
		q.cutting.Lock()
		q.promised.Add(need)
		err := q.makeRoom(topic, need)
		if q.cutting.Unlock(); err != nil {
			return err
		}
	}
	return write()
}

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
	failed := map[*Partition]bool{}
	for q.used() > q.line() {
		var largest, own, deletable int64
		var victims []*Topic
		sizes := map[*Topic]int64{}
		for _, t := range q.store.Topics() {
			sizes[t] = q.meter.Used(t.name)
			if largest = max(largest, sizes[t]); t.name == writer {
				own = sizes[t]
			}
			if allowsCuts(t.settings.Load()) {
				victims, deletable = append(victims, t), deletable+sizes[t]
			}
		}
		limit := q.max - int64(float64(q.max-q.line())*float64(own)/float64(max(largest, 1)))
		fits, isVictim := q.used() <= limit, slices.ContainsFunc(victims, func(t *Topic) bool { return t.name == writer })
		mayCut := deletable > q.max/sparedShare || isVictim && !fits
		hopeless := q.used()-deletable > q.max && q.used()-need <= q.line() // the write alone is too large
		slices.SortFunc(victims, func(a, b *Topic) int { return cmp.Compare(sizes[b], sizes[a]) })
		if mayCut && !hopeless && q.cutOne(victims, failed) {
			continue
		}
		if fits {
			return nil
		}
		return fault.Of(datadir.ErrOverQuota, "the data directory has used %d of its %d bytes, and no records may be deleted to make room", q.meter.Total(), q.max)
	}
	return nil
}

// cutOne cuts the oldest segment of the first topic that has one to give. It reports whether there was any.
func (q *quota) cutOne(victims []*Topic, failed map[*Partition]bool) bool {
	for _, t := range victims {
		var oldest *Partition
		var oldestTime time.Time
		for _, p := range t.loadedPartitions() {
			head := p.segments.all()[0]
			if failed[p] || p.Start() >= p.End() || p.writable() != nil || p.segments.hasPinnedHold() {
				continue
			}
			if at := head.modTime(); oldest == nil || at.Before(oldestTime) {
				oldest, oldestTime = p, at
			}
		}
		if oldest == nil {
			continue
		}
		if err := oldest.cutForQuota(q.used() - q.line()); err != nil {
			failed[oldest] = true
			oldest.report(fmt.Errorf("cannot delete records to make room: %w", err))
		}
		return true
	}
	return false
}

// cutForQuota deletes the oldest segment. Of one that is much larger than the quota would make it,
// it deletes only a part: at least a quarter, since the rest must be copied.
func (p *Partition) cutForQuota(excess int64) error {
	head, start := p.segments.all()[0], p.Start()
	size, offset := head.limit().Position, head.limit().Offset
	if part := max(excess, size/4); size > 4*p.quota.max/segmentShare && part < size {
		if inside, err := head.offsetAtByte(context.Background(), part); err == nil && inside > start {
			offset = inside
		}
	}
	offset = min(max(offset, start+1), p.End())
	if err := p.deleteBefore(offset); err != nil {
		return err
	}
	if err := p.dropDeleted(); err != nil { // the next cut takes more of it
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
