package tree

import (
	"context"
	"syscall"

	"topicfs/internal/backend"
	"topicfs/internal/daemon/stash"
	"topicfs/internal/data/ingest"
	"topicfs/internal/sys/failpoint"
	"topicfs/internal/syntax/charset"
	"topicfs/internal/sys/handover"
)

// checkWriteOnly refuses any open for writing but an append. sync(1) opens a file that cannot be read
// with O_WRONLY|O_NONBLOCK, so that open is let in. A write through it is still refused.
func checkWriteOnly(flags Flags) error {
	if flags.has(syscall.O_TRUNC) || flags.writes() && !flags.has(syscall.O_APPEND|syscall.O_NONBLOCK) {
		return errAppendOnly
	}
	return nil
}

// place lets a file that was opened without O_APPEND append, as long as its writer seeks to the end
// once and then only writes on. Any other write means to change bytes that are there.
type place struct {
	allowed, begun bool
	next           int64 // where the next write must be; at first, the size at the open
}

func (p *place) check(position int64) error {
	if !p.allowed {
		return errAppendOnly
	} else if position < p.next || p.begun && position > p.next {
		return errMisplaced
	}
	return nil
}

// target is where an open file's records go.
type target interface {
	syncer
	// logEnd returns the offset that a partition's next record will get.
	logEnd(number int) (int64, error)
}

func logEndOf(p backend.Partition) (int64, error) {
	log, err := p.StoredRecords()
	if err != nil {
		return 0, err
	}
	return log.LogEnd(), nil
}

// appendHandle is a file open for appending records. OpenFile.mu guards it.
type appendHandle struct {
	writer   *ingest.Writer
	target   target
	progress progress
	place    place
	// wholeWrites refuses a write that may be only a part of its call.
	wholeWrites bool
	// The stash has savedSize bytes of an unfinished line. replaced means that another has begun since.
	savedSize int
	replaced  bool
}

var _ appending = (*appendHandle)(nil)

func (h *appendHandle) attach(f *OpenFile) { h.progress.file = f }

func (h *appendHandle) write(_ context.Context, w Write) (int, error) {
	if !w.Flags.has(syscall.O_APPEND) { // fcntl can clear it after the open
		if err := h.place.check(w.Position); err != nil {
			return 0, err
		}
	}
	if h.progress.begin(w.request); h.progress.unknown {
		return 0, h.refuse(w, errOutcomeUnknown)
	}
	if h.wholeWrites && w.mayBePart() {
		return 0, h.refuse(w, errCutWrite)
	}
	n, err := h.writer.Write(w.Data, w.MayBeCut)
	failpoint.Reach(failpoint.WriteStored, w.Data)
	// The sizes tell nothing about UTF-16, whose text may be longer or shorter than the write.
	state := h.writer.State()
	h.replaced = len(state.Pending) != h.savedSize+len(w.Data) || state.Decoder.IsUTF16()
	// The kernel sends no fsync for a write under O_DSYNC, or O_SYNC, which includes that bit.
	if n > 0 && w.Flags.has(syscall.O_DSYNC) {
		if err := h.target.sync(); err != nil {
			h.writer.Fail(err)
			return 0, err
		}
	}
	if n > 0 {
		h.place.next, h.place.begun = w.Position+int64(n), true
	}
	return n, err
}

func (h *appendHandle) refuse(w Write, cause error) error {
	h.progress.begin(w.request)
	return h.writer.Refuse(w.Data, w.MayBeCut, cause)
}

func (h *appendHandle) release() error {
	if h.progress.begin(lastClose); h.progress.unknown {
		h.writer.Fail(errOutcomeUnknown)
	}
	return h.writer.Close()
}

func (h *appendHandle) appender() *ingest.Writer { return h.writer }
func (h *appendHandle) failure() error           { return h.writer.Err() }
func (h *appendHandle) flush() (bool, error)     { return h.writer.Unfinished(), h.writer.Err() }

func (h *appendHandle) carry(c *stash.Codec) {
	s := h.writer.State()
	stash.Numbers(c, &s.Count, &s.RefusedSize)
	stash.Numbers(c, &s.RefusedSum)
	c.Bools(&s.Overlong, &s.MidCall, &s.Started, &h.place.allowed, &h.place.begun)
	stash.Numbers(c, &h.place.next)
	carryDecoder(c, &s.Decoder)
	carryError(c, &s.Refusal)
	carryError(c, &s.Err)
	if routes, ok := h.target.(carried); ok {
		routes.carry(c)
	}
	if f := h.progress.file; c.Reading() {
		s.Pending = f.t.stash.Get(f.key(handover.Pending))
		h.writer.Restore(s)
		h.savedSize = len(s.Pending)
		h.progress.restore(h.target.logEnd)
	}
}

func carryDecoder(c *stash.Codec, d *charset.Decoder) {
	c.Bools(&d.Started)
	c.String(&d.BOM)
	c.String(&d.Held)
}

// unsaved saves only the new part of a line that has grown, or a long one written in small pieces
// would cost the square of its length.
func (h *appendHandle) unsaved() (pending, progress handover.Change) {
	key, line := h.progress.file.key(handover.Pending), h.writer.State().Pending
	switch {
	case len(line) == 0 && h.savedSize > 0:
		pending = handover.Delete(key)
	case h.replaced && len(line) > 0:
		pending = handover.PutBytes(key, line)
	case len(line) > h.savedSize:
		pending = handover.AppendBytes(key, line[h.savedSize:])
	}
	h.savedSize, h.replaced = len(line), false
	return pending, h.progress.finish()
}
