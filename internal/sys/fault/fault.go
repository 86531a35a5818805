// Package fault makes errors that say what went wrong in words and carry the
// errno that a file operation should fail with.
package fault

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"syscall"
	"unicode/utf8"
)

type fault struct {
	errno syscall.Errno
	kind  error // the errno, or the sentinel that was given to Of
	cause error
}

func (f *fault) Error() string   { return f.cause.Error() }
func (f *fault) Unwrap() []error { return []error{f.kind, f.cause} }

// New formats an error as fmt.Errorf does. errors.Is matches it with errno.
func New(errno syscall.Errno, format string, args ...any) error {
	return &fault{errno, errno, fmt.Errorf(format, args...)}
}

// Of is like New, but takes a sentinel that New has made. errors.Is matches the result with the sentinel,
// and with the sentinel's errno.
func Of(sentinel error, format string, args ...any) error {
	return &fault{Errno(sentinel), sentinel, fmt.Errorf(format, args...)}
}

// Errno returns the errno that a file operation should fail with for err. An errno from the disk is about
// a file that the user never named, so it becomes EIO, unless it means a lack of space.
func Errno(err error) syscall.Errno {
	if f, ok := errors.AsType[*fault](err); ok {
		return f.errno
	}
	switch {
	case err == nil:
		return 0
	case errors.Is(err, context.Canceled):
		return syscall.EINTR
	case IsFull(err):
		return syscall.ENOSPC
	}
	return syscall.EIO
}

// IsFull reports whether err means that the disk or the quota has no room.
func IsFull(err error) bool {
	return errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT)
}

const maxPrinted = 1000

// Printable escapes what could forge a line or drive a terminal, and cuts a long text short.
func Printable(text string) string {
	var b strings.Builder
	for len(text) > 0 {
		if b.Len() >= maxPrinted {
			return b.String() + "..."
		}
		r, size := utf8.DecodeRuneInString(text)
		if r != utf8.RuneError && strconv.IsPrint(r) {
			b.WriteRune(r)
		} else {
			b.WriteString(strings.Trim(strconv.QuoteToASCII(text[:size]), `"`))
		}
		text = text[size:]
	}
	return b.String()
}
