package vfs

import (
	"runtime"
	"runtime/debug"
	"syscall"

	"topicfs/internal/sys/fault"
)

// memoryFault matches the panic for a bad address, but not that for a nil pointer, which has no Addr.
type memoryFault interface {
	runtime.Error
	Addr() uintptr
}

// Guard runs f, which reads a Mapping. If the file was cut short or the disk
// fails, it returns EIO where the process would have died. Other panics go on.
func Guard(f func()) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		switch cause := recover().(type) {
		case nil:
		case memoryFault:
			err = fault.New(syscall.EIO, "a mapped file cannot be read: it was cut short while in use, or the disk is failing")
		default:
			panic(cause)
		}
	}()
	f()
	return nil
}
