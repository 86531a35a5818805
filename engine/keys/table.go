package keys

import (
	"context"
	"crypto/rand"
	"errors"
	"slices"
	"sort"
	"sync"
	"syscall"
	"time"

	"github.com/RoaringBitmap/roaring/v2/roaring64"

	"topicfs/engine/keys/keyrun"
	"topicfs/engine/partition"
	"topicfs/engine/segment"
	"topicfs/engine/segmentset"
	"topicfs/engine/view"
	"topicfs/internal/data/format"
	"topicfs/internal/data/record"
	"topicfs/internal/sys/handover"
	"topicfs/internal/sys/wait"
)

const (
	// tableChunk is about how much of a table is rendered at once.
	tableChunk = 64 << 10
	// tableLeap is the distance in offsets from which seeking to a table's next record is quicker than reading up to it.
	tableLeap = 256
)

// Table is each live key's last record at one moment, as [Indexes.Latest] picks them, in order of partition
// and offset. It never changes.
type Table struct {
	// These never change.
	name     string
	store    *Indexes
	format   *format.Format
	parts    []*tablePart
	modified time.Time

	mu sync.Mutex // It guards count.
	// count is the number of readers. While there are any, the segments are held and the table is saved.
	count int

	measuring wait.Semaphore // It guards chunks.
	// chunks has where each chunk starts. Once the whole table is measured, the last mark is its end.
	chunks []tableMark
}

// tablePart is one partition's records in a table.
type tablePart struct {
	hold      segmentset.Hold
	partition *partition.Partition // It is nil if the partition was removed before a restore.
	number    int
	revision  int64
	offsets   *roaring64.Bitmap
}

func (t *Table) holds() (holds segmentset.Holds) {
	for _, part := range t.parts {
		if part.partition != nil {
			holds = append(holds, &part.hold)
		}
	}
	return holds
}

// Name implements view.Composite.
func (t *Table) Name() string { return t.name }

// tableMark is a place in a table: a position in the file, and the part and offset of the record there.
type tableMark struct {
	position int64
	part     int
	offset   int64
}

// OpenTable makes the table of a topic's partitions, which are in order. modified is when the topic last
// changed. The table comes with its first reader, since the cleaner could overtake a table that is not open.
func (x *Indexes) OpenTable(ctx context.Context, formatName string, partitions []*partition.Partition, modified time.Time) (*Table, view.CompositeReader, error) {
	f, err := view.FindFormat(formatName)
	if err != nil {
		return nil, nil, err
	}
	for _, p := range partitions { // Catching up can take long, so it is done before all indexes are locked at once.
		if err := x.of(p).use(ctx, inMemoryIfNeeded, func() error { return nil }); err != nil {
			return nil, nil, err
		}
	}
	outdated := map[*partition.Partition]bool{}
	for tries := 0; ; tries++ {
		table := x.newTable(rand.Text(), f, modified)
		reader, err := table.chooseAndOpen(ctx, partitions, outdated)
		if err == nil {
			return table, reader, nil
		}
		mayPass := errors.Is(err, keyrun.ErrDamaged) || errors.Is(err, ErrRecordGone) || errors.Is(err, syscall.ESTALE)
		if !mayPass || tries == maxRebuilds+len(partitions) {
			return nil, nil, err
		}
	}
}

func (x *Indexes) newTable(name string, f *format.Format, modified time.Time) *Table {
	return &Table{name: name, store: x, format: f, modified: modified, measuring: wait.NewMutex(), chunks: []tableMark{{}}}
}

// Shows reports whether a new table of the partitions would be the same as this one.
func (t *Table) Shows(partitions []*partition.Partition) bool {
	return slices.EqualFunc(t.parts, partitions, func(part *tablePart, p *partition.Partition) bool {
		return part.partition == p && part.hold.To() == p.End() && part.revision == p.Dir().Revision() && p.Dir().Readable() == nil
	})
}

