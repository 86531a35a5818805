package fs

import (
	"github.com/hanwen/go-fuse/v2/fuse"
	"github.com/hanwen/go-fuse/v2/splice"

	"topicfs/engine"
	"topicfs/internal/tree"
)

// maxSplice leaves room in a pipe of 1 MiB for the reply's header, and for
// bytes that do not start on a page.
const maxSplice = maxRequest - 16<<10

// resultOf puts a reply in the form that go-fuse sends with the least copying.
func resultOf(reply tree.Reply) fuse.ReadResult {
	switch {
	case reply.Pipe != nil:
		return fuse.ReadResultPipe(reply.Pipe.(pipe).pair, reply.Size)
	case reply.InFile:
		return &spliceResult{fuse.ReadResultFd(reply.Fd, reply.Position, reply.Size), reply.Fd, reply.Position, reply.Done}
	}
	return &memoryResult{[1][]byte{reply.Bytes}, reply.Done}
}

// memoryResult is bytes in memory. Because it has Slices, go-fuse writes them straight to
// the device, and does not first try to splice them.
type memoryResult struct {
	slices [1][]byte
	done   func()
}

func (r *memoryResult) Slices() ([][]byte, fuse.Status)    { return r.slices[:], fuse.OK }
func (r *memoryResult) Bytes([]byte) ([]byte, fuse.Status) { return r.slices[0], fuse.OK }
func (r *memoryResult) Size() int                          { return len(r.slices[0]) }

func (r *memoryResult) Done() {
	if r.done != nil {
		r.done()
	}
}

// spliceResult is an extent. Because it has Seekable, go-fuse splices it from the segment's
// file to the device.
type spliceResult struct {
	fuse.ReadResult
	fd       uintptr
	position int64
	done     func()
}

func (r *spliceResult) Seekable() (uintptr, int64, int) { return r.fd, r.position, r.Size() }
func (r *spliceResult) Done()                           { r.done() }

// pipe is a tree.Pipe from go-fuse's pool.
type pipe struct{ pair *splice.Pair }

func newPipe() (tree.Pipe, error) {
	pair, err := splice.Get()
	if err != nil {
		return nil, err
	}
	pair.MaxGrow()
	return pipe{pair}, nil
}

func (p pipe) Load(e engine.Extent) (int, error) { return p.pair.LoadFromAt(e.Fd, e.Size, e.Position) }
func (p pipe) Discard()                          { splice.Done(p.pair) }
