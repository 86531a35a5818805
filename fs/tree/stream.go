package tree

import (
	"context"
	"errors"
	"io"
	"syscall"

	"topicfs/engine/view"
	"topicfs/internal/sys/fault"
)

// StreamFile is a file that has no positions, and whose reads wait at the end, like a pipe.
type StreamFile interface {
	Node
	OpenStream() (Stream, error)
	RestoreStream(saved view.SavedStream) (Stream, error)
}

// Stream is bytes that are read once. The tree never calls two of its methods at once.
type Stream interface {
	// Read returns 0 and no error if there are no bytes yet, and io.EOF once the stream has ended.
	Read(ctx context.Context, dst []byte) (int, error)
	// IsReadable reports whether Read would return bytes or an error.
	IsReadable() bool
	// Changed returns a channel that is closed when there may be more to read.
	Changed() <-chan struct{}
	// EndHere makes the stream end after the records that there are now.
	EndHere()
	Saved() view.SavedStream
	Close()
}

// streamHandle is an open StreamFile.
type streamHandle struct {
	file   *OpenFile
	stream Stream
	state  streamState
}

type streamState struct {
	// Poller is the front end's name for whoever polls the file, or 0.
	Poller uint64 `cbor:"poller,omitempty"`
	// LastRead is the latest request that took bytes. Before and After are where the stream was around it.
	LastRead uint64           `cbor:"last_read,omitempty"`
	Before   view.SavedStream `cbor:"before,omitempty"`
	After    view.SavedStream `cbor:"after,omitempty"`
	// FilledTo is how far into its caller's buffer that request reached, if it got all that it asked for.
	FilledTo int64 `cbor:"filled_to,omitempty"`
}

var errNothingYet = Unlogged(fault.New(syscall.EAGAIN, "there is no new record"))

func openStream(f *OpenFile, n StreamFile) (Handle, error) {
	stream, err := n.OpenStream()
	return &streamHandle{file: f, stream: stream}, err
}

func (h *streamHandle) Save() any {
	h.state.After = h.stream.Saved()
	return &h.state
}

func restoreStream(f *OpenFile, n StreamFile, saved Saved) (Handle, error) {
	state, err := StateOf[streamState](saved)
	if err != nil {
		return nil, err
	}
	if state.Poller != 0 { // The last process may have died before it woke the poller.
		defer f.t.services.Notify(state.Poller)
	}
	if f.t.IsRepeat(state.LastRead) {
		state.After = state.Before
		state.LastRead = 0
	}
	stream, err := n.RestoreStream(state.After)
	if err != nil {
		return nil, err
	}
	h := &streamHandle{f, stream, state}
	h.wakePollerAt(f.t.waits.next(stream.Changed()))
	return h, nil
}

func (*streamHandle) Closing() Closing { return CloseIsSlow }

func (h *streamHandle) Release() error {
	h.file.t.waits.remove(waiter{h.file, pollRequest})
	h.stream.Close()
	return nil
}

func (h *streamHandle) Read(ctx context.Context, r Read) (Reply, error) {
	if r.Cached {
		return Reply{}, ErrUncached
	}
	waits := &h.file.t.waits
	waits.remove(waiter{h.file, r.request})
	next := waits.next(h.stream.Changed())
	defer h.wakePollerAt(next) // An edge-triggered poller does not poll again after a read.
	h.endIfAsked()
	before := h.stream.Saved()
	var n int
	err := WithGrace(ctx, func(ctx context.Context) (err error) {
		n, err = h.stream.Read(ctx, r.Dst)
		return err
	})
	switch {
	case n > 0:
		h.noteRead(r, n, before)
		return BytesReply(r.Dst[:n]), nil
	case errors.Is(err, io.EOF):
		return Reply{}, nil
	case err != nil:
		return Reply{}, err
	case r.Nonblocking:
		return Reply{}, errNothingYet
	case r.Position > 0 && r.Position == h.state.FilledTo:
		// The kernel cuts a large read into several requests, of which only the first has position 0. Waiting in
		// a later one would hold back what the first has got. The kernel drops this error, and returns those bytes.
		return Reply{}, errNothingYet
	case ctx.Err() != nil:
		return Reply{}, ctx.Err()
	}
	waits.add(waiter{h.file, r.request}, next, r.Retry)
	return Reply{Later: true}, nil
}

func (h *streamHandle) noteRead(r Read, size int, before view.SavedStream) {
	h.state.LastRead = r.request
	h.state.Before = before
	h.state.FilledTo = 0
	if size == len(r.Dst) {
		h.state.FilledTo = r.Position + int64(size)
	}
	h.file.Save()
}

func (h *streamHandle) endIfAsked() {
	if h.file.ID <= h.file.t.stopping.streamsEnded.Load() {
		h.stream.EndHere()
	}
}

// Poll reports whether a read would not have to wait. If poller is not 0, Services.Notify is given
// it whenever that may have become so.
func (f *OpenFile) Poll(poller uint64) bool {
	h, ok := f.handle.(*streamHandle)
	if !ok {
		return true
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.state.Released {
		return true
	}
	if poller != 0 && poller != h.state.Poller {
		h.state.Poller = poller
		f.Save()
	}
	next := f.t.waits.next(h.stream.Changed())
	h.wakePollerAt(next)
	h.endIfAsked()
	return h.stream.IsReadable() || next.hasCome()
}

func (h *streamHandle) wakePollerAt(next event) {
	if poller := h.state.Poller; poller != 0 {
		t := h.file.t
		t.waits.add(waiter{h.file, pollRequest}, next, func() { t.services.Notify(poller) })
	}
}
