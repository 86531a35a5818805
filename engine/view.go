package engine

import (
	"context"
	"errors"
	"io"
	"math"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"topicfs/internal/data/format"
	"topicfs/internal/data/record"
	"topicfs/internal/sys/fault"
)

// View is a range of a partition's records, rendered as one file. A byte, once
// in it, keeps its value and its position. It grows until the range is complete.
type View struct {
	hold
	// These never change once New has returned.
	Rendering
	revision int64 // the partition's, when the view was made

	// These two are for a restored view. unmapped means that it has its size but no parts yet, and
	// is cleared under sizing. outdated means that a new view would differ, and is never cleared.
	unmapped, outdated atomic.Bool

	// sizing is held to work out a new size, which can take long. mu guards the rest.
	// Whoever changes that holds both, so the holder of sizing may read it without mu.
	sizing   semaphore
	mu       sync.Mutex
	parts    []part // in order; only the last can still grow
	size     int64
	sizedTo  int64 // the offset that size reaches
	modified time.Time
}

// NewView returns a range of a partition's records in the named format.
// It may have to read them to measure them; if ctx ends that, the next call goes on.
func NewView(ctx context.Context, p *Partition, formatName string, r record.Range) (*View, error) {
	return newView(ctx, p, formatName, r, false)
}

func newView(ctx context.Context, p *Partition, formatName string, r record.Range, oneSegment bool) (*View, error) {
	f, err := findFormat(formatName)
	if err != nil {
		return nil, err
	}
	v := &View{Rendering: Rendering{f, r.Period}, sizedTo: r.From, sizing: newMutex()}
	v.oneSegment = oneSegment
	if v.revision, err = v.take(p.Set(), r.From, r.To); err != nil {
		return nil, err
	}
	defer v.close()
	v.modified = v.current()[0].modTime()
	if _, err := v.Size(ctx); err != nil {
		return nil, err
	}
	return v, nil
}

// Shows reports whether a new view of the range would be the same as this one.
func (v *View) Shows(ctx context.Context, r record.Range) bool {
	if r.From != v.From() || r.To != v.To() || v.revision != v.Set().Revision() || v.outdated.Load() || v.Set().readable() != nil {
		return false
	}
	if r.Period == v.Period {
		return true
	}
	// A period that has moved with the clock has the same records, if none is dated in between or can yet arrive.
	isComplete := v.Set().readOnly || v.To() <= v.Set().End()
	return isComplete && v.hasNoneBetween(ctx, r.Period.Since, v.Period.Since) && v.hasNoneBetween(ctx, r.Period.Until, v.Period.Until)
}

func (v *View) hasNoneBetween(ctx context.Context, date, otherDate int64) bool {
	between := record.Period{Since: min(date, otherDate), Until: max(date, otherDate)}
	if between.Since == between.Until {
		return true
	}
	r, err := newReader(v.Set(), record.Range{From: v.From(), To: v.To(), Period: between})
	if err != nil {
		return false
	}
	defer r.Close()
	_, err = r.Next(ctx)
	return errors.Is(err, io.EOF)
}

// Revision changes whenever bytes that were read from the view may have become stale.
func (v *View) Revision() int64 { return v.Set().Changes() }

// Modified returns when the last record that Size has counted was written, or later.
func (v *View) Modified() time.Time {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.modified
}

// Size returns the view's exact size. With an error comes the size as far as it
// is known. A view that the cleaner overtook while no reader had it open stops growing.
func (v *View) Size(ctx context.Context) (int64, error) {
	if err := v.Set().readable(); err != nil { // without the error, tail -f would wait for ever
		size, _ := v.knownSize()
		return size, err
	}
	until := min(v.To(), v.Set().End())
	if v.oneSegment {
		until = min(until, v.current()[0].limit().Offset)
	}
	if size, sizedTo := v.knownSize(); sizedTo >= until {
		return size, nil
	}
	if v.reopen() != nil {
		size, _ := v.knownSize()
		return size, nil //nolint:nilerr // an overtaken view just stops growing
	}
	defer v.close()
	err := v.ensureMapped(ctx)
	if err == nil {
		err = v.sizing.acquire(ctx)
	}
	if err == nil {
		err = v.extend(ctx, until)
		v.sizing.unlock()
	}
	size, sizedTo := v.knownSize()
	return size, v.Set().readError(err, sizedTo)
}

func (v *View) knownSize() (size, sizedTo int64) {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.size, v.sizedTo
}

// extend sizes the view up to an offset. The caller holds sizing.
func (v *View) extend(ctx context.Context, until int64) (err error) {
	if v.sizedTo >= until {
		return nil
	}
	segments := v.current()
	segments = segments[covering(segments, v.sizedTo) : covering(segments, until-1)+1]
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
		if err := v.parts[settled].seg.CheckSizes(v.revision, math.MaxInt64); err != nil {
			return err
		}
	}
	for i := range changing {
		changing[i].position = size
		size += changing[i].size
	}
	modified := segments[len(segments)-1].modTime()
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
	if size, _ := v.knownSize(); size >= position {
		return nil
	}
	_, err := v.Size(ctx)
	return err
}

func findFormat(name string) (*format.Format, error) {
	if f := format.Named(name); f != nil {
		return f, nil
	}
	return nil, fault.New(syscall.EINVAL, "%q is no format; use text or one of %q", name, format.Suffixes())
}

// Hold returns the view's claim on its segments, for a caller that reads several views as one file.
func (v *View) Hold() *hold { return &v.hold }
