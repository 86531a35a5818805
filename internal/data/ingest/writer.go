package ingest

import (
	"bytes"
	"errors"
	"fmt"
	"hash/crc32"
	"sync"
	"sync/atomic"
	"syscall"

	"topicfs/internal/syntax/charset"
	"topicfs/internal/sys/fault"
)

const (
	// maxAllPending bounds the unfinished lines of all writers together.
	maxAllPending = 256 << 20
	// maxOverlong is how much of a line that is too long may be held until the caller's write ends. If that
	// write ends with a newline, a file of plain lines stays usable.
	maxOverlong = 16 << 20
)

var (
	allPending  atomic.Int64 // This is the size of all writers' unfinished lines. Only setPending changes it.
	joinBuffers = sync.Pool{New: func() any { return new([]byte) }}
)

// ErrOutcomeUnknown means that an append failed, but that its records may be stored all the same.
var ErrOutcomeUnknown = fault.New(syscall.EIO, "the outcome is unknown")

// input is one kind of file that can be written. Its units are lines or batches.
type input interface {
	// whole returns how many bytes at the start of data are whole units. No unit ends in data[:searched].
	whole(data []byte, searched int) int
	// store stores whole units. It returns the bytes that it stored, and how many units came before any that failed.
	store(units []byte) (size, count int, err error)
	// limit is the size of the largest unit allowed.
	limit() int
	// complete makes a unit of what is left at the last close, if it can.
	complete(rest []byte) ([]byte, error)
	// check says why rest could not be stored if the file ended there. unfinished
	// means that more bytes could put it right.
	check(rest []byte) (unfinished bool, err error)
	// unit is "line" or "batch", for messages.
	unit() string
}

// Writer takes the writes to one open file. It is not safe for concurrent use.
type Writer struct {
	input input
	// survivesFailure lets a failed write of whole lines leave the file usable, for
	// loggers that never open their file again.
	survivesFailure bool
	// decodes means that the input goes through decoder first, so it may have a BOM or be UTF-16.
	decodes bool
	decoder charset.Decoder

	stored  int    // This counts the lines or batches stored so far, so that an error can say which one failed.
	pending []byte // This is the unfinished line or batch.
	// overlong means that pending is too long to be stored.
	overlong bool
	// midCall means that the next bytes may belong to the same write call as the last, and that this call
	// began at the start of a line.
	midCall bool
	// refused identifies a failed write that ended a line begun by an earlier write. If the caller tries
	// it again, it must fail again, or the line's tail would be stored as a whole line.
	refused refusedWrite
	err     error
}

type refusedWrite struct {
	size int
	sum  uint32
	err  error
}

// Write stores the whole units in p and keeps the rest. more says that p may be only a part of what the
// caller gave to one write call. On an error it returns how many bytes of p were stored.
func (w *Writer) Write(p []byte, more bool) (int, error) { return w.write(p, more, w.takeDecoded) }

// Refuse is a Write that fails with cause, and stores nothing.
func (w *Writer) Refuse(p []byte, more bool, cause error) error {
	_, err := w.write(p, more, func([]byte) (int, error) { return 0, cause })
	return err
}

func (w *Writer) write(p []byte, more bool, take func([]byte) (int, error)) (int, error) {
	if w.err != nil || len(p) == 0 {
		return 0, w.err
	}
	if r := w.refused; r.size > 0 && len(p) >= r.size && crc32.ChecksumIEEE(p[:r.size]) == r.sum {
		return 0, r.err
	}
	midLine := w.Unfinished()
	continuesCall := w.midCall
	fromLineStart := !midLine || continuesCall
	w.refused = refusedWrite{}
	w.midCall = more && fromLineStart

	n, err := take(p)
	if err == nil {
		return len(p), nil
	}
	w.setPending(nil)
	w.overlong = false
	err = w.explain(err)
	// A caller who sees only a short write goes on with the rest, which must not be stored twice.
	mayRepeat := errors.Is(err, ErrOutcomeUnknown) && (n > 0 || continuesCall)
	wholeLines := fromLineStart && !more && p[len(p)-1] == '\n'
	if !w.survivesFailure || !wholeLines || mayRepeat {
		w.err = err
	} else if midLine && n == 0 {
		w.refused = refusedWrite{len(p), crc32.ChecksumIEEE(p), err}
	}
	return n, err
}

func (w *Writer) explain(err error) error {
	return fmt.Errorf("%s %d: %w", w.input.unit(), w.stored+1, err)
}

// takeDecoded is take for bytes that may need decoding. Its count is of the caller's own bytes.
func (w *Writer) takeDecoded(p []byte) (int, error) {
	if !w.decodes {
		return w.take(p)
	}
	before := w.decoder
	stored, err := w.take(w.decoder.Next(p))
	if err != nil {
		return before.SourceSize(p, stored), err
	}
	return len(p), nil
}

