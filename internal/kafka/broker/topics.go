package broker

import (
	"cmp"
	"errors"
	"strconv"
	"syscall"

	"github.com/twmb/franz-go/pkg/kerr"

	"topicfs/engine"
	"topicfs/engine/partition"
	"topicfs/internal/syntax/settings"
	"topicfs/internal/sys/fault"
)

func pathOf(topic string, number int32) string { return topic + "/" + strconv.Itoa(int(number)) }

// Clients take a topic's partitions to be numbered from 0. mkdir can leave gaps, and so does a broker that had only
// its share of a topic. To clients such a partition is empty, and the first produce makes it.
var errGap = fault.Of(engine.ErrNoPartition, "the partition is not in this directory")

// widthOf returns how many partitions clients see.
func widthOf(t *engine.Topic) int {
	numbers := t.Partitions()
	if len(numbers) == 0 {
		return 0
	}
	return numbers[len(numbers)-1] + 1
}

func (s *Server) partition(topic string, number int32) (*partition.Partition, error) {
	t, err := s.Store.Topic(topic)
	if err != nil {
		return nil, err
	}
	log, err := t.Partition(s.ctx, int(number))
	if errors.Is(err, engine.ErrNoPartition) && number >= 0 && number < maxPartitions && int(number) < widthOf(t) {
		return nil, errGap
	}
	return log, err
}

// partitionToChange fills a gap, unless check foresees that the change will be refused.
func (s *Server) partitionToChange(topic string, number int32, check func(*engine.Topic) error) (*partition.Partition, error) {
	log, err := s.partition(topic, number)
	if !errors.Is(err, errGap) {
		return log, err
	}
	s.layout.Lock()
	defer s.layout.Unlock()
	log, err = s.partition(topic, number)
	if !errors.Is(err, errGap) {
		return log, err
	}
	if s.ReadOnly() {
		return nil, partition.ErrReadOnly
	}
	t, err := s.Store.Topic(topic)
	if err != nil {
		return nil, err
	}
	if err := check(t); err != nil {
		return nil, err
	}
	if err := makePartition(t, int(number), s.siblingsAccess(t)); err != nil {
		return nil, err
	}
	return s.partition(topic, number)
}

func checkOffsetInGap(offset int64) error {
	if offset != 0 {
		return refuse(kerr.OffsetOutOfRange, "the partition has had no record, so its only offset is 0")
	}
	return nil
}

func checkTopicName(name string) error {
	if err := engine.CheckTopicName(name); err != nil {
		return refusal{kerr.InvalidTopicException, err}
	}
	return nil
}

// makeTopic makes all of a topic or, as far as it can, nothing. To clients, one with no partitions does not
// exist yet. The caller holds layout.
func (s *Server) makeTopic(name string, partitions int, config map[string]string) error {
	t, err := s.Store.Topic(name)
	isNew := err != nil
	if isNew {
		t, err = s.Store.CreateTopic(name)
	} else if t.PartitionCount() > 0 {
		err = errTopicExists(name)
	}
	if errors.Is(err, syscall.EINVAL) {
		return refusal{kerr.InvalidTopicException, err}
	} else if err != nil {
		return err
	}
	if len(config) > 0 {
		err = t.Configure(config)
	}
	if err == nil {
		err = s.grow(t, partitions)
	}
	if err != nil && isNew && s.ctx.Err() == nil {
		for _, number := range t.Partitions() {
			_ = t.RemovePartition(number) // one that has got records stays
		}
		_ = s.Store.RemoveTopic(name)
	}
	return err
}

// errTopicExists has the words that some tools look for.
func errTopicExists(name string) error {
	return refusal{kerr.TopicAlreadyExists, fault.Of(engine.ErrExists, "Topic '%s' already exists.", name)}
}

// grow makes the partitions below count that are missing. The highest comes first, so that no client
// spreads its keys over a part of them, even after a crash. The caller holds layout.
func (s *Server) grow(t *engine.Topic, count int) (err error) {
	access := s.siblingsAccess(t)
	for number := count - 1; number >= 0 && err == nil; number-- {
		if !t.HasPartition(number) {
			err = cmp.Or(makePartition(t, number, access), s.ctx.Err())
		}
	}
	return err
}

// siblingsAccess returns the owners and modes for a new partition. A client has none of its own to give.
func (s *Server) siblingsAccess(t *engine.Topic) engine.PartitionAccess {
	if s.Shared.SiblingsAccess == nil {
		return nil
	}
	return s.Shared.SiblingsAccess(t.Name(), t.Partitions())
}

func makePartition(t *engine.Topic, number int, access engine.PartitionAccess) error {
	if _, err := t.CreatePartitionWith(number, access); !errors.Is(err, engine.ErrExists) {
		return err
	}
	return nil
}

// alwaysSo has the settings of Kafka's that tools often give, with the one value that is true of topicfs.
var alwaysSo = map[string]string{"min.insync.replicas": "1", "message.timestamp.type": "CreateTime"}

// addSetting checks a setting, and adds it to changes. A nil value is the default.
func addSetting(changes map[string]string, key string, value *string) error {
	if only, ok := alwaysSo[key]; ok && value != nil && *value != only {
		return refuse(kerr.InvalidConfig, "%s can only be %s", key, only)
	} else if ok {
		return nil
	} else if value != nil && *value == "" {
		return refuse(kerr.InvalidConfig, "%.80s needs a value", key)
	}
	checked, err := settings.Check(key, textOf(value))
	if err != nil {
		return refusal{kerr.InvalidConfig, err}
	}
	changes[key] = checked
	return nil
}

// checkReplicas refuses a placement on any broker but this one.
func checkReplicas(replicas []int32) error {
	if len(replicas) != 1 || replicas[0] != nodeID {
		return refuse(kerr.InvalidReplicaAssignment, "topicfs is one broker, number %d", nodeID)
	}
	return nil
}
