package broker

import (
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"

	"topicfs/engine"
	"topicfs/engine/partition"
)

const noEpoch = partition.NoEpoch

// leaderEpoch returns the epoch that clients are told for a partition. It loads none, since Metadata must be quick.
func (s *Server) leaderEpoch(t *engine.Topic, number int32) int32 {
	if log := t.LoadedPartition(int(number)); log != nil {
		return log.LeaderEpoch()
	}
	if s.ReadOnly() || t.HasPartition(int(number)) {
		return noEpoch
	}
	return t.FirstEpoch() // The partition is a gap, and will begin with this epoch.
}

// partitionInEpoch is Server.partition for a request that says which leader epoch its client knows of. A client
// that is behind is refused, and so learns that it must check its offset against the new epoch.
func (s *Server) partitionInEpoch(topic string, number, known int32) (_ *partition.Partition, epoch int32, _ error) {
	log, err := s.partition(topic, number)
	t, noTopic := s.Store.Topic(topic)
	if err != nil && !errors.Is(err, errGap) || noTopic != nil {
		return nil, noEpoch, errors.Join(err, noTopic)
	}
	epoch = s.leaderEpoch(t, number)
	switch {
	case known == noEpoch || epoch == noEpoch || known == epoch:
		return log, epoch, err
	case known < epoch:
		return nil, epoch, kerr.FencedLeaderEpoch
	}
	return nil, epoch, refuse(kerr.UnknownLeaderEpoch,
		"it has seen the leader epoch %d, and this partition has only reached %d; if it used other data at this address before, restart it", known, epoch)
}
