package vfs

import (
	"errors"
	"io"
	"syscall"

	"golang.org/x/sys/unix"
)

// SendFile copies size bytes, from a position in the file source to out, without bringing them into this
// process. It calls beforeEach before every step, so that the caller can renew a deadline. If the file ends
// too soon, the error is io.ErrUnexpectedEOF.
func SendFile(out syscall.RawConn, source uintptr, position int64, size int, beforeEach func()) (sent int, err error) {
	for sent < size {
		beforeEach()
		var n int
		waitErr := out.Write(func(fd uintptr) (done bool) {
			n, err = unix.Sendfile(int(fd), int(source), &position, size-sent)
			return !errors.Is(err, unix.EAGAIN)
		})
		switch {
		case waitErr != nil:
			return sent, waitErr
		case errors.Is(err, unix.EINTR):
			continue
		case err != nil:
			return sent, err
		case n == 0:
			return sent, io.ErrUnexpectedEOF
		}
		sent += n
	}
	return sent, nil
}
