package tree

import (
	"os"
	"syscall"

	"topicfs/internal/ingest"
)

// mayBeCut reports whether a request could be only the first part of its system
// call. The kernel cuts at a count of pages, and marks no end.
func mayBeCut(size int) bool { return size > maxRequest-os.Getpagesize() }

func checkAppendOnly(flags openFlags) error {
	if flags.has(syscall.O_TRUNC) || flags.writes() && !flags.has(syscall.O_APPEND) {
		return errAppendOnly
	}
	return nil
}

// checkWriteOnly is checkAppendOnly for a file that cannot be read. It lets in the
// open that sync(1) then falls back on; a write through it is still refused.
func checkWriteOnly(flags openFlags) error {
	if flags.has(syscall.O_NONBLOCK) {
		flags |= syscall.O_APPEND
	}
	return checkAppendOnly(flags)
}

// appendHandle is a file open for appending records.
type appendHandle struct {
	writer *ingest.Writer
	target syncer
}

var _ interface {
	handle
	writer
	failable
} = (*appendHandle)(nil)

func (h *appendHandle) write(_ request, p []byte, flags openFlags) (int, error) {
	if !flags.has(syscall.O_APPEND) { // fcntl has cleared it
		return 0, errAppendOnly
	}
	n, err := h.writer.Write(p, mayBeCut(len(p)))
	// The kernel sends no FSYNC for these writes, only this flag, which O_SYNC includes.
	if n > 0 && flags.has(syscall.O_DSYNC) {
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
