package partition

import (
	"math"

	"topicfs/internal/data/record"
	"topicfs/internal/sys/fault"
)

// Quota is what a partition needs of the limit on its store's size. Package quota implements it.
type Quota interface {
	// Claim sets room aside for a write to a topic's log. It may delete records first, so the caller must hold
	// no lock of any partition. Unless it fails, Unclaim must follow once the write is over.
	Claim(topic string, needed Need) error
	Unclaim(needed Need)
	// BeforeRewrite is told the size of each write to a segment that will replace others. Such a write is
	// never refused, since its purpose is to free space.
	BeforeRewrite(size int)
	// AfterRewrite is called once a rewritten segment has replaced the old ones, or has failed to.
	AfterRewrite()
	// Room returns how many bytes the copy of a segment may take.
	Room() int64
	// IsTight reports whether a write that was refused is likely to be refused again.
	IsTight() bool
}

type noQuota struct{}

func (noQuota) Claim(string, Need) error { return nil }
func (noQuota) Unclaim(Need)             {}
func (noQuota) BeforeRewrite(int)        {}
func (noQuota) AfterRewrite()            {}
func (noQuota) Room() int64              { return math.MaxInt64 }
func (noQuota) IsTight() bool            { return false }

// Need is the room that a write asks of the quota. A write that needs no bytes is always let through.
type Need struct {
	Bytes int
	// OnlyTombstones lets the write go right up to the limit, since tombstones free space once they are compacted.
	OnlyTombstones bool
}

// recordOverhead is about the most bytes that encoding adds to a record's key and value, or to a header's.
const recordOverhead = 10

func needOfRecords(records []record.Record) Need {
	n := Need{OnlyTombstones: true}
	for i := range records {
		n.Bytes += recordOverhead + len(records[i].Key) + len(records[i].Value)
		n.OnlyTombstones = n.OnlyTombstones && records[i].Value == nil
		for _, h := range records[i].Headers {
			n.Bytes += recordOverhead + len(h.Key) + len(h.Value)
		}
	}
	return n
}

func needOfBatches(batches []record.Built) Need {
	n := Need{OnlyTombstones: true}
	for _, b := range batches {
		n.Bytes += b.Size
		n.OnlyTombstones = n.OnlyTombstones && b.NullValues == b.Records
	}
	return n
}

// IsOutOfSpace reports whether appends are being refused for lack of space.
func (p *Partition) IsOutOfSpace() bool { return fault.IsFull(p.appender.currentFault()) }

// freeOnDisk returns the disk's free bytes, or the largest int64 if they are unknown.
func (p *Partition) freeOnDisk() int64 {
	free, err := p.dir.Disk.FreeBytes(p.store.dataDir)
	if err != nil {
		return math.MaxInt64
	}
	return free
}

// roomToCopy returns how many bytes the disk and the quota both allow for the copy of a segment.
func (p *Partition) roomToCopy() int64 { return min(p.freeOnDisk(), p.store.Quota.Room()) }

// LeastDirtyBytes is how many bytes must be new since the last compaction for an early one to be worth its work.
const LeastDirtyBytes = 64 << 10

// LargestRewrite returns how many bytes of segments may be compacted at once, given the disk's free space.
func (p *Partition) LargestRewrite() int64 { return max(p.freeOnDisk()/4, LeastDirtyBytes) }

// Cleaner makes room in a partition when space is short. Each of its functions returns when that is done.
type Cleaner struct {
	// Compact rolls and compacts the partition, and Pack packs one of its segments.
	Compact, Pack func(*Partition)
}

// CompactForRoom runs Cleaner.Compact, if the store has a cleaner.
func (p *Partition) CompactForRoom() {
	if c := p.store.cleaner.Load(); c != nil {
		c.Compact(p)
	}
}

// PackForRoom runs Cleaner.Pack, if the store has a cleaner.
func (p *Partition) PackForRoom() {
	if c := p.store.cleaner.Load(); c != nil {
		c.Pack(p)
	}
}

// compactIfDiskIsShort compacts the partition before its last segment outgrows the disk's free space. On a
// full disk, the records that survive compaction would have nowhere to go.
func (p *Partition) compactIfDiskIsShort() {
	appended := p.counts.bytes.Load()
	checked := p.spaceCheckedAt.Load()
	if appended-checked < LeastDirtyBytes || !p.spaceCheckedAt.CompareAndSwap(checked, appended) {
		return
	}
	if p.segments.Active().Limit().Position >= p.LargestRewrite() {
		p.CompactForRoom()
	}
}
