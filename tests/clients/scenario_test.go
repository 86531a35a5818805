package clients

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"topicfs/tests/clients/driver"
	. "topicfs/tests/harness"
)

// scene is one step of the scenario. Each has a new client, since a failure ends the client's program.
type scene struct {
	*testing.T
	name    string // the client's
	broker  *Broker
	client  *driver.Driver
	witness driver.Witness

	maySendTwice bool
}

func newScene(t *testing.T, broker *Broker, client driver.Client) scene {
	return scene{T: t, name: client.Name, broker: broker, client: client.Start(t, broker), witness: driver.NewWitness(t, broker.Endpoint)}
}

func TestScenario(t *testing.T) {
	t.Parallel()
	clients := []driver.Client{
		driver.KafkaGo,
		driver.KafkaJS,
		driver.Confluent,
		driver.Confluent.With("group.protocol=consumer"),
		driver.AIOKafka,
		driver.Sarama,
		driver.Sarama.With("version=newest"),
		driver.Sarama.With("negotiate=false"),
	}
	steps := []struct {
		name string
		play func(scene)
	}{
		{"many topics", scene.manyTopics}, // It is first, because it needs a broker with no other topics.
		{"admin", scene.admin},
		{"group", scene.group},
		{"compacted", scene.compacted},
		{"overtaken", scene.overtaken},
		{"reload", scene.reload},
	}
	for _, client := range clients {
		t.Run(client.Name, func(t *testing.T) {
			t.Parallel()
			broker := StartBroker(t)
			for _, step := range steps {
				t.Run(step.name, func(t *testing.T) { step.play(newScene(t, broker, client)) })
			}
		})
	}
}

// Short names and single partitions make the smallest answers to Metadata, which librdkafka finds the hardest to parse.
func (s scene) manyTopics() {
	var topics, listed, records []string
	for _, count := range []int{10, 30} {
		for len(topics) < count {
			topic := fmt.Sprint("t", len(topics))
			s.witness.Create(topic, 1)
			topics = append(topics, topic)
			listed = append(listed, topic+"/1")
			records = append(records, topic+"/key/value")
		}
		s.awaitTopics("t", listed...)
	}
	s.client.Do("produce", records...)
	s.client.Do("join", append([]string{"many"}, topics...)...)
	s.client.WantConsumed(s.wantStored(records, topics...))
}

func (s scene) admin() {
	s.client.Do("create", "admin", "2", "retention.ms=86400000", "segment.jitter.ms=1000")
	s.awaitTopics("admin", "admin/2")
	s.wantWords("retention.ms", s.client.Do("setting", "admin", "retention.ms"), "86400000")
	s.wantWords("segment.jitter.ms", s.client.Do("setting", "admin", "segment.jitter.ms"), "1000")
	s.client.Do("grow", "admin", "5")
	s.awaitTopics("admin", "admin/5")
	s.client.Do("delete", "admin")
	s.awaitTopics("admin")
}

// A group gets what was produced, commits it, and goes on from there when it comes back.
func (s scene) group() {
	s.create("orders", 3)
	first := driver.Records("orders", "first", 100)
	s.client.Do("produce", first...)
	stored := s.wantStored(first, "orders")
	s.client.Do("join", "shop", "orders")
	s.client.WantConsumed(stored)
	if groups := s.client.Do("groups"); !slices.Contains(groups, "shop/1") {
		s.Errorf("the groups are %q, want shop with one member among them", groups)
	}
	s.leave("shop", "orders")

	second := driver.Records("orders", "second", 100)
	s.client.Do("produce", second...)
	s.client.Do("join", "shop", "orders")
	s.client.WantConsumed(driver.Without(s.wantStored(slices.Concat(first, second), "orders"), stored))
}

// One large value fits in the smallest segment that Kafka allows, and two do not.
const smallSegments = "segment.bytes=1048576"

var largeValue = strings.Repeat("x", 600_000)

