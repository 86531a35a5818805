package node_test

import (
	"syscall"
	"testing"

	"topicfs/engine/segment"
	"topicfs/fs/tree"
	"topicfs/fs/tree/treetest"
)

type countingPipe struct{ extents int }

func (p *countingPipe) Discard() {}

func (p *countingPipe) Load(e segment.Extent) (int, error) {
	p.extents++
	return e.Size, nil
}

func TestStoredBatchesAreReadWithoutCopying(t *testing.T) {
	treetest.Run(t, func(f *treetest.Mount) {
		pipe := new(countingPipe)
		read := func() tree.Reply {
			attr, _ := f.Lookup("t/0/log.batches")
			reply, errno := f.Open("t/0/log.batches", syscall.O_RDONLY).Read(f.Context(), f.Caller,
				tree.Read{Dst: make([]byte, 4096), MaxSplice: 4096, NewPipe: func() (tree.Pipe, error) { return pipe, nil }})
			if errno != 0 || int64(reply.Size) != attr.Size {
				f.Fatalf("read %d of %d bytes: %v", reply.Size, attr.Size, errno)
			}
			return reply
		}
		f.Put("t/0/log", "a\n")
		if reply := read(); reply.InFile {
			reply.Done()
		} else {
			f.Errorf("one segment gave %+v, want an extent", reply)
		}
		f.Put("t/0/ctl", "roll\n")
		f.Put("t/0/log", "b\n")
		if reply := read(); reply.Pipe != pipe || pipe.extents != 2 {
			f.Errorf("two segments gave %+v, after %d extents were loaded", reply, pipe.extents)
		}
	})
}

func TestOnlyRangesAreReadThroughThePageCache(t *testing.T) {
	treetest.Run(t, func(f *treetest.Mount) {
		f.Put("t/0/log", "a\n")
		for name, want := range map[string]syscall.Errno{"@0": 0, "log": syscall.EINVAL, "log.follow": syscall.EINVAL, "end": syscall.EINVAL} {
			_, errno := f.Open("t/0/"+name, syscall.O_RDONLY).Read(f.Context(), f.Caller, tree.Read{Dst: make([]byte, 4096), Cached: true})
			f.Gives(errno, want)
		}
		f.Holds(".errors", "")
	})
}
