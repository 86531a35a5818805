package view

import (
	"context"
	"errors"
	"io"
	"math"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"topicfs/engine/partition"
	"topicfs/engine/segment"
	"topicfs/engine/segmentset"
	"topicfs/internal/data/format"
	"topicfs/internal/data/record"
	"topicfs/internal/sys/fault"
	"topicfs/internal/sys/wait"
)

// View is a range of a partition's records, rendered as one file. It grows until the range is complete, and no
// byte in it ever changes or moves.
type View struct {
	hold segmentset.Hold
	// These never change once New has returned.
	segment.Rendering
	revision int64 // The partition's revision when the view was made.

	// packings is the partition's count of packings when the view was made, or its parts last followed them.
	packings atomic.Int64
	// lacksParts is set in a restored view, which knows its size, until its first use has found the parts.
	lacksParts atomic.Bool
	// outdated is set in a restored view if a new view of the same range would differ from it.
	outdated atomic.Bool

	// sizing is held to work out a new size, which can take long. mu guards the fields below it.
	// A change to them needs both locks, so either lock is enough to read them.
	sizing wait.Semaphore
	mu     sync.Mutex
	parts  []part // They are in order, and only the last can still grow.
	size   int64
	// joinedAt is how many parts there were after the freed ones were last joined.
	joinedAt int
	sizedTo  int64 // The records before this offset are counted in size.
	modified time.Time
}

// New returns a view of a range in the named format. It may have to read the records to learn their size. If
// ctx ends first, the work is kept for the next call.
func New(ctx context.Context, p *partition.Partition, formatName string, r record.Range) (*View, error) {
	if formatName == format.Batches.Name {
		p.Set().NoticePackings(r.From, r.To)
	}
	return newView(ctx, p, formatName, r, false)
}

func newView(ctx context.Context, p *partition.Partition, formatName string, r record.Range, oneSegment bool) (*View, error) {
	f, err := FindFormat(formatName)
	if err != nil {
		return nil, err
	}
	v := &View{Rendering: segment.Rendering{Format: f, Period: r.Period}, sizedTo: r.From, sizing: wait.NewMutex()}
	v.hold.OneSegment = oneSegment
	v.hold.Verbatim = v.Verbatim()
	v.packings.Store(p.Set().Packings())
	if v.revision, err = v.hold.Take(p.Set(), r.From, r.To); err != nil {
		return nil, err
	}
	defer v.hold.Close()
	v.modified = v.hold.Current()[0].ModTime()
	if _, err := v.Size(ctx); err != nil {
		return nil, err
	}
	return v, nil
}

// Shows reports whether a new view of the range would be the same as this one.
func (v *View) Shows(ctx context.Context, r record.Range) bool {
	set := v.hold.Set()
	hasSameOffsets := r.From == v.hold.From() && r.To == v.hold.To()
	if !hasSameOffsets || v.revision != set.Dir.Revision() || v.outdated.Load() || set.Dir.Readable() != nil {
		return false
	}
	if v.Verbatim() {
		set.NoticePackings(r.From, r.To)
		if v.packings.Load() != set.Packings() {
			return false
		}
	}
	if r.Period == v.Period {
		return true
	}
	// A period such as "the last ten minutes" moves with the clock. It still selects the same records
	// if no more can arrive, and none is dated between its old and its new bounds.
	isComplete := set.Dir.ReadOnly || v.hold.To() <= set.End()
	return isComplete && v.hasNoneBetween(ctx, r.Period.Since, v.Period.Since) && v.hasNoneBetween(ctx, r.Period.Until, v.Period.Until)
}

func (v *View) hasNoneBetween(ctx context.Context, date, otherDate int64) bool {
	between := record.Period{Since: min(date, otherDate), Until: max(date, otherDate)}
	if between.Since == between.Until {
		return true
	}
	r, err := newReader(v.hold.Set(), record.Range{From: v.hold.From(), To: v.hold.To(), Period: between}, false)
	if err != nil {
		return false
	}
	defer r.Close()
	_, err = r.Next(ctx)
	return errors.Is(err, io.EOF)
}

