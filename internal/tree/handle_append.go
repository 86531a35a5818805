package tree

import (
	"context"
	"syscall"

	"topicfs/internal/ingest"
)

func checkAppendOnly(flags Flags) error {
	if flags.has(syscall.O_TRUNC) || flags.writes() && !flags.has(syscall.O_APPEND) {
		return errAppendOnly
	}
	return nil
}

// checkWriteOnly is checkAppendOnly for a file that cannot be read. sync(1) opens such a file
// with O_WRONLY|O_NONBLOCK, so that open is let in. A write through it is still refused.
func checkWriteOnly(flags Flags) error {
	if flags.has(syscall.O_NONBLOCK) {
		flags |= syscall.O_APPEND
	}
	return checkAppendOnly(flags)
}

// appendHandle is a file open for appending records. OpenFile.mu guards it.
type appendHandle struct {
	writer *ingest.Writer
	target syncer
}

var _ appending = (*appendHandle)(nil)

func (h *appendHandle) write(_ context.Context, w Write) (int, error) {
	if !w.Flags.has(syscall.O_APPEND) { // fcntl can clear it after the open
		return 0, errAppendOnly
	}
	n, err := h.writer.Write(w.Data, w.MayBeCut)
	// The kernel sends no fsync for a write under O_DSYNC, or O_SYNC, which includes that bit.
	if n > 0 && w.Flags.has(syscall.O_DSYNC) {
		if err := h.target.sync(); err != nil {
			h.writer.Fail(err)
			return 0, err
		}
	}
	return n, err
}

func (h *appendHandle) appender() *ingest.Writer { return h.writer }
func (h *appendHandle) failure() error           { return h.writer.Err() }
func (h *appendHandle) flush() (bool, error)     { return h.writer.Unfinished(), h.writer.Err() }
func (h *appendHandle) release() error           { return h.writer.Close() }
