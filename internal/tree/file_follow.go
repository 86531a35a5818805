package tree

import (
	"context"
	"errors"
	"io"
	"os"
	"time"

	"topicfs/engine"
	"topicfs/internal/name"
)

// followFile is a stream of records that blocks at the end. Its fields never change.
type followFile struct {
	t    *Tree
	p    records
	name string
}

var _ file = (*followFile)(nil)

func (*followFile) mode() uint32 { return modeReadOnly }

// stat gives a size of one page, because sendfile takes a file of size 0 for empty without
// reading it. sysfs does the same, so GNU wc knows not to believe that size.
func (f *followFile) stat(context.Context) (int64, time.Time, error) {
	return int64(os.Getpagesize()), f.p.Modified(), nil
}

func (f *followFile) open(Flags) (handle, error) {
	n, err := name.Parse(f.name, time.Now(), suffixes)
	if err != nil {
		return nil, err
	}
	return withRange(context.Background(), f.p, n, func(from, to int64) (handle, error) {
		stream, err := f.p.NewStream(n.Format, from, to)
		return &followHandle{p: f.p, stream: stream, ended: f.t.nextStreamsEnd(), releaseSignal: make(releaseSignal)}, err
	})
}

// followHandle is an open followFile. OpenFile.mu guards it.
type followHandle struct {
	releaseSignal
	p      records
	stream *engine.Stream
	ended  <-chan struct{} // closed when the daemon ends its streams
}

func (h *followHandle) release() error {
	h.stream.Close()
	return h.releaseSignal.release()
}

// read waits for records even under O_NONBLOCK, since the mount cannot answer poll.
func (h *followHandle) read(ctx context.Context, r Read) (Reply, error) {
	if r.Cached {
		return Reply{}, errUncached
	}
	if r.MayBeCut {
		// Answer one byte short. After a full answer the kernel would ask for more, and
		// hold these bytes back from the caller while that request blocks.
		r.Dst = r.Dst[:len(r.Dst)-1]
	}
	var changed <-chan struct{}
	for {
		select {
		case <-h.ended:
			h.stream.EndAt(h.p.End())
		default:
		}
		var n int
		err := withGrace(ctx, func(ctx context.Context) (err error) {
			n, err = h.stream.Read(ctx, r.Dst)
			return err
		})
		if n > 0 || errors.Is(err, io.EOF) {
			return bytesReply(r.Dst[:n]), nil
		} else if err != nil {
			return Reply{}, err
		}
		if changed == nil {
			changed = h.p.Changed()
			continue
		}
		select {
		case <-changed:
			changed = nil
		case <-h.ended:
		case <-ctx.Done():
			return Reply{}, ctx.Err()
		}
	}
}