func (w *Writer) take(p []byte) (int, error) {
	if w.overlong {
		goesOn := w.midCall && bytes.IndexByte(p, '\n') < 0
		if !goesOn || len(w.pending)+len(p) > maxOverlong || !mayHoldMore(len(p)) {
			return 0, w.tooLong()
		}
		w.setPending(w.pendingAnd(p, maxOverlong))
		return 0, nil
	}
	old := len(w.pending)
	data := p
	if old > len(p) {
		data = w.pendingAnd(p, w.input.limit()+len(p))
	} else if old > 0 {
		join := joinBuffers.Get().(*[]byte)
		defer joinBuffers.Put(join)
		*join = append(append((*join)[:0], w.pending...), p...)
		data = *join
	}

	whole := w.input.whole(data, old)
	if whole > 0 {
		size, count, err := w.input.store(data[:whole])
		w.stored += count
		if err != nil {
			return max(0, size-old), err
		}
	}
	rest := data[whole:]
	stored := max(0, whole-old)
	switch {
	case len(rest) > w.input.limit() && w.survivesFailure && w.midCall && mayHoldMore(len(rest)-old):
		w.overlong = true
		w.setPending(bytes.Clone(rest))
	case len(rest) > w.input.limit():
		return stored, w.tooLong()
	case len(rest) > old && !mayHoldMore(len(rest)-old):
		return stored, fault.New(syscall.EMSGSIZE, "the unfinished lines of all open files would pass %d MiB; end lines sooner, or write from fewer files", maxAllPending>>20)
	case whole == 0 && old > len(p):
		w.setPending(data)
	case cap(w.pending) > 64<<10: // This frees the large buffer that a long line left.
		w.setPending(bytes.Clone(rest))
	default:
		w.setPending(append(w.pending[:0], rest...))
	}
	return stored, nil
}

// pendingAnd returns the unfinished line with p added. When the line's memory is full it is doubled, up to most bytes.
// append would add a quarter at a time, and so leave four times a long line's size to the collector.
func (w *Writer) pendingAnd(p []byte, most int) []byte {
	line := w.pending
	if size := len(line) + len(p); size > cap(line) {
		line = append(make([]byte, 0, max(size, min(2*cap(line), most))), line...)
	}
	return append(line, p...)
}

func mayHoldMore(bytes int) bool { return allPending.Load()+int64(bytes) <= maxAllPending }

func (w *Writer) setPending(pending []byte) {
	allPending.Add(int64(len(pending) - len(w.pending)))
	w.pending = pending
}

func (w *Writer) tooLong() error {
	return fault.New(syscall.EMSGSIZE, "it is longer than %d bytes; raise max.message.bytes in the topic's config", w.input.limit())
}

// Unfinished reports whether Close has something left to store.
func (w *Writer) Unfinished() bool { return len(w.pending) > 0 || w.err == nil && w.decoder.Held != "" }

// Pending returns the unfinished line, which Close would store. It is valid until the next write.
func (w *Writer) Pending() []byte { return w.pending }

// Stored returns how many lines or batches have been stored.
func (w *Writer) Stored() int { return w.stored }

// IsUTF16 reports whether the file is UTF-16, whose text may be longer or shorter than its writes.
func (w *Writer) IsUTF16() bool { return w.decoder.IsUTF16() }

// Err returns the failure that the file is stuck with, if any.
func (w *Writer) Err() error {
	if w.overlong {
		return w.explain(w.tooLong())
	}
	return w.err
}

// CheckClose returns the error that Close would give for the unfinished last line, and changes nothing.
// Unless endsHere is set, it leaves out an error that more bytes could put right.
func (w *Writer) CheckClose(endsHere bool) error {
	if !w.Unfinished() {
		return nil
	}
	unfinished, err := w.input.check(append(w.pending, w.decoder.Rest()...))
	if err == nil || unfinished && !endsHere {
		return nil
	}
	return w.explain(err)
}

// Fail makes the file refuse everything from now on.
func (w *Writer) Fail(err error) {
	w.setPending(nil)
	w.overlong = false
	w.err = err
}

// Close stores the unfinished last line.
func (w *Writer) Close() error {
	defer w.Fail(fault.New(syscall.EIO, "the file is closed"))
	if err := w.Err(); err != nil || !w.Unfinished() {
		return err
	}
	last, err := w.input.complete(append(w.pending, w.decoder.Rest()...))
	if err != nil {
		return w.explain(err)
	}
	_, count, err := w.input.store(last)
	w.stored += count
	if err != nil {
		return w.explain(err)
	}
	return nil
}
