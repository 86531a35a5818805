package tree

import "topicfs/engine"

// Read is one read request.
type Read struct {
	Dst      []byte // as long as the read; the reply may use it
	Position int64
	// Cached means that the read fills the page cache, for sendfile or mmap. The kernel
	// takes a short reply to such a read for the end of the file.
	Cached    bool
	MayBeCut  bool // the request may be only the first part of the caller's read
	MaxSplice int  // the most that a reply may hold as an extent or in a pipe
	NewPipe   func() (Pipe, error)
}

// Pipe collects extents, without copying their bytes, for one reply.
type Pipe interface {
	// Load adds as much of an extent as fits, and returns how much that was.
	Load(e engine.Extent) (int, error)
	// Discard frees a pipe that will be in no reply.
	Discard()
}

// Reply is the answer to a read. Its Size bytes are in Pipe if that is set, in a segment's
// file if InFile is, and otherwise in Bytes.
type Reply struct {
	Size     int
	Bytes    []byte
	Pipe     Pipe
	InFile   bool
	Fd       uintptr
	Position int64
	Done     func() // if it is set, it must be called once the bytes have been sent
}

func bytesReply(p []byte) Reply { return Reply{Size: len(p), Bytes: p} }

func extentReply(fd uintptr, position int64, size int, done func()) Reply {
	return Reply{Size: size, InFile: true, Fd: fd, Position: position, Done: done}
}
