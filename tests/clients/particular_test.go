package clients

import (
	"testing"

	"topicfs/tests/clients/driver"
	. "topicfs/tests/harness"
)

// KafkaJS resets a group by committing the offset −2 or −1, which its next member looks up.
func TestKafkaJSResetsOffsets(t *testing.T) {
	t.Parallel()
	s := newScene(t, StartBroker(t), driver.KafkaJS)
	s.create("t", 1)
	stored := s.witness.Produce(0, driver.Records("t", "old", 3)...)
	s.client.Do("join", "g", "t")
	s.client.WantConsumed(stored)
	s.leave("g", "t")

	s.client.Do("reset", "g", "t", "earliest")
	s.client.Do("join", "g", "t")
	s.client.WantConsumed(stored)
	s.leave("g", "t")

	// It takes −1 for no offset at all, so a member that reads from the beginning starts there.
	s.client.Do("reset", "g", "t", "latest")
	commits, err := s.witness.FetchOffsets(t.Context(), "g")
	Check(t, err)
	if commit, ok := commits.Lookup("t", 0); ok && commit.At != -1 {
		t.Errorf("after a reset to the latest, the group is at %d, want -1", commit.At)
	}
	s.client.Do("join", "g", "t")
	s.client.WantConsumed(stored)
	s.awaitCommit("g", "t")
}

// Client.Fetch sends −1 as its session's id and epoch.
func TestKafkaGoFetchesWithoutAReader(t *testing.T) {
	t.Parallel()
	s := newScene(t, StartBroker(t), driver.KafkaGo)
	s.create("t", 1)
	stored := s.witness.Produce(0, driver.Records("t", "some", 3)...)
	s.wantWords("the fetched records", s.client.Do("fetch", "t"), stored...)
}
