package engine_test

import (
	"context"

	"topicfs/engine/keys"
	"topicfs/engine/merge"
	"topicfs/engine/view"
)

// handle is what the daemon keeps of an open file.
type handle interface {
	// save keeps what restore needs in the next process.
	save()
	reopen(m *topicModel) error
	close()
}

// seekable is any handle but a stream.
type seekable interface {
	Size(ctx context.Context) (int64, error)
	ReadAt(ctx context.Context, dst []byte, position int64) (int, error)
}

type viewHandle struct {
	*view.View
	*view.Reader
	log   *modelLog
	saved view.Saved
}

func (h *viewHandle) save()  { h.saved = h.Saved() }
func (h *viewHandle) close() { h.Close() }

func (h *viewHandle) reopen(*topicModel) (err error) {
	h.View, err = view.Restore(h.log.partition, h.saved)
	if err != nil {
		return err
	}
	h.Reader, err = h.Open()
	return err
}

type streamHandle struct {
	*view.Stream
	log   *modelLog
	saved view.SavedStream
}

func (h *streamHandle) save()  { h.saved = h.Saved() }
func (h *streamHandle) close() { h.Close() }

func (h *streamHandle) reopen(*topicModel) (err error) {
	h.Stream, err = view.RestoreStream(h.log.partition, h.saved)
	return err
}

// compositeHandle is a merge or a table. The engine itself keeps those in the stash.
type compositeHandle struct {
	view.Composite
	view.CompositeReader
	scope modelScope // of a merge
}

func (h *compositeHandle) save()  {}
func (h *compositeHandle) close() { h.Close() }

func (h *compositeHandle) reopen(m *topicModel) (err error) {
	if _, isTable := h.Composite.(*keys.Table); isTable {
		h.Composite, err = m.topic.RestoreTable(h.Name())
	} else {
		h.Composite, err = merge.Restore(m.realScope(h.scope), h.Name(), anyMayJoin)
	}
	if err != nil {
		return err
	}
	h.CompositeReader, err = h.Open()
	return err
}
