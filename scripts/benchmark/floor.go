package main

import (
	"context"
	"encoding/binary"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"syscall"
	"time"
	"unsafe"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"
)

// floorFS is the mount point of the fastest filesystem that stores anything: one thread polls /dev/fuse,
// and gives the bytes of each WRITE to one write on a plain file. Any name in it is that file.
type floorFS string

func (l *lab) startFloor() floorFS {
	dir := l.mkdir("floor")
	l.start(readyMarker, must(os.Executable()), "serve-floor", dir)
	return floorFS(dir)
}

func (f floorFS) file() string   { return filepath.Join(string(f), "log") }
func (f floorFS) stored() string { return string(f) + ".log" }

// storing runs work, which must write want to the floor's file.
func (l *lab) storing(want []byte, work func(path string) float64) float64 {
	figure := work(l.floor().file())
	l.wantFile(l.floor().stored(), want, 1)
	check(os.Truncate(l.floor().stored(), 0))
	l.pause(floorPatience) // Until then it would take a core from the next contender.
	return figure
}

// floorPatience is how long the floor polls before it sleeps. That is far longer than any pause within a round.
const floorPatience = 10 * time.Millisecond

func serveFloor(ctx context.Context, dir string) {
	// go-fuse only mounts, and answers INIT.
	server := must(fuse.NewServer(fuse.NewDefaultRawFileSystem(), dir, nullOptions()))
	defer runtime.KeepAlive(server) // Its descriptor is closed when it is collected.
	go pollDevice(openDevice(), open(floorFS(dir).stored(), appending|syscall.O_CREAT))
	fmt.Println(readyMarker)
	<-ctx.Done()
	check(exec.Command("fusermount3", "-uz", dir).Run())
}

// openDevice returns this process's descriptor of /dev/fuse.
func openDevice() (fd int) {
	for ; fd < 100; fd++ {
		if target, _ := os.Readlink(fmt.Sprint("/proc/self/fd/", fd)); target == "/dev/fuse" {
			check(unix.SetNonblock(fd, true))
			return fd
		}
	}
	failf("go-fuse has not opened /dev/fuse")
	return 0
}

func pollDevice(device, file int) {
	runtime.LockOSThread()
	request := make([]byte, 2<<20)
	reply := make([]byte, 0, 512)
	for last := time.Now(); ; {
		size, errno := bareCall(unix.SYS_READ, device, request)
		switch {
		case errno == 0:
			if answer := answerAsFloor(reply, request[:size], file); answer != nil {
				_, _ = bareCall(unix.SYS_WRITE, device, answer) // This fails only once the mount is gone.
			}
			last = time.Now()
		case errno == unix.ENODEV:
			return
		case time.Since(last) > floorPatience:
			_, _ = unix.Poll([]unix.PollFd{{Fd: int32(device), Events: unix.POLLIN}}, -1)
		}
	}
}

// bareCall leaves Go's scheduler out, as a loop in C would.
func bareCall(call uintptr, fd int, memory []byte) (int, syscall.Errno) {
	n, _, errno := syscall.RawSyscall(call, uintptr(fd), uintptr(unsafe.Pointer(&memory[0])), uintptr(len(memory)))
	return int(n), errno
}

// answerAsFloor returns nil for a request that takes no answer.
func answerAsFloor(dst, request []byte, file int) []byte {
	const lookup, forget, getAttr, openFile, writeFile, release, flush, interrupt, batchForget = 1, 2, 3, 14, 16, 18, 25, 36, 42
	in := (*fuse.InHeader)(unsafe.Pointer(&request[0]))
	var body []byte
	var status fuse.Status
	switch in.Opcode {
	case forget, batchForget, interrupt:
		return nil
	case lookup:
		body = bytesOf(&fuse.EntryOut{NodeId: emptyNode, Generation: 1, Attr: nullAttr(emptyNode)})
	case getAttr:
		body = bytesOf(&fuse.AttrOut{Attr: nullAttr(in.NodeId)})
	case openFile:
		body = bytesOf(&fuse.OpenOut{OpenFlags: fuse.FOPEN_DIRECT_IO})
	case writeFile:
		written, errno := bareCall(unix.SYS_WRITE, file, request[unsafe.Sizeof(fuse.WriteIn{}):])
		body, status = bytesOf(&fuse.WriteOut{Size: uint32(written)}), fuse.Status(errno)
	case flush, release:
	default:
		status = fuse.ENOSYS
	}
	dst = binary.NativeEndian.AppendUint32(dst, uint32(unsafe.Sizeof(fuse.OutHeader{}))+uint32(len(body)))
	dst = binary.NativeEndian.AppendUint32(dst, uint32(-status))
	return append(binary.NativeEndian.AppendUint64(dst, in.Unique), body...)
}

func bytesOf[T any](value *T) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(value)), unsafe.Sizeof(*value))
}
