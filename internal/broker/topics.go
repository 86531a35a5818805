package broker

import (
	"cmp"
	"errors"
	"strconv"

	"github.com/twmb/franz-go/pkg/kerr"

	"topicfs/engine"
	"topicfs/internal/settings"
)

func pathOf(topic string, number int32) string { return topic + "/" + strconv.Itoa(int(number)) }

func (s *Server) partition(topic string, number int32) (*engine.Partition, error) {
	t, err := s.Store.Topic(topic)
	if err != nil {
		return nil, err
	}
	return t.Partition(s.ctx, int(number))
}

func checkTopicName(name string) error {
	if err := engine.CheckTopicName(name); err != nil {
		return refusal{kerr.InvalidTopicException, err}
	}
	return nil
}

// makeTopic makes all of a topic or, as far as it can, nothing. The caller holds layout.
func (s *Server) makeTopic(name string, partitions int, config map[string]string) error {
	t, err := s.Store.CreateTopic(name)
	if errors.Is(err, engine.ErrInvalid) {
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
	if err != nil {
		for _, number := range t.Partitions() {
			_ = t.RemovePartition(number) // one that has got records stays
		}
		_ = s.Store.RemoveTopic(name)
	}
	return err
}

// grow makes the partitions below count that are missing. The caller holds layout.
func (s *Server) grow(t *engine.Topic, count int) error {
	for number := range count {
		if t.HasPartition(number) {
			continue
		}
		if _, err := t.CreatePartition(number); !errors.Is(err, engine.ErrExists) && cmp.Or(err, s.ctx.Err()) != nil {
			return cmp.Or(err, s.ctx.Err())
		}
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
