package tree

import (
	"context"
	"errors"
	"io"
	"os"
	"syscall"
	"time"

	"topicfs/engine/view"
	"topicfs/internal/daemon/stash"
	"topicfs/internal/data/record"
	"topicfs/internal/syntax/name"
	"topicfs/internal/sys/fault"
)

// followFile is a stream of records that waits at the end. Its fields never change.
type followFile struct {
	t    *Tree
	p    followed
	name string
}

// followed is a partition or a topic.
type followed interface {
	Modified() time.Time
	newStream(n name.Name) (stream, error)
	restoreStream(saved view.SavedStream) (stream, error)
}

// stream is bytes that are read once. Read returns 0 and no error if there are none yet.
type stream interface {
	Read(ctx context.Context, dst []byte) (int, error)
	Saved() view.SavedStream
	Close()
	// changed returns a channel that is closed when there may be more to read.
	changed() <-chan struct{}
	// endHere makes the stream end after the records that there are now.
	endHere()
	isReadable() bool
}

type partitionStream struct {
	*view.Stream
	p records
}

func (r records) newStream(n name.Name) (stream, error) {
	return withRange(context.Background(), r, n, func(wanted record.Range) (stream, error) {
		s, err := view.NewStream(r.Partition, n.Format, wanted)
		return partitionStream{s, r}, err
	})
}

func (r records) restoreStream(saved view.SavedStream) (stream, error) {
	s, err := view.RestoreStream(r.Partition, saved)
	if err != nil {
		return nil, err
	}
	return partitionStream{s, r}, nil
}

func (s partitionStream) changed() <-chan struct{} { return s.p.Changed() }
func (s partitionStream) endHere()                 { s.EndAt(s.p.End()) }

func (s partitionStream) isReadable() bool {
	at := s.Saved()
	return at.Given > 0 || at.Offset < s.p.End() || at.Offset >= at.To
}

var _ file = (*followFile)(nil)

func (*followFile) mode() uint32 { return modeReadOnly }

// unknownSize is one page, because sendfile takes a file of size 0 for empty without
// reading it. sysfs does the same, so GNU wc knows not to believe that size.
var unknownSize = int64(os.Getpagesize())

func (f *followFile) stat(context.Context) (int64, time.Time, error) {
	return unknownSize, f.p.Modified(), nil
}

func (f *followFile) open(Flags) (handle, error) {
	n, err := name.Parse(f.name, time.Now(), suffixes)
	if err != nil {
		return nil, err
	}
	stream, err := f.p.newStream(n)
	return &followHandle{p: f.p, stream: stream, releaseSignal: make(releaseSignal)}, err
}

func (f *followFile) reopen(Flags) (handle, error) {
	return &followHandle{p: f.p, releaseSignal: make(releaseSignal)}, nil
}

// followHandle is an open followFile. OpenFile.mu guards it.
type followHandle struct {
	releaseSignal
	file   *OpenFile
	p      followed
	stream stream // nil if it could not be restored
	lost   error  // why not

	poller uint64 // the front end's name for whoever polls the file, or 0
	// lastRead is the latest request that took bytes, and before where the stream was until then.
	lastRead uint64
	before   view.SavedStream
	// filledTo is how far into its caller's buffer that request reached, if it got all that it asked for.
	filledTo int64
}

var errNothingYet = unlogged{fault.New(syscall.EAGAIN, "there is no new record")}

func (h *followHandle) attach(f *OpenFile) { h.file = f }

func (h *followHandle) release() error {
	if h.file.t.waits.remove(waiter{h.file, 0}); h.stream != nil {
		h.stream.Close()
	}
	return h.releaseSignal.release()
}

func (h *followHandle) read(ctx context.Context, r Read) (Reply, error) {
	if r.Cached {
		return Reply{}, errUncached
	} else if h.lost != nil {
		return Reply{}, h.lost
	}
	waits := &h.file.t.waits
	waits.remove(waiter{h.file, r.request})
	news := waits.next(h.stream.changed())
	defer h.watchForPoller(news)
	h.endIfAsked()
	before := h.stream.Saved()
	var n int
	err := withGrace(ctx, func(ctx context.Context) (err error) {
		n, err = h.stream.Read(ctx, r.Dst)
		return err
	})
	switch {
	case n > 0:
		if h.lastRead, h.before, h.filledTo = r.request, before, 0; n == len(r.Dst) {
			h.filledTo = r.Position + int64(n)
		}
		h.file.save()
		return bytesReply(r.Dst[:n]), nil
	case errors.Is(err, io.EOF):
		return Reply{}, nil
	case err != nil:
		return Reply{}, err
	// Each call on a stream starts at position 0. The kernel cuts a large one into several requests,
	// and waiting in a later one would hold back what the first has got. It drops this error then.
	case r.Nonblocking || r.Position > 0 && r.Position == h.filledTo:
		return Reply{}, errNothingYet
	case ctx.Err() != nil:
		return Reply{}, ctx.Err()
	}
	waits.add(waiter{h.file, r.request}, news, r.Retry)
	return Reply{Later: true}, nil
}

func (h *followHandle) endIfAsked() {
	if h.file.ID <= h.file.t.streamsEnded.Load() {
		h.stream.endHere()
	}
}

// Poll reports whether a read would not have to wait. If poller is not 0, Options.Notify is given
// it whenever that may have become so.
func (f *OpenFile) Poll(poller uint64) bool {
	h, ok := f.handle.(*followHandle)
	if !ok {
		return true
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if h.lost != nil || f.released {
		return true
	}
	if poller != 0 && poller != h.poller {
		h.poller = poller
		f.save()
	}
	news := f.t.waits.next(h.stream.changed())
	h.watchForPoller(news)
	h.endIfAsked()
	return h.stream.isReadable() || news.hasCome()
}

// watchForPoller is called at each read too, since an edge-triggered poller does not ask again.
func (h *followHandle) watchForPoller(news news) {
	if t, poller := h.file.t, h.poller; poller != 0 {
		t.waits.add(waiter{h.file, 0}, news, func() { t.notify(poller) })
	}
}

func (h *followHandle) carry(c *stash.Codec) {
	var now view.SavedStream
	if h.stream != nil {
		now = h.stream.Saved()
	}
	c.Tagged(&now)
	c.Tagged(&h.before)
	stash.Numbers(c, &h.poller, &h.lastRead)
	stash.Numbers(c, &h.filledTo)
	if carryError(c, &h.lost); !c.Reading() {
		return
	}
	t := h.file.t
	if t.unanswered(h.lastRead) {
		now, h.lastRead = h.before, 0
	}
	if h.lost == nil {
		h.stream, h.lost = h.p.restoreStream(now)
	}
	if h.file.save(); h.poller != 0 {
		t.notify(h.poller) // the last process may have died before it did
		if h.lost == nil {
			h.watchForPoller(t.waits.next(h.stream.changed()))
		}
	}
}