// Each segment has a record that stays, and then one that a later segment replaces. The cleaner leaves an
// empty batch in place of the latter.
func (s scene) compacted() {
	s.create("users", 1, "cleanup.policy=compact", "min.cleanable.dirty.ratio=0.001", smallSegments)
	stored := s.witness.Produce(0,
		"users/a/"+largeValue, "users/same/1",
		"users/b/"+largeValue, "users/same/2",
		"users/c/"+largeValue, "users/same/3",
		"users/d/"+largeValue)
	kept := driver.Without(stored, []string{stored[1], stored[3]})
	Await(s, "compaction", func() bool { return slices.Equal(s.witness.Stored("users"), kept) })
	if !*Control {
		s.broker.WantOutput(`topicfs dump $DATA/users-0 | grep -c records=0`, "2\n")
	}
	s.client.Do("join", "directory", "users")
	s.client.WantConsumed(kept)
	s.awaitCommit("directory", "users")
}

// Retention deletes the record at a group's offset while the group is away.
func (s scene) overtaken() {
	s.create("events", 1, "retention.bytes=1000", smallSegments)
	early := s.witness.Produce(0, driver.Records("events", "early", 3)...)
	s.client.Do("join", "slow", "events")
	s.client.WantConsumed(early)
	s.leave("slow", "events")

	late := s.witness.Produce(0, "events/missed/"+largeValue, "events/left/"+largeValue, "events/last/1")
	Await(s, "retention", func() bool {
		starts, err := s.witness.ListStartOffsets(s.Context(), "events")
		return err == nil && starts["events"][0].Offset == 4
	})
	s.client.Do("join", "slow", "events")
	s.client.WantConsumed(late[1:])
	s.awaitCommit("slow", "events")
}

// One producer and one consumer live through a reload.
func (s scene) reload() {
	s.create("payments", 3)
	before := driver.Records("payments", "before", 100)
	s.client.Do("produce", before...)
	stored := s.wantStored(before, "payments")
	s.client.Do("join", "bank", "payments")
	s.client.WantConsumed(stored)
	s.awaitCommit("bank", "payments")

	s.broker.Reload()
	switch {
	case s.name == driver.KafkaGo.Name:
		// It cannot commit until it has joined again, and then it goes back to its last commit.
		s.client.AllowRepeats()
	case strings.HasPrefix(s.name, driver.Sarama.Name):
		// It is not idempotent, and as it reconnects it can close a new connection that has a batch on its way.
		s.maySendTwice = true
	}

	after := driver.Records("payments", "after", 100)
	s.client.Do("produce", after...)
	s.client.WantConsumed(driver.Without(s.wantStored(slices.Concat(before, after), "payments"), stored))
	s.awaitCommit("bank", "payments")
}

// create has the client make a topic, and waits until it sees the topic.
func (s scene) create(topic string, partitions int, settings ...string) {
	s.Helper()
	s.client.Do("create", append([]string{topic, fmt.Sprint(partitions)}, settings...)...)
	s.awaitTopics(topic, fmt.Sprint(topic, "/", partitions))
}

// awaitTopics waits until the client lists exactly these among the topics with a prefix. Some clients keep a list for a while.
func (s scene) awaitTopics(prefix string, want ...string) {
	s.Helper()
	Await(s, fmt.Sprint("the client to list ", want), func() bool {
		got := slices.DeleteFunc(s.client.Do("topics"), func(topic string) bool { return !strings.HasPrefix(topic, prefix) })
		return slices.Equal(sorted(got), sorted(want))
	})
}

// wantStored checks that the topics hold just these records, and returns them with their places.
func (s scene) wantStored(records []string, topics ...string) []string {
	s.Helper()
	stored := s.witness.Stored(topics...)
	produced := sorted(driver.Unplaced(stored))
	if s.maySendTwice {
		produced = slices.Compact(produced)
	}
	s.wantWords("the stored records", produced, records...)
	return stored
}

func (s scene) awaitCommit(group, topic string) {
	s.Helper()
	s.client.PollUntil("the group's commit", func() bool { return s.witness.HasNoLag(group, topic) })
	s.client.WantConsumed(nil)
}

// leave closes the consumer, which must have committed all that it got by then.
func (s scene) leave(group, topic string) {
	s.Helper()
	s.client.Do("leave")
	if !s.witness.HasNoLag(group, topic) {
		s.Fatal("the consumer closed without committing all that it got")
	}
}

// wantWords compares two lists, in any order.
func (s scene) wantWords(what string, got []string, want ...string) {
	s.Helper()
	if !slices.Equal(sorted(got), sorted(want)) {
		s.Fatalf("%s:\n got: %q\nwant: %q", what, sorted(got), sorted(want))
	}
}

func sorted(words []string) []string { return slices.Sorted(slices.Values(words)) }
