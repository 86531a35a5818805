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

// View is a range of a partition's records, rendered as one file. A byte, once
// in it, keeps its value and its position. It grows until the range is complete.
type View struct {
	hold segmentset.Hold
	// These never change once New has returned.
	segment.Rendering
	revision int64 // the partition's, when the view was made

	// These two are for a restored view. unmapped means that it has its size but no parts yet, and
	// is cleared under sizing. outdated means that a new view would differ, and is never cleared.
	unmapped, outdated atomic.Bool

	// sizing is held to work out a new size, which can take long. mu guards the rest.
	// Whoever changes that holds both, so the holder of sizing may read it without mu.
	sizing   wait.Semaphore
	mu       sync.Mutex
	parts    []part // in order; only the last can still grow
	size     int64
	sizedTo  int64 // the offset that size reaches
	modified time.Time
}

// New returns a range of a partition's records in the named format.
// It may have to read them to measure them; if ctx ends that, the next call goes on.
func New(ctx context.Context, p *partition.Partition, formatName string, r record.Range) (*View, error) {
	return newView(ctx, p, formatName, r, false)
}

func newView(ctx context.Context, p *partition.Partition, formatName string, r record.Range, oneSegment bool) (*View, error) {
	f, err := FindFormat(formatName)
	if err != nil {
		return nil, err
	}
	v := &View{Rendering: segment.Rendering{f, r.Period}, sizedTo: r.From, sizing: wait.NewMutex()}
	v.hold.OneSegment = oneSegment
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
	if r.From != v.hold.From() || r.To != v.hold.To() || v.revision != v.hold.Set().Dir.Revision() || v.outdated.Load() || v.hold.Set().Dir.Readable() != nil {
		return false
	}
	if r.Period == v.Period {
		return true
	}
	// A period that has moved with the clock has the same records, if none is dated in between or can yet arrive.
	isComplete := v.hold.Set().Dir.ReadOnly || v.hold.To() <= v.hold.Set().End()
	return isComplete && v.hasNoneBetween(ctx, r.Period.Since, v.Period.Since) && v.hasNoneBetween(ctx, r.Period.Until, v.Period.Until)
}

func (v *View) hasNoneBetween(ctx context.Context, date, otherDate int64) bool {
	between := record.Period{Since: min(date, otherDate), Until: max(date, otherDate)}
	if between.Since == between.Until {
		return true
	}
	r, err := newReader(v.hold.Set(), record.Range{From: v.hold.From(), To: v.hold.To(), Period: between})
	if err != nil {
		return false
	}
	defer r.Close()
	_, err = r.Next(ctx)
	return errors.Is(err, io.EOF)
}

// Revision changes whenever bytes that were read from the view may have become stale.
func (v *View) Revision() int64 { return v.hold.Set().Changes() }

// Modified returns when the last record that Size has counted was written, or later.
func (v *View) Modified() time.Time {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.modified
}

// Size returns the view's exact size. With an error comes the size as far as it
// is known. A view that the cleaner overtook while no reader had it open stops growing.
func (v *View) Size(ctx context.Context) (int64, error) {
	if err := v.hold.Set().Dir.Readable(); err != nil { // without the error, tail -f would wait for ever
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
		return size, nil //nolint:nilerr // an overtaken view just stops growing
	}
	defer v.hold.Close()
	err := v.ensureMapped(ctx)
	if err == nil {
		err = v.sizing.Acquire(ctx)
	}
	if err == nil {
		err = v.extend(ctx, until)
		v.sizing.Unlock()
	}
	size, sizedTo := v.KnownSize()
	return size, v.hold.Set().ReadError(err, sizedTo)
}

func (v *View) KnownSize() (size, sizedTo int64) {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.size, v.sizedTo
}

// extend sizes the view up to an offset. The caller holds sizing.
func (v *View) extend(ctx context.Context, until int64) (err error) {
	if v.sizedTo >= until {
		return nil
	}
	segments := v.hold.Current()
	segments = segments[segment.Covering(segments, v.sizedTo) : segment.Covering(segments, until-1)+1]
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
	v.parts, v.size, v.sizedTo, v.modified = changing, size, until, modified
	return nil
}

// sizeUpTo sizes the view as far as a position, if it goes that far.
func (v *View) sizeUpTo(ctx context.Context, position int64) error {
	if size, _ := v.KnownSize(); size >= position {
		return nil
	}
	_, err := v.Size(ctx)
	return err
}

func FindFormat(name string) (*format.Format, error) {
	if f := format.Named(name); f != nil {
		return f, nil
	}
	return nil, fault.New(syscall.EINVAL, "%q is no format; use text or one of %q", name, format.Suffixes())
}

// Hold returns the view's claim on its segments, for a caller that reads several views as one file.
func (v *View) Hold() *segmentset.Hold { return &v.hold }
