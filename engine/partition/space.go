package partition

import (
	"context"
	"math"

	"topicfs/internal/data/record"
)

// Quota is the bound on a store's size, as its partitions see it.
type Quota interface {
	// Within runs write, which adds to a topic's log, if there is room. It may delete records first, so
	// the caller must hold no lock of any partition.
	Within(topic string, needed Need, write func() error) error
	// BeforeRewrite and AfterRewrite come around the writes of a segment that will replace others.
	// Those are never refused, since they are made to free space.
	BeforeRewrite(size int)
	AfterRewrite()
	// Room returns how many bytes a copy of a segment may take.
	Room() int64
	// IsTight reports whether a write that was refused is likely to be refused again.
	IsTight() bool
}

type noQuota struct{}

func (noQuota) Within(_ string, _ Need, write func() error) error { return write() }
func (noQuota) BeforeRewrite(int)                                 {}
func (noQuota) AfterRewrite()                                     {}
func (noQuota) Room() int64                                       { return math.MaxInt64 }
func (noQuota) IsTight() bool                                     { return false }

// CompactForRoom seals and compacts the partition, and returns when that is done. It does nothing
// until the store has been given a compactor.
func (p *Partition) CompactForRoom() {
	if compact := p.store.compact.Load(); compact != nil {
		(*compact)(p)
	}
}

// LeastDirtyBytes is the least that is worth a compaction while there are other ways to make room.
const LeastDirtyBytes = 64 << 10

// DeleteOldest deletes the oldest segment for a quota, and returns the offsets that went. If the segment is
// above largest bytes, only about share bytes go, but at least a quarter, since the rest must be copied.
func (p *Partition) DeleteOldest(share, largest int64) (from, to int64, _ error) {
	head, start := p.segments.All()[0], p.Start()
	size, offset := head.Limit().Position, head.Limit().Offset
	if part := max(share, size/4); size > largest && part < size {
		if inside, err := head.OffsetAtByte(context.Background(), part); err == nil && inside > start {
			offset = inside
		}
	}
	offset = min(max(offset, start+1), p.End())
	if err := p.deleteBefore(offset); err != nil {
		return 0, 0, err
	}
	if err := p.dropDeleted(p.freeOnDisk()); err != nil { // The next deletion takes more of it.
		p.dir.Report(err)
	}
	p.segments.FreeEarly()
	p.counts.quotaCuts.Add(1)
	return start, offset, nil
}

// Need is what a write asks of the quota. One of no bytes asks nothing.
type Need struct {
	Bytes int
	// OnlyTombstones lets it use all of the headroom, as it frees space in the end.
	OnlyTombstones bool
}

// framing is about the most that a record, or a header, takes besides its bytes.
const framing = 10

func needOfRecords(records []record.Record) Need {
	n := Need{OnlyTombstones: true}
	for i := range records {
		n.Bytes += framing + len(records[i].Key) + len(records[i].Value)
		n.OnlyTombstones = n.OnlyTombstones && records[i].Value == nil
		for _, h := range records[i].Headers {
			n.Bytes += framing + len(h.Key) + len(h.Value)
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

// LargestRewrite returns the size up to which segments can be compacted at once in the disk's free space.
func (p *Partition) LargestRewrite() int64 { return max(p.freeOnDisk()/4, LeastDirtyBytes) }

// compactIfDiskIsShort comes after each append to a compacted partition. Once the disk is full, the
// records that survive compaction may have nowhere to go.
func (p *Partition) compactIfDiskIsShort() {
	appended, checked := p.counts.bytes.Load(), p.roomCheckedAt.Load()
	if appended-checked < LeastDirtyBytes || !p.roomCheckedAt.CompareAndSwap(checked, appended) {
		return
	}
	if p.segments.Active().Limit().Position >= p.LargestRewrite() {
		p.CompactForRoom()
	}
}