// Revision changes whenever bytes that were read from the view may have become stale.
func (v *View) Revision() int64 { return v.hold.Set().Changes() }

// Modified returns a time no earlier than the write of the last record that Size has counted.
func (v *View) Modified() time.Time {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.modified
}

// Size returns the view's exact size. With an error it returns the size as far as that is known. A view stops
// growing if the cleaner removed some of its records while it was not open.
func (v *View) Size(ctx context.Context) (int64, error) {
	if err := v.hold.Set().Dir.Readable(); err != nil { // Without the error, tail -f would wait for ever.
		size, _ := v.KnownSize()
		return size, err
	}
	until := min(v.hold.To(), v.hold.Set().End())
	if v.hold.OneSegment {
		until = min(until, v.hold.Current()[0].Limit().Offset)
	}
	if size, sizedTo := v.KnownSize(); sizedTo >= until {
		return size, nil
	}
	if v.hold.Reopen() != nil {
		size, _ := v.KnownSize()
		return size, nil //nolint:nilerr // A view that has lost records to the cleaner just stops growing.
	}
	defer v.hold.Close()
	err := v.withParts(ctx, func() error {
		if err := v.sizing.Acquire(ctx); err != nil {
			return err
		}
		defer v.sizing.Unlock()
		err := v.extend(ctx, until)
		v.joinFreedParts()
		return err
	})
	size, sizedTo := v.KnownSize()
	return size, v.hold.Set().ReadError(err, sizedTo)
}

// KnownSize returns the size that was last worked out, and the offset before which it counts the records.
func (v *View) KnownSize() (size, sizedTo int64) {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.size, v.sizedTo
}

// extend adds the records before an offset to the view's parts and size. The caller holds sizing.
func (v *View) extend(ctx context.Context, until int64) (err error) {
	if v.sizedTo >= until {
		return nil
	}
	segments := v.hold.Current()
	segments = segments[segment.Covering(segments, v.sizedTo) : segment.Covering(segments, until-1)+1]
	// All parts but the last are settled. The others are worked on in a copy, which readers do not see.
	settled := max(0, len(v.parts)-1)
	changing := append(make([]part, 0, len(segments)+1), v.parts[settled:]...)
	for _, seg := range segments {
		if changing, err = v.addParts(ctx, changing, seg, v.sizedTo, until); err != nil {
			return err
		}
	}
	var size int64
	if len(v.parts) > 0 {
		size = v.parts[settled].position
		if err := v.parts[settled].Segment.CheckSizes(v.revision, math.MaxInt64); err != nil {
			return err
		}
	}
	for i := range changing {
		changing[i].position = size
		size += changing[i].size
	}
	modified := segments[len(segments)-1].ModTime()
	v.mu.Lock()
	defer v.mu.Unlock()
	if settled > 0 {
		changing = append(v.parts[:settled], changing...)
	}
	v.parts = changing
	v.size, v.sizedTo = size, until
	v.modified = modified
	return nil
}

// sizeUpTo brings the size up to date, unless the view is known to reach the position already.
func (v *View) sizeUpTo(ctx context.Context, position int64) error {
	if size, _ := v.KnownSize(); size >= position {
		return nil
	}
	_, err := v.Size(ctx)
	return err
}

// FindFormat returns the format with a name, or an error that lists the formats.
func FindFormat(name string) (*format.Format, error) {
	if f := format.Named(name); f != nil {
		return f, nil
	}
	return nil, fault.New(syscall.EINVAL, "%q is no format; use text or one of %q", name, format.Suffixes())
}

// Hold returns what keeps the view's segments readable, for a caller that reads several views as one file.
func (v *View) Hold() *segmentset.Hold { return &v.hold }
