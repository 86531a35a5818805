package tree

import (
	"context"
	"errors"
	"io"
	"os"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"

	"topicfs/engine"
	"topicfs/internal/name"
)

// followFile is a stream of records that blocks at the end.
type followFile struct {
	s    *Server
	p    records
	name string
}

var _ file = (*followFile)(nil)

func (*followFile) mode() uint32 { return modeReadOnly }

// stat gives a size of one page, as sysfs does, which GNU wc knows not to believe.
// sendfile would take a file of size 0 for empty without asking to read it.
func (f *followFile) stat(context.Context) (int64, time.Time, error) {
	return int64(os.Getpagesize()), f.p.Modified(), nil
}

func (f *followFile) open(openFlags) (handle, error) {
	n, err := name.Parse(f.name, time.Now(), suffixes)
	if err != nil {
		return nil, err
	}
	return withRange(context.Background(), f.p, n, func(from, to int64) (handle, error) {
		stream, err := f.p.NewStream(n.Format, from, to)
		return &followHandle{p: f.p, stream: stream, ended: f.s.nextStreamsEnd(), released: make(chan struct{})}, err
	})
}

type followHandle struct {
	p        records
	stream   *engine.Stream
	ended    <-chan struct{}
	released chan struct{}
}

func (h *followHandle) release() error {
	h.stream.Close()
	close(h.released)
	return nil
}

// read blocks even under O_NONBLOCK: there is no poll to say when to try again.
func (h *followHandle) read(r readRequest) (fuse.ReadResult, error) {
	if r.cached {
		return nil, errUncached
	}
	if mayBeCut(len(r.dst)) {
		// After a full answer the kernel would ask for more, and hold these bytes
		// back from the caller while that request blocks.
		r.dst = r.dst[:len(r.dst)-1]
	}
	var changed <-chan struct{}
	for {
		select {
		case <-h.ended:
			h.stream.EndAt(h.p.End())
		default:
		}
		var n int
		err := r.ctx.patiently(func(ctx context.Context) (err error) {
			n, err = h.stream.Read(ctx, r.dst)
			return err
		})
		if n > 0 || errors.Is(err, io.EOF) {
			return bytesResult(r.dst[:n]), nil
		} else if err != nil {
			return nil, err
		}
		if changed == nil {
			changed = h.p.Changed()
			continue
		}
		select {
		case <-changed:
			changed = nil
		case <-h.ended:
		case <-r.ctx.Done():
			return nil, r.ctx.Err()
		}
	}
}
