package node

import (
	"context"
	"errors"
	"syscall"

	"topicfs/engine"
	"topicfs/engine/segmentset"
	"topicfs/fs/access"
	"topicfs/fs/tree"
	"topicfs/internal/backend"
	"topicfs/internal/data/format"
	"topicfs/internal/data/ingest"
	"topicfs/internal/sys/fault"
)

// routeHandle is a topic's log that is open for appending. Under log.kv or log.jsonl it spreads the records
// over the partitions. Under plain log, each open file keeps to one partition.
type routeHandle struct {
	*appendHandle
	topicRef
	node    *topicFile
	isPlain bool
	// unsynced has the partitions that the file has used since its last sync.
	unsynced map[backend.Partition]ingest.Sink
	routes   routes
}

var (
	_ tree.Appender = (*routeHandle)(nil)
	_ destination   = (*routeHandle)(nil)
)

// routes says which partitions an open file may write to, and what it has written.
type routes struct {
	// Granted says who could open the file.
	Granted access.Rights `cbor:"granted,omitempty"`
	// Newest is a serial number. The file may write to the partitions up to it, whatever chmod does later.
	// A partition that was made since must let in all who could open the file.
	Newest int64 `cbor:"newest,omitempty"`
	// Plain is the partition that takes plain lines.
	Plain int `cbor:"plain,omitempty"`
	// NeedsPartition means that the topic had none at the open, and that the file has not been written to yet.
	NeedsPartition bool `cbor:"needs_partition,omitempty"`
	// Written is this file's share of topicFile.written.
	Written int64 `cbor:"written,omitempty"`
}

func newRouteHandle(node *topicFile, file *tree.OpenFile, r routes) *routeHandle {
	h := &routeHandle{
		topicRef: node.records.topicRef,
		node:     node,
		isPlain:  node.format() == format.Text,
		unsynced: map[backend.Partition]ingest.Sink{},
		routes:   r,
	}
	h.appendHandle = h.newAppendHandle(file, h)
	h.checkWrite = h.ensurePartition
	if h.isPlain {
		h.writer = ingest.NewLines(h.plainSink)
	} else {
		all := ingest.Routes{Count: h.partitionCount, Partition: h.sink, Turn: &h.state().recordTurn}
		h.writer = ingest.NewRouter(all, h.progress, node.format())
	}
	return h
}

func openRouteHandle(node *topicFile, file *tree.OpenFile) (tree.Appender, error) {
	// The node has the rights from its look-up, which came before the kernel checked the opener's. Starting
	// from those keeps a partition that was made in between from passing unchecked.
	h := newRouteHandle(node, file, routes{Granted: node.records.granted, Newest: node.newest})
	l := h.layout()
	if len(l.numbers) == 0 {
		h.routes.NeedsPartition = true
	} else if h.isPlain {
		turn := h.state().fileTurn.Add(1) - 1
		h.routes.Plain = l.numbers[turn%uint32(len(l.numbers))]
	} else if err := l.checkRoutable(); err != nil {
		return nil, err
	}
	if err := h.admitNewPartitions(l); err != nil {
		return nil, err
	}
	h.routes.Granted = l.rights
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

// ensurePartition makes partition 0 at a file's first write, if the topic still has none. An open alone makes
// nothing, and no later write brings back a partition that was removed.
func (h *routeHandle) ensurePartition(tree.Write) error {
	if !h.routes.NeedsPartition {
		return nil
	}
	if numbers := h.layout().numbers; len(numbers) > 0 {
		h.routes.Plain = numbers[0] // Taking a turn could send a write that is made again to another partition.
	} else {
		err := h.topic.CreatePartition(0, h.Policy.FirstPartition(h.topic.Name()))
		h.layoutChanges.Add(1)
		if err != nil && !errors.Is(err, syscall.EEXIST) { // Another writer may have been quicker.
			return err
		}
	}
	h.routes.NeedsPartition = false
	return nil
}

// admitNewPartitions lets the file write to the partitions that were made since it last looked, or refuses.
func (h *routeHandle) admitNewPartitions(l *layout) error {
	if l.newest <= h.routes.Newest {
		return nil
	}
	numbers := l.numbers
	if h.isPlain {
		numbers = []int{h.routes.Plain}
	}
	for _, number := range numbers {
		if err := h.checkGranted(number); err != nil {
			return err
		}
	}
	h.routes.Newest = l.newest
	return nil
}

func (h *routeHandle) checkGranted(number int) error {
	if h.topic.Serial(number) <= h.routes.Newest {
		return nil
	}
	writers := h.routes.Granted.Only(modeWriteOnly)
	if writers.LimitedBy(h.partitionRights(number)) != writers {
		return fault.New(syscall.EACCES, "the topic has a new partition %d with another owner or mode; open the file again", number)
	}
	return nil
}

func (h *routeHandle) partitionCount() (int, error) {
	l := h.layout()
	if err := l.checkRoutable(); err != nil {
		return 0, err
	}
	return len(l.numbers), h.admitNewPartitions(l)
}

func (h *routeHandle) plainSink() (ingest.Sink, error) {
	if err := h.admitNewPartitions(h.layout()); err != nil {
		return nil, err
	}
	return h.sink(h.routes.Plain)
}

// sink checks a partition's rights again, since it may have been removed and made anew since it was admitted.
func (h *routeHandle) sink(number int) (ingest.Sink, error) {
	p, err := h.topic.Partition(context.Background(), number)
	if errors.Is(err, engine.ErrNoPartition) {
		return nil, fault.Of(segmentset.ErrRemoved, "partition %s/%d was removed", h.topic.Name(), number)
	}
	if err != nil {
		return nil, err
	}
	if h.unsynced[p] == nil {
		if err := h.checkGranted(number); err != nil {
			return nil, err
		}
		h.unsynced[p] = h.progress.Sink(number, p.WithObserver)
	}
	return h.unsynced[p], nil
}

func (h *routeHandle) Sync() (err error) {
	for p := range h.unsynced {
		err = errors.Join(err, p.Sync())
	}
	clear(h.unsynced)
	return err
}

func (h *routeHandle) logEnd(number int) (int64, error) {
	p, err := h.topic.Partition(context.Background(), number)
	if err != nil {
		return 0, err
	}
	return onePartition{p}.logEnd(number)
}
