package engine

import (
	"cmp"
	"context"
	"errors"
	"io"
	"slices"
	"sort"
	"syscall"
	"time"

	"github.com/RoaringBitmap/roaring/v2/roaring64"

	"topicfs/internal/daemon/stash"
	"topicfs/internal/data/format"
	"topicfs/internal/keyrun"
	"topicfs/internal/sys/budget"
	"topicfs/internal/sys/handover"
)

const (
	// tableChunk is about how much of a table is rendered at once.
	tableChunk = 64 << 10
	// tableLeap is how many offsets a table reads past, rather than look the next one up.
	tableLeap = 256
)

// Table is each live key's last record at one moment, as [Latest] picks them, in order of partition
// and offset. It never changes.
type Table struct {
	openings
	// These never change.
	store    *Store
	format   *format.Format
	parts    []*tablePart
	modified time.Time

	measuring semaphore   // guards chunks
	chunks    []tableMark // where each chunk starts; once measured, the last is the end
}

// tablePart is one partition's records in a table.
type tablePart struct {
	hold
	partition *Partition // nil if it was removed before a restart
	number    int
	from      int64
	revision  int64
	offsets   *roaring64.Bitmap
}

func (p *tablePart) held() (*hold, int64) {
	if p.partition == nil {
		return nil, 0
	}
	return &p.hold, p.from
}

type tableMark struct {
	position int64
	part     int
	offset   int64
}

