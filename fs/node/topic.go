package node

import (
	"context"
	"strconv"
	"sync/atomic"
	"syscall"

	"topicfs/engine"
	"topicfs/engine/partition"
	"topicfs/fs/access"
	"topicfs/internal/backend"
	"topicfs/internal/sys/fault"
)

// topicRef is one topic of the mount. The nodes in a topic's directory embed it.
type topicRef struct {
	*mount
	topic backend.Topic
}

func (r topicRef) ref() topicRef      { return r }
func (r topicRef) configPath() string { return r.topic.Name() + "/" + configName }

func (r topicRef) partitionPath(number int) string {
	return r.topic.Name() + "/" + strconv.Itoa(number)
}

// partitionRights returns who may use a partition through the topic's own files.
func (r topicRef) partitionRights(number int) access.Rights {
	return r.Policy.Partition(r.topic.Name(), number)
}

// stored returns the store's topic. A cluster's has none until one of its partitions has been used.
func (r topicRef) stored() (*engine.Topic, error) { return r.Store.Topic(r.topic.Name()) }

// partitions returns the partitions in order, to be read. It leaves out any that is removed meanwhile.
func (r topicRef) partitions(ctx context.Context) (all []records, err error) {
	for _, number := range r.topic.Partitions() {
		owner, err := r.topic.Partition(ctx, number)
		var p records
		if err == nil {
			p, err = recordsOf(ctx, owner)
		}
		if err == nil {
			all = append(all, p)
		} else if r.topic.HasPartition(number) {
			return nil, err
		}
	}
	return all, nil
}

func (r topicRef) logs(ctx context.Context) ([]*partition.Partition, error) {
	partitions, err := r.partitions(ctx)
	logs := make([]*partition.Partition, len(partitions))
	for i, p := range partitions {
		logs[i] = p.Partition
	}
	return logs, err
}

// topicState is what all the nodes and open files of one topic share.
type topicState struct {
	// Records that have no key, and open files of plain lines, each go to the partitions in turn.
	recordTurn, fileTurn atomic.Uint32
	layout               atomic.Pointer[layout]
}

func (r topicRef) state() *topicState {
	state, ok := r.topics.Load(r.topic.Name())
	if !ok {
		state, _ = r.topics.LoadOrStore(r.topic.Name(), new(topicState))
	}
	return state.(*topicState)
}

// layout sums up a topic's partitions at one moment. It takes a look at each of them, so it is kept until they change.
type layout struct {
	topic   backend.Topic
	changes int64 // This was mount.layoutChanges when the layout was made.
	numbers []int
	// newest is the highest of the partitions' serial numbers.
	newest int64
	// rights gives only what every partition gives.
	rights access.Rights
}

func (r topicRef) layout() *layout {
	state := r.state()
	changes := r.layoutChanges.Load()
	// The count is compared too, because others can add partitions to a cluster.
	if l := state.layout.Load(); l != nil && l.topic == r.topic && l.changes == changes && len(l.numbers) == r.topic.PartitionCount() {
		return l
	}
	l := &layout{topic: r.topic, changes: changes, numbers: r.topic.Partitions(), newest: engine.NoSerial}
	for _, number := range l.numbers {
		l.newest = max(l.newest, r.topic.Serial(number))
	}
	l.rights = r.commonRights(l.numbers) // This comes last, so that it covers every partition up to newest.
	state.layout.Store(l)
	return l
}

func (r topicRef) commonRights(numbers []int) access.Rights {
	if len(numbers) == 0 {
		return r.Policy.FirstLog(r.topic.Name())
	}
	common := r.partitionRights(numbers[0])
	for _, number := range numbers {
		common = common.LimitedBy(r.partitionRights(number))
	}
	return common
}

// checkRoutable refuses to route records by key unless the partitions are numbered from 0 without a gap.
func (l *layout) checkRoutable() error {
	count := len(l.numbers)
	if count == 0 || l.numbers[count-1] != count-1 {
		return fault.New(syscall.EINVAL, "routing needs the partitions 0 to N-1, and the topic has %v; mkdir the missing ones", l.numbers[:min(count, 20)])
	}
	return nil
}
