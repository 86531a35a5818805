package tree

import (
	"syscall"
	"testing"

	"topicfs/engine/segment"
)

type countingPipe struct{ extents int }

func (p *countingPipe) Discard() {}

func (p *countingPipe) Load(e segment.Extent) (int, error) {
	p.extents++
	return e.Size, nil
}

func TestStoredBatchesAreReadWithoutCopying(t *testing.T) {
	withTree(t, func(f *front) {
		pipe := new(countingPipe)
		read := func() Reply {
			attr, _ := f.lookup("t/0/log.batches")
			reply, errno := f.open("t/0/log.batches", syscall.O_RDONLY).Read(f.Context(), f.caller,
				Read{Dst: make([]byte, 4096), MaxSplice: 4096, NewPipe: func() (Pipe, error) { return pipe, nil }})
			if errno != 0 || int64(reply.Size) != attr.Size {
				f.Fatalf("read %d of %d bytes: %v", reply.Size, attr.Size, errno)
			}
			return reply
		}
		f.put("t/0/log", "a\n")
		if reply := read(); reply.InFile {
			reply.Done()
		} else {
			f.Errorf("one segment gave %+v, want an extent", reply)
		}
		f.put("t/0/ctl", "roll\n")
		f.put("t/0/log", "b\n")
		if reply := read(); reply.Pipe != pipe || pipe.extents != 2 {
			f.Errorf("two segments gave %+v, after %d extents were loaded", reply, pipe.extents)
		}
	})
}

func TestOnlyRangesAreReadThroughThePageCache(t *testing.T) {
	withTree(t, func(f *front) {
		f.put("t/0/log", "a\n")
		for name, want := range map[string]syscall.Errno{"@0": 0, "log": syscall.EINVAL, "log.follow": syscall.EINVAL, "end": syscall.EINVAL} {
			_, errno := f.open("t/0/"+name, syscall.O_RDONLY).Read(f.Context(), f.caller, Read{Dst: make([]byte, 4096), Cached: true})
			f.gives(errno, want)
		}
		f.holds(".errors", "")
	})
}
