package tests

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
)

func TestClusterThatRefusesWritesIsAProblemUntilOneSucceeds(t *testing.T) {
	t.Parallel()
	k := kafkaWithTopic(t)
	s := k.mounted()
	fault := k.failProduce(kerr.TopicAuthorizationFailed, -1)
	s.wantFailure(`echo denied >> $P/log`, 1, "Permission denied")
	s.wantFailure(`topicfs status $MNT`, 1, "t/0: writes fail: it was not stored")
	fault.Remove()
	s.sh(`echo next >> $P/log; topicfs status $MNT`)
	s.wantFailure(`printf broken | cat >> $P/log.kv`, 1, "Invalid argument")
}