// OpenTable makes the table of some of the topic's partitions, which are in order. It comes with its
// first reader, since the cleaner could overtake a table that is not open.
func (t *Topic) OpenTable(ctx context.Context, formatName string, partitions []*Partition) (*Table, CompositeReader, error) {
	f, err := findFormat(formatName)
	if err != nil {
		return nil, nil, err
	}
	for _, p := range partitions { // the long work comes first, with no other partition held up
		if err := p.keys.use(ctx, inMemoryIfNeeded, func() error { return nil }); err != nil {
			return nil, nil, err
		}
	}
	outdated := map[*Partition]bool{}
	for tries := 0; ; tries++ {
		table := t.newTable(newCompositeName(), f)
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

func (t *Topic) newTable(name string, f *format.Format) *Table {
	return &Table{openings: openings{name: name}, store: t.store, format: f, modified: t.Modified(), measuring: newMutex(), chunks: []tableMark{{}}}
}

// Shows reports whether a new table of the partitions would be the same as this one.
func (t *Table) Shows(partitions []*Partition) bool {
	return slices.EqualFunc(t.parts, partitions, func(part *tablePart, p *Partition) bool {
		return part.partition == p && part.to == p.End() && part.revision == p.revision.Load() && p.readable() == nil
	})
}

// Modified implements Composite.
func (t *Table) Modified() time.Time { return t.modified }

// Size implements Composite. It must render the table once; if ctx ends that, the next call goes on.
func (t *Table) Size(ctx context.Context) (int64, error) {
	mark, _, err := t.chunkAt(ctx, NoEnd)
	return mark.position, err
}

// chunkAt returns the start of the chunk that has a byte, or else the table's end.
func (t *Table) chunkAt(ctx context.Context, position int64) (_ tableMark, found bool, err error) {
	if err := t.measuring.acquire(ctx); err != nil {
		return tableMark{}, false, err
	}
	defer t.measuring.unlock()
	isShort := func() bool {
		last := t.chunks[len(t.chunks)-1]
		return last.position <= position && last.part < len(t.parts)
	}
	if isShort() {
		if err = reopenAll(t.parts, (*tablePart).held); err == nil {
			defer closeAll(t.parts, (*tablePart).held)
		}
	}
	var w walker
	defer w.release()
	for err == nil && isShort() {
		var next tableMark
		next, err = t.visitChunk(ctx, &w, t.chunks[len(t.chunks)-1], func(r *Record) int64 { return t.format.Measure(r, &w.scratch) })
		if err == nil {
			t.chunks, err = append(t.chunks, next), ctx.Err()
		}
	}
	after := sort.Search(len(t.chunks), func(i int) bool { return t.chunks[i].position > position })
	return t.chunks[after-1], after < len(t.chunks), err
}

// visitChunk visits the records of the chunk at a mark, and returns the next. visit returns a record's size.
func (t *Table) visitChunk(ctx context.Context, w *walker, at tableMark, visit func(*Record) int64) (tableMark, error) {
	for full := at.position + tableChunk; at.position < full && at.part < len(t.parts); {
		part := t.parts[at.part]
		if part.partition == nil && !part.offsets.IsEmpty() {
			return at, errSourceGone
		}
		next, err := part.walkOffsets(ctx, w, part.offsets, at.offset, func(r *Record) bool {
			at.position += visit(r)
			return at.position < full
		})
		if err != nil {
			return at, err
		}
		if at.offset = next; next == NoEnd {
			at.part, at.offset = at.part+1, 0
		}
	}
	return at, nil
}

// walkOffsets visits the records at some offsets, from one on, until visit returns false. It returns the
// offset to go on from, or NoEnd. An offset with no record is of a key that has gone.
func (p *tablePart) walkOffsets(ctx context.Context, w *walker, offsets *roaring64.Bitmap, from int64, visit func(*Record) bool) (int64, error) {
	wanted := offsets.Iterator()
	next := func(offset int64) int64 {
		wanted.AdvanceIfNeeded(uint64(offset))
		if !wanted.HasNext() {
			return NoEnd
		}
		return int64(wanted.PeekNext())
	}
	goOn := true
	for from = next(from); goOn && from != NoEnd; {
		reached, err := p.walk(ctx, w, from, p.to, func(r *Record) bool {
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

// Open implements Composite.
func (t *Table) Open() (CompositeReader, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.count == 0 {
		if err := reopenAll(t.parts, (*tablePart).held); err != nil {
			return nil, err
		}
		if t.store.stash != nil {
			var c stash.Codec
			c.String(&t.format.Name)
			t.carry(&c, nil)
			t.store.stash.Apply(handover.PutBytes(t.key(handover.Composite, 0), c.Take()))
		}
	}
	t.count++
	return newTableReader(t), nil
}

// carry needs the topic only to read.
func (t *Table) carry(c *stash.Codec, topic *Topic) {
	count := len(t.parts)
	c.Time(&t.modified)
	stash.Numbers(c, &count)
	for i := range count {
		var offsets string
		if c.Reading() {
			t.parts = append(t.parts, &tablePart{offsets: roaring64.New(), revision: -1})
		} else {
			saved, _ := t.parts[i].offsets.ToBytes() // cannot fail
			offsets = string(saved)
		}
		part := t.parts[i]
		from, to, era := part.from, part.to, part.era.Load()
		if part.partition == nil {
			era = -1
		}
		stash.Numbers(c, &part.number)
		stash.Numbers(c, &from, &to, &era)
		if c.String(&offsets); !c.Reading() {
			continue
		}
		part.from = from
		p, err := topic.Partition(context.Background(), part.number)
		if cmp.Or(part.offsets.UnmarshalBinary([]byte(offsets)), err) == nil && part.restore(p.segments, from, to, era) == nil {
			part.partition = p
		}
	}
}

// RestoreTable returns the table that an earlier process had open under a name, or nil if it had none.
func (t *Topic) RestoreTable(name string) (table *Table, err error) {
	table = t.newTable(name, nil)
	saved := t.store.stash.Get(table.key(handover.Composite, 0))
	if saved == nil {
		return nil, nil
	}
	var formatName string
	c := stash.Reader(saved)
	c.String(&formatName)
	if table.format, err = findFormat(formatName); err != nil {
		return nil, err
	}
	table.carry(c, t)
	table.count = 1 // until the files have opened it, or it is known that there are none
	if r := newTableReader(table); !t.store.stash.WhenResumed(r.Close) {
		r.Close()
	}
	return table, nil
}

// tableReader keeps the chunk that it read last. Between calls, the budget may drop that from any goroutine.
type tableReader struct {
	*Table
	start  int64
	chunk  []byte
	memory budget.Item
	closed bool
}

func newTableReader(t *Table) *tableReader {
	r := &tableReader{Table: t}
	r.memory.Drop = func() { r.chunk = nil }
	return r
}

func (r *tableReader) endCall() {
	if size := cap(r.chunk); size > 0 {
		r.store.readers.Keep(&r.memory, size)
	}
}

func (r *tableReader) ReadAt(ctx context.Context, dst []byte, position int64) (n int, err error) {
	if r.closed {
		return 0, errReaderClosed
	}
	r.store.readers.Withdraw(&r.memory)
	defer r.endCall()
	var w walker
	defer w.release()
	for n < len(dst) {
		if at := position + int64(n) - r.start; at >= 0 && at < int64(len(r.chunk)) {
			n += copy(dst[n:], r.chunk[at:])
			continue
		}
		mark, found, err := r.chunkAt(ctx, position+int64(n))
		if !found {
			return n, cmp.Or(err, io.EOF)
		}
		if r.start, r.chunk = mark.position, r.chunk[:0]; cap(r.chunk) > 4*tableChunk {
			r.chunk = nil
		}
		if _, err := r.visitChunk(ctx, &w, mark, func(record *Record) int64 {
			before := len(r.chunk)
			r.chunk = r.format.Render(r.chunk, record)
			return int64(len(r.chunk) - before)
		}); err != nil {
			r.chunk = nil
			return n, err
		}
	}
	return n, nil
}

func (r *tableReader) Close() {
	if r.closed {
		return
	}
	r.store.readers.Withdraw(&r.memory)
	r.closed, r.chunk = true, nil
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.count--; r.count == 0 {
		r.store.stash.Apply(handover.Delete(r.key(handover.Composite, 0)))
		closeAll(r.parts, (*tablePart).held)
	}
}
