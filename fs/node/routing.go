package node

import (
	"context"
	"errors"
	"syscall"

	"topicfs/engine"
	"topicfs/engine/segmentset"
	"topicfs/fs/access"
	"topicfs/internal/backend"
	"topicfs/internal/data/format"
	"topicfs/internal/data/ingest"
	"topicfs/internal/sys/fault"
)

// routing takes one open file's records to a topic's partitions. Under log.kv or log.jsonl it spreads them
// over the partitions. Under plain log, it keeps to one partition.
type routing struct {
	topicRef
	isPlain  bool
	openSink func(number int, p backend.Partition) ingest.Sink
	// sinks has the partitions that the file has used since its last sync.
	sinks  map[backend.Partition]ingest.Sink
	routes routes
}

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

func newRouting(topic topicRef, f *format.Format, r routes, openSink func(int, backend.Partition) ingest.Sink) *routing {
	return &routing{topic, f == format.Text, openSink, map[backend.Partition]ingest.Sink{}, r}
}

// choosePartitions is called at the open. turn chooses the partition for plain lines.
func (r *routing) choosePartitions(turn func() uint32) error {
	l := r.layout()
	if len(l.numbers) == 0 {
		r.routes.NeedsPartition = true
	} else if r.isPlain {
		r.routes.Plain = l.numbers[turn()%uint32(len(l.numbers))]
	} else if err := l.checkRoutable(); err != nil {
		return err
	}
	if err := r.admitNewPartitions(l); err != nil {
		return err
	}
	r.routes.Granted = l.rights
	return nil
}

// newRouter returns a writer that spreads records over the partitions.
func (r *routing) newRouter(progress *ingest.Progress, f *format.Format) *ingest.Writer {
	return ingest.NewRouter(ingest.Routes{Count: r.partitionCount, Partition: r.sink, Turn: &r.state().recordTurn}, progress, f)
}

// ensurePartition makes partition 0 at a file's first write, if the topic still has none. An open alone makes
// nothing, and no later write brings back a partition that was removed.
func (r *routing) ensurePartition() error {
	if !r.routes.NeedsPartition {
		return nil
	}
	if numbers := r.layout().numbers; len(numbers) > 0 {
		r.routes.Plain = numbers[0] // Taking a turn could send a write that is made again to another partition.
	} else {
		err := r.topic.CreatePartition(0, r.Policy.FirstPartition(r.topic.Name()))
		r.layoutChanges.Add(1)
		if err != nil && !errors.Is(err, syscall.EEXIST) { // Another writer may have been quicker.
			return err
		}
	}
	r.routes.NeedsPartition = false
	return nil
}

// admitNewPartitions lets the file write to the partitions that were made since it last looked, or refuses.
func (r *routing) admitNewPartitions(l *layout) error {
	if l.newest <= r.routes.Newest {
		return nil
	}
	numbers := l.numbers
	if r.isPlain {
		numbers = []int{r.routes.Plain}
	}
	for _, number := range numbers {
		if err := r.checkGranted(number); err != nil {
			return err
		}
	}
	r.routes.Newest = l.newest
	return nil
}

func (r *routing) checkGranted(number int) error {
	if r.topic.Serial(number) <= r.routes.Newest {
		return nil
	}
	writers := r.routes.Granted.Only(modeWriteOnly)
	if writers.LimitedBy(r.partitionRights(number)) != writers {
		return fault.New(syscall.EACCES, "the topic has a new partition %d with another owner or mode; open the file again", number)
	}
	return nil
}

func (r *routing) partitionCount() (int, error) {
	l := r.layout()
	if err := l.checkRoutable(); err != nil {
		return 0, err
	}
	return len(l.numbers), r.admitNewPartitions(l)
}

func (r *routing) plainSink() (ingest.Sink, error) {
	if err := r.admitNewPartitions(r.layout()); err != nil {
		return nil, err
	}
	return r.sink(r.routes.Plain)
}

// sink checks a partition's rights again, since it may have been removed and made anew since it was admitted.
func (r *routing) sink(number int) (ingest.Sink, error) {
	p, err := r.topic.Partition(context.Background(), number)
	if errors.Is(err, engine.ErrNoPartition) {
		return nil, fault.Of(segmentset.ErrRemoved, "partition %s/%d was removed", r.topic.Name(), number)
	}
	if err != nil {
		return nil, err
	}
	if r.sinks[p] == nil {
		if err := r.checkGranted(number); err != nil {
			return nil, err
		}
		r.sinks[p] = r.openSink(number, p)
	}
	return r.sinks[p], nil
}
