package cluster

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"topicfs/engine"
	"topicfs/internal/backend"
	"topicfs/internal/syntax/settings"
	"topicfs/internal/sys/fault"
)

// topic is one of the cluster's topics. One that is deleted and made again gets a new struct. c, name,
// origin and firstSeen never change.
type topic struct {
	c            *Cluster
	name, origin string
	firstSeen    time.Time

	// Guarded by c.mu.
	id         [16]byte
	askedAt    time.Time // when the metadata that was last applied was asked for
	partitions map[int]*remotePartition
	used       bool // a replica has been opened
	gone       bool // the topic was deleted or made again

	configMu sync.Mutex        // guards the fields below
	config   map[string]string // nil until first read; replaced whole and never edited
	resolved settings.Settings // config, parsed once rather than at every write
	configAt time.Time         // when config was asked for, or the cluster last denied access to it
}

func (c *Cluster) newTopic(name, origin string) *topic {
	return &topic{c: c, name: name, origin: origin, firstSeen: time.Now(), partitions: map[int]*remotePartition{}, resolved: unknownSettings}
}

func (t *topic) Origin() string { return t.origin }

// applyMetadata notes the topic's partitions and their leaders. The caller holds c.mu.
func (t *topic) applyMetadata(m kmsg.MetadataResponseTopic, asked time.Time) {
	t.id, t.askedAt = m.TopicID, asked
	for _, mp := range m.Partitions {
		number := int(mp.Partition)
		if t.partitions[number] == nil {
			t.partitions[number] = t.newPartition(number)
		}
		// A broker that lags can still name an earlier leader.
		if p := t.partitions[number]; mp.LeaderEpoch >= p.leader.epoch || mp.LeaderEpoch < 0 || t.id == [16]byte{} {
			p.leader = leader{mp.Leader, mp.LeaderEpoch}
		}
	}
}

// discard drops the replicas of a topic that is gone.
func (t *topic) discard() {
	for _, number := range t.Partitions() {
		t.find(number).forgetReplica()
	}
	if local, err := t.c.store.Topic(t.name); err == nil && local.Origin() == t.origin {
		t.c.opts.Report(t.name, fault.New(syscall.ESTALE, "the topic was deleted or made again, or the replica's bounds have changed, so its replica is dropped"))
		if err := dropReplicas(local); err != nil {
			t.c.opts.Report(t.name, err)
		}
	}
}

// dropReplicas removes the partitions but not the local topic, which keeps the owners and modes.
func dropReplicas(local *engine.Topic) error {
	for _, number := range local.Partitions() {
		if err := local.DropPartition(number); err != nil {
			return err
		}
	}
	return local.SetOrigin("")
}

// ensureLocal returns the store's topic for t's replicas, making it if need be. It drops any replicas of
// another origin.
func (t *topic) ensureLocal() (*engine.Topic, error) {
	t.c.metadataMu.Lock()
	defer t.c.metadataMu.Unlock()
	if err := t.checkExists(); err != nil {
		return nil, err
	}
	local, err := t.c.store.Topic(t.name)
	if err == nil && local.Origin() == t.origin {
		return local, nil
	}
	if err == nil {
		err = dropReplicas(local)
	} else {
		local, err = t.c.store.CreateTopic(t.name)
	}
	if err != nil {
		return nil, err
	}
	configureErr := local.Configure(t.c.replicaSettings(nil))
	originErr := local.SetOrigin(t.origin)
	return local, errors.Join(configureErr, originErr)
}

func (t *topic) checkExists() error {
	t.c.mu.Lock()
	defer t.c.mu.Unlock()
	if t.gone {
		return fault.New(syscall.ESTALE, "topic %s was deleted or made again; open the file anew", t.name)
	}
	return nil
}

func (t *topic) Name() string                    { return t.name }
func (t *topic) Modified() time.Time             { return t.firstSeen }
func (t *topic) PartitionModified(int) time.Time { return t.firstSeen }

func (t *topic) Partitions() []int {
	t.c.mu.Lock()
	defer t.c.mu.Unlock()
	return slices.Sorted(maps.Keys(t.partitions))
}

func (t *topic) PartitionCount() int {
	t.c.mu.Lock()
	defer t.c.mu.Unlock()
	return len(t.partitions)
}

func (t *topic) HasPartition(number int) bool { return t.find(number) != nil }

func (t *topic) find(number int) *remotePartition {
	t.c.mu.Lock()
	defer t.c.mu.Unlock()
	return t.partitions[number]
}

func (t *topic) Partition(_ context.Context, number int) (backend.Partition, error) {
	p, err := t.remotePartition(number)
	if err != nil {
		return nil, err
	}
	return p, nil
}

func (t *topic) remotePartition(number int) (*remotePartition, error) {
	if p := t.find(number); p != nil {
		return p, t.checkExists()
	}
	return nil, fault.New(syscall.ENOENT, "topic %s has no partition %d", t.name, number)
}

// Serial is the number itself, since Kafka adds partitions in order and removes none.
func (*topic) Serial(number int) int64 { return int64(number) }

func (t *topic) CreatePartition(number int, _ engine.PartitionAccess) error {
	t.c.refreshIfUp(t.name)
	next := t.PartitionCount()
	if number < next {
		return fault.New(syscall.EEXIST, "partition %d exists", number)
	}
	if number > next {
		return fault.New(syscall.EINVAL, "Kafka numbers partitions without gaps; the next is %d", next)
	}
	err := t.c.askOnce("add the partition", func(ctx context.Context) error {
		responses, err := t.c.admin.UpdatePartitions(ctx, number+1, t.name)
		return errors.Join(err, withMessage(responses[t.name].Err, responses[t.name].ErrMessage))
	})
	if err != nil {
		return err
	}
	return t.c.awaitPartitions(t.name, number+1)
}

func (t *topic) RemovePartition(int) error {
	return fault.New(syscall.EPERM, "Kafka cannot remove a partition; rmdir removes the whole topic, once it has no records")
}

func (t *topic) DropPartition(number int) error { return t.RemovePartition(number) }

func (t *topic) path(number int) string { return fmt.Sprintf("%s/%d", t.name, number) }
