package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"syscall"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"
)

// nullFS is the mount point of a filesystem that does no work: the limit of FUSE.
// A file's name is its size. Its options, timeouts and flags must match package fs.
type nullFS string

func (l *lab) startNull() nullFS {
	dir := l.mkdir("null")
	l.start(readyMarker, must(os.Executable()), "serve-null", dir)
	return nullFS(dir)
}

func (n nullFS) file(size int) string { return filepath.Join(string(n), strconv.Itoa(size)) }

func nullOptions() *fuse.MountOptions {
	return &fuse.MountOptions{
		Name: "null", DirectMount: true,
		MaxWrite: 1 << 20, MaxBackground: 128, DisableXAttrs: true, DisableReadDirPlus: true,
		ExtraCapabilities: fuse.CAP_ATOMIC_O_TRUNC,
	}
}

func serveNull(ctx context.Context, dir string) {
	server := must(fuse.NewServer(nullHandlers{fuse.NewDefaultRawFileSystem()}, dir, nullOptions()))
	go server.Serve()
	check(server.WaitMount())
	fmt.Println(readyMarker)
	<-ctx.Done()
	check(server.Unmount())
}

type nullHandlers struct{ fuse.RawFileSystem }

// emptyNode is the file of size 0. Any other's node is this plus its size.
const emptyNode = fuse.FUSE_ROOT_ID + 1

func nullAttr(node uint64) fuse.Attr {
	attr := fuse.Attr{Ino: node, Nlink: 1, Mode: syscall.S_IFDIR | 0o755, Blksize: 512 << 10}
	if node >= emptyNode {
		attr.Mode, attr.Size = syscall.S_IFREG|0o666, node-emptyNode
		attr.Blocks = (attr.Size + 511) / 512
	}
	return attr
}

func (nullHandlers) Lookup(_ <-chan struct{}, _ *fuse.InHeader, name string, out *fuse.EntryOut) fuse.Status {
	size, err := strconv.ParseUint(name, 10, 63)
	if err != nil {
		return fuse.ENOENT
	}
	out.NodeId = emptyNode + size
	out.Generation = 1
	out.Attr = nullAttr(emptyNode + size)
	return fuse.OK
}

func (nullHandlers) GetAttr(_ <-chan struct{}, in *fuse.GetAttrIn, out *fuse.AttrOut) fuse.Status {
	out.Attr = nullAttr(in.NodeId)
	if out.IsDir() {
		out.SetTimeout(time.Second)
	}
	return fuse.OK
}

func (nullHandlers) Open(_ <-chan struct{}, in *fuse.OpenIn, out *fuse.OpenOut) fuse.Status {
	out.OpenFlags = fuse.FOPEN_DIRECT_IO
	if in.Flags&syscall.O_ACCMODE == syscall.O_RDONLY {
		out.OpenFlags |= fuse.FOPEN_NOFLUSH
	}
	return fuse.OK
}

func (nullHandlers) Read(_ <-chan struct{}, in *fuse.ReadIn, buf []byte) (fuse.ReadResult, fuse.Status) {
	size := in.NodeId - emptyNode
	return fuse.ReadResultVector([][]byte{buf[:min(uint64(len(buf)), size-min(size, in.Offset))]}), fuse.OK
}

func (nullHandlers) Writev(_ <-chan struct{}, in *fuse.WriteIn, _ [][]byte) (uint32, fuse.Status) {
	return in.Size, fuse.OK
}

// Flush must succeed: after ENOSYS the kernel would save itself the request.
func (nullHandlers) Flush(<-chan struct{}, *fuse.FlushIn) fuse.Status { return fuse.OK }
