package node

import (
	"context"
	"errors"

	"topicfs/fs/tree"
	"topicfs/internal/backend"
	"topicfs/internal/data/ingest"
)

// routeHandle is a topic's log that is open for appending.
type routeHandle struct {
	*appendHandle
	*routing
	node *topicFile
}

var (
	_ tree.Appender = (*routeHandle)(nil)
	_ destination   = (*routeHandle)(nil)
)

func newRouteHandle(node *topicFile, file *tree.OpenFile, r routes) *routeHandle {
	h := &routeHandle{node: node}
	h.routing = newRouting(node.records.topicRef, node.format(), r, func(number int, p backend.Partition) ingest.Sink {
		return h.progress.Sink(number, p.WithObserver)
	})
	h.appendHandle = h.newAppendHandle(file, h)
	h.checkWrite = func(tree.Write) error { return h.ensurePartition() }
	if h.isPlain {
		h.writer = ingest.NewLines(h.plainSink)
	} else {
		h.writer = h.newRouter(h.progress, node.format())
	}
	return h
}

func openRouteHandle(node *topicFile, file *tree.OpenFile) (tree.Appender, error) {
	// The node has the rights from its look-up, which came before the kernel checked the opener's. Starting
	// from those keeps a partition that was made in between from passing unchecked.
	h := newRouteHandle(node, file, routes{Granted: node.records.granted, Newest: node.newest})
	if err := h.choosePartitions(func() uint32 { return h.state().fileTurn.Add(1) - 1 }); err != nil {
		return nil, err
	}
	node.addUsers(0, 1)
	return h, nil
}

type savedRouteHandle struct {
	Append savedAppendHandle `cbor:"append,omitempty"`
	Routes routes            `cbor:"routes,omitempty"`
}

func (h *routeHandle) Save() any { return &savedRouteHandle{h.saved(), h.routes} }

func restoreRouteHandle(node *topicFile, file *tree.OpenFile, saved tree.Saved) (tree.Appender, error) {
	s, err := tree.StateOf[savedRouteHandle](saved)
	if err != nil {
		return nil, err
	}
	h := newRouteHandle(node, file, s.Routes)
	if err := h.restore(s.Append); err != nil {
		return nil, err
	}
	node.addUsers(0, 1)
	node.addWritten(s.Routes.Written)
	return h, nil
}

func (h *routeHandle) Write(ctx context.Context, w tree.Write) (int, error) {
	n, err := h.appendHandle.Write(ctx, w)
	h.routes.Written += int64(n)
	h.node.addWritten(int64(n))
	return n, err
}

func (h *routeHandle) Release() error {
	h.node.addUsers(0, -1)
	return h.appendHandle.Release()
}

func (h *routeHandle) Sync() (err error) {
	for p := range h.sinks {
		err = errors.Join(err, p.Sync())
	}
	clear(h.sinks)
	return err
}

func (h *routeHandle) logEnd(number int) (int64, error) {
	p, err := h.topic.Partition(context.Background(), number)
	if err != nil {
		return 0, err
	}
	return onePartition{p}.logEnd(number)
}
