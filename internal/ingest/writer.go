// Package ingest cuts the bytes written to one open file into records.
//
// What a Writer stores is always a prefix of whole lines: after a failure it
// drops its unfinished line and refuses everything, because a caller that goes
// on may do so from the middle of a line.
package ingest

import (
	"bytes"
	"fmt"
	"hash/crc32"
	"sync"
	"sync/atomic"
	"syscall"

	"topicfs/internal/fault"
)

const (
	// maxHeld bounds the unfinished lines of all writers together.
	maxHeld = 256 << 20
	// maxOverlong is how much of a line that is already too long is let pass in
	// the hope that the caller's write ends with it.
	maxOverlong = 16 << 20
)

var (
	held  atomic.Int64
	joins = sync.Pool{New: func() any { return new([]byte) }}
)

// input is one kind of file that can be written. Its units are lines or batches.
type input interface {
	// whole returns how much of data is whole units. data[:searched] has none.
	whole(data []byte, searched int) int
	// store stores whole units, and returns the size and count of those it stored.
	store(units []byte) (size, count int, err error)
	// limit is the size that no unit passes.
	limit() int
	// complete makes a unit of what is left at the last close, if it can.
	complete(rest []byte) ([]byte, error)
	// check says why rest could not be stored if the file ended there. unfinished
	// means that more bytes could put it right.
	check(rest []byte) (unfinished bool, err error)
	unit() string
}

// Writer is one open file. It is not safe for concurrent use.
type Writer struct {
	input input
	// forgiving lets a failed write of whole lines leave the file usable, for
	// loggers that never open their file again.
	forgiving bool

	count   int // units stored
	pending []byte
	// overlong counts the bytes let pass of a line that is too long.
	overlong int
	// midCall means that the unfinished line may be part of the same write call as
	// the next bytes, and that the call began with a line.
	midCall bool
	// refused identifies the tail of a refused line whose head was accepted. The
	// caller will write it again, and it would pass for a line.
	refused fingerprint
	err     error
}

type fingerprint struct {
	size int
	sum  uint32
	err  error
}

// Write stores the whole units in p and keeps the rest. more says that p may be
// only a part of what the caller passed to one write call. With an error comes
// the size of the whole units in p that were stored before it.
func (w *Writer) Write(p []byte, more bool) (int, error) {
	if w.err != nil || len(p) == 0 {
		return 0, w.err
	}
	if r := w.refused; r.size > 0 && len(p) >= r.size && crc32.ChecksumIEEE(p[:r.size]) == r.sum {
		return 0, r.err
	}
	midLine := w.Unfinished()
	fromLineStart := !midLine || w.midCall
	w.refused, w.midCall = fingerprint{}, more && fromLineStart

	n, err := w.take(p)
	if err == nil {
		return len(p), nil
	}
	w.keep(nil)
	w.overlong = 0
	err = w.explain(err)
	if !w.forgiving || !fromLineStart || more || p[len(p)-1] != '\n' {
		w.err = err
	} else if midLine && n == 0 {
		w.refused = fingerprint{len(p), crc32.ChecksumIEEE(p), err}
	}
	return n, err
}

func (w *Writer) explain(err error) error {
	return fmt.Errorf("%s %d: %w", w.input.unit(), w.count+1, err)
}

func (w *Writer) take(p []byte) (int, error) {
	if w.overlong > 0 {
		if w.overlong += len(p); w.midCall && w.overlong <= maxOverlong && bytes.IndexByte(p, '\n') < 0 {
			return 0, nil
		}
		return 0, w.tooLong()
	}
	old, data := len(w.pending), p
	if old > len(p) {
		data = append(w.pending, p...) //nolint:gocritic // keep decides what stays pending
	} else if old > 0 {
		join := joins.Get().(*[]byte)
		defer joins.Put(join)
		*join = append(append((*join)[:0], w.pending...), p...)
		data = *join
	}

	whole := w.input.whole(data, old)
	if whole > 0 {
		size, count, err := w.input.store(data[:whole])
		if w.count += count; err != nil {
			return max(0, size-old), err
		}
	}
	rest, stored := data[whole:], max(0, whole-old)
	switch {
	case len(rest) > w.input.limit() && w.forgiving && w.midCall:
		w.overlong = len(rest)
		w.keep(nil)
	case len(rest) > w.input.limit():
		return stored, w.tooLong()
	case len(rest) > old && held.Load()+int64(len(rest)-old) > maxHeld:
		return stored, fault.New(syscall.EMSGSIZE, "the unfinished lines of all open files would pass %d MiB; end lines sooner, or write from fewer files", maxHeld>>20)
	case whole == 0 && old > len(p):
		w.keep(data)
	case cap(w.pending) > 64<<10: // do not sit on the memory of a long line
		w.keep(bytes.Clone(rest))
	default:
		w.keep(append(w.pending[:0], rest...))
	}
	return stored, nil
}

func (w *Writer) keep(pending []byte) {
	held.Add(int64(len(pending) - len(w.pending)))
	w.pending = pending
}

func (w *Writer) tooLong() error {
	return fault.New(syscall.EMSGSIZE, "it is longer than %d bytes; raise max.message.bytes in the topic's config", w.input.limit())
}

// Unfinished reports whether Close has something left to store.
func (w *Writer) Unfinished() bool { return len(w.pending) > 0 || w.overlong > 0 }

// Err returns the failure that the file is stuck with, if any.
func (w *Writer) Err() error {
	if w.overlong > 0 {
		return w.explain(w.tooLong())
	}
	return w.err
}

// Verdict returns the error that Close would give now, and changes nothing.
// Unless the input is known to end here, it leaves out an error that more bytes
// could put right.
func (w *Writer) Verdict(endsHere bool) error {
	if len(w.pending) == 0 {
		return nil
	}
	unfinished, err := w.input.check(w.pending)
	if err == nil || unfinished && !endsHere {
		return nil
	}
	return w.explain(err)
}

// Fail makes the file refuse everything from now on.
func (w *Writer) Fail(err error) {
	w.keep(nil)
	w.overlong, w.err = 0, err
}

// Close stores the unfinished last line.
func (w *Writer) Close() error {
	defer w.Fail(fault.New(syscall.EIO, "the file is closed"))
	if err := w.Err(); err != nil || len(w.pending) == 0 {
		return err
	}
	last, err := w.input.complete(w.pending)
	if err == nil {
		var count int
		_, count, err = w.input.store(last)
		w.count += count
	}
	if err != nil {
		return w.explain(err)
	}
	return nil
}
