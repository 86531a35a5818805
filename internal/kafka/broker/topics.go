package broker

import (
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

// errGap means that a partition is missing below the topic's highest. mkdir can leave such gaps, and so does
// a Kafka broker that had only its share of a topic. Clients expect every number from 0, so they are shown
// an empty partition, and the first change to it makes it.
var errGap = fault.Of(engine.ErrNoPartition, "the partition is not in this directory")

// partitionsShown returns how many partitions clients see.
func partitionsShown(t *engine.Topic) int {
	numbers := t.Partitions()
	if len(numbers) == 0 {
		return 0
	}
	return numbers[len(numbers)-1] + 1
}

// topicName returns the name of the topic that a request means. Later versions of some requests give its id instead.
func (s *Server) topicName(name string, id [16]byte, isByID bool) (string, error) {
	if !isByID {
		return name, nil
	}
	t, err := s.Store.TopicByID(id)
	if err != nil {
		return "", err
	}
	return t.Name(), nil
}

func (s *Server) partition(topic string, number int32) (*partition.Partition, error) {
	t, err := s.Store.Topic(topic)
	if err != nil {
		return nil, err
	}
	log, err := t.Partition(s.ctx, int(number))
	if errors.Is(err, engine.ErrNoPartition) && number >= 0 && number < maxPartitions && int(number) < partitionsShown(t) {
		return nil, errGap
	}
	return log, err
}

// partitionToChange returns a partition, and makes it if it is a gap. It first calls check, so that a
// request which is going to be refused leaves no partition behind.
func (s *Server) partitionToChange(topic string, number int32, check func(*engine.Topic) error) (*partition.Partition, error) {
	log, err := s.partition(topic, number)
	if !errors.Is(err, errGap) {
		return log, err
	}
	s.topicsMu.Lock()
	defer s.topicsMu.Unlock()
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

func checkTopicName(name string) error {
	if err := engine.CheckTopicName(name); err != nil {
		return refusal{kerr.InvalidTopicException, err}
	}
	return nil
}

// makeTopic makes a topic with its partitions and settings. If that fails, it removes what it has made, as
// far as it can. A topic that has no partitions does not exist for clients, so it is filled in. The caller
// holds topicsMu.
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
	}
	if err != nil {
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
			_ = t.RemovePartition(number) // This fails, as it should, if records have arrived meanwhile.
		}
		_ = s.Store.RemoveTopic(name)
	}
	return err
}

// errTopicExists uses Kafka's own wording, because some tools match on it.
func errTopicExists(name string) error {
	return refusal{kerr.TopicAlreadyExists, fault.Of(engine.ErrExists, "Topic '%s' already exists.", name)}
}

// grow makes the partitions below count that are missing. It makes the highest first, so that clients see the
// final count at once, even after a crash, and route their keys by it. The caller holds topicsMu.
func (s *Server) grow(t *engine.Topic, count int) error {
	access := s.siblingsAccess(t)
	for number := count - 1; number >= 0; number-- {
		if t.HasPartition(number) {
			continue
		}
		if err := makePartition(t, number, access); err != nil {
			return err
		}
		if err := s.ctx.Err(); err != nil {
			return err
		}
	}
	return nil
}

// siblingsAccess returns the owners and modes for a new partition. They come from the topic's other
// partitions, since a Kafka client has no user or umask.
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

// defaultPartitions returns how many partitions a new topic gets if the client does not say.
func (s *Server) defaultPartitions() int {
	count, _ := strconv.Atoi(settings.Value(settings.NumPartitions, s.Store.Defaults())) // Value gives only what parses.
	return count
}

// autoCreates reports whether a topic is made when a client asks for it.
func (s *Server) autoCreates() bool {
	return settings.Value(settings.AutoCreateTopics, s.Store.Defaults()) == "true"
}

// shownTopic returns a topic, unless it has no partitions and so does not exist for clients.
func (s *Server) shownTopic(name string) (*engine.Topic, error) {
	t, err := s.Store.Topic(name)
	if err == nil && t.PartitionCount() == 0 {
		return nil, fault.Of(engine.ErrNoTopic, "the topic %q has no partitions yet", name)
	}
	return t, err
}

// checkReplicas refuses a placement on any broker but this one.
func checkReplicas(replicas []int32) error {
	if len(replicas) != 1 || replicas[0] != nodeID {
		return refuse(kerr.InvalidReplicaAssignment, "topicfs is one broker, number %d", nodeID)
	}
	return nil
}