// Modified implements view.Composite.
func (t *Table) Modified() time.Time { return t.modified }

// Size implements view.Composite. It must render the table once; if ctx ends that, the next call goes on.
func (t *Table) Size(ctx context.Context) (int64, error) {
	mark, _, err := t.chunkAt(ctx, record.NoEnd)
	return mark.position, err
}

// chunkAt returns the start of the chunk that contains the byte at position. If the table is not that long,
// it returns the table's end, and found is false.
func (t *Table) chunkAt(ctx context.Context, position int64) (_ tableMark, found bool, err error) {
	if err := t.measuring.Acquire(ctx); err != nil {
		return tableMark{}, false, err
	}
	defer t.measuring.Unlock()
	isShort := func() bool {
		last := t.chunks[len(t.chunks)-1]
		return last.position <= position && last.part < len(t.parts)
	}
	if isShort() {
		if err = t.holds().Reopen(); err == nil {
			defer t.holds().Close()
		}
	}
	var w segment.Walker
	defer w.Release()
	var scratch []byte
	for err == nil && isShort() {
		var next tableMark
		next, err = t.visitChunk(ctx, &w, t.chunks[len(t.chunks)-1], func(r *record.Record) int64 { return t.format.Measure(r, &scratch) })
		if err == nil {
			t.chunks = append(t.chunks, next)
			err = ctx.Err()
		}
	}
	after := sort.Search(len(t.chunks), func(i int) bool { return t.chunks[i].position > position })
	return t.chunks[after-1], after < len(t.chunks), err
}

// visitChunk visits the records of the chunk that starts at a mark, and returns where the next chunk starts.
// visit returns a record's rendered size.
func (t *Table) visitChunk(ctx context.Context, w *segment.Walker, at tableMark, visit func(*record.Record) int64) (tableMark, error) {
	for full := at.position + tableChunk; at.position < full && at.part < len(t.parts); {
		part := t.parts[at.part]
		if part.partition == nil && !part.offsets.IsEmpty() {
			return at, view.ErrSourceGone
		}
		next, err := part.walkOffsets(ctx, w, part.offsets, at.offset, func(r *record.Record) bool {
			at.position += visit(r)
			return at.position < full
		})
		if err != nil {
			return at, err
		}
		at.offset = next
		if next == record.NoEnd {
			at.part, at.offset = at.part+1, 0
		}
	}
	return at, nil
}

// walkOffsets visits the records at a set of offsets, starting at from, until visit returns false. It returns
// the offset to go on from, or NoEnd. It passes over offsets whose record the cleaner has removed.
func (p *tablePart) walkOffsets(ctx context.Context, w *segment.Walker, offsets *roaring64.Bitmap, from int64, visit func(*record.Record) bool) (int64, error) {
	wanted := offsets.Iterator()
	next := func(offset int64) int64 {
		wanted.AdvanceIfNeeded(uint64(offset))
		if !wanted.HasNext() {
			return record.NoEnd
		}
		return int64(wanted.PeekNext())
	}
	goOn := true
	for from = next(from); goOn && from != record.NoEnd; {
		reached, err := p.hold.Walk(ctx, w, from, p.hold.To(), func(r *record.Record) bool {
			if r.Offset > from {
				from = next(r.Offset)
			}
			if r.Offset == from {
				goOn = visit(r)
				from = next(r.Offset + 1)
			}
			return goOn && from-r.Offset < tableLeap
		})
		if err != nil {
			return reached, err
		}
		from = next(reached)
	}
	return from, nil
}

// Open implements view.Composite.
func (t *Table) Open() (view.CompositeReader, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.count == 0 {
		if err := t.holds().Reopen(); err != nil {
			return nil, err
		}
		t.store.stash.Apply(handover.Put(tableKey(t.name), t.saved()))
	}
	t.count++
	return newTableReader(t), nil
}
