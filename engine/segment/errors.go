package segment

import (
	"errors"
	"fmt"
	"syscall"

	"topicfs/internal/sys/fault"
)

var (
	// ErrGone comes from a segment whose files have been freed.
	ErrGone = fault.New(syscall.ESTALE, "the records were removed by the cleaner")
	// ErrInconsistent means that a log contradicts what is known of it, though no checksum is wrong.
	ErrInconsistent = fault.New(syscall.EIO, "the log is not as it should be")
	// ErrScattered is for bytes that are no one run of a segment's file, and so must be copied.
	ErrScattered = fault.New(syscall.ENOTSUP, "the batches do not follow each other in their segment")
	errNoIndex   = fault.New(syscall.ENOTSUP, "the file is not an index")
)

// DamageError is a stretch of a segment that gives no records. It matches syscall.EIO,
// and never changes once it is returned.
type DamageError struct {
	// File is the path of the segment's log.
	File       string
	from, to   place
	cause      error
	incomplete bool // the file ends inside a batch, as it does after a torn write
	padding    bool // the stretch is only the zeros of a broker's log.preallocate
}

// Offsets returns the range [from, to) that cannot be read. A new reader can go on at to.
func (d *DamageError) Offsets() (from, to int64) { return d.from.Offset, d.to.Offset }

func (d *DamageError) OffsetsInWords() string {
	if d.to.Offset <= d.from.Offset {
		return "no offset is"
	}
	return fmt.Sprintf("offsets %d to %d are", d.from.Offset, d.to.Offset-1)
}

func (d *DamageError) Error() string {
	return fmt.Sprintf("the batch at byte %d of %s is damaged: %v; %s unreadable; go on from @%d",
		d.from.Position, d.File, d.cause, d.OffsetsInWords(), d.to.Offset)
}

func (d *DamageError) Unwrap() error { return syscall.EIO }

func IsDamage(err error) bool {
	_, ok := errors.AsType[*DamageError](err)
	return ok
}

// Position returns the byte of the log at which the damage starts.
func (d *DamageError) Position() int64 { return d.from.Position }

// Cause says what is wrong there.
func (d *DamageError) Cause() error { return d.cause }

// IsPadding reports whether the bytes are only the zeros of a broker's log.preallocate.
func (d *DamageError) IsPadding() bool { return d.padding }
