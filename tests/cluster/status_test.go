package cluster

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
)

func TestClusterThatRefusesWritesIsAProblemUntilOneSucceeds(t *testing.T) {
	t.Parallel()
	k := kafkaWithTopic(t)
	s := k.mounted()
	fault := k.failProduce(kerr.TopicAuthorizationFailed, -1)
	s.WantFailure(`echo denied >> $P/log`, 1, "Permission denied")
	s.WantFailure(`topicfs status $MNT`, 1, "t/0: writes fail: it was not stored")
	fault.Remove()
	s.Sh(`echo next >> $P/log; topicfs status $MNT`)
	s.WantFailure(`printf broken | cat >> $P/log.kv`, 1, "Invalid argument")
}
