package apache

import (
	"os"
	"slices"
	"testing"

	"topicfs/tests/clients/driver"
	. "topicfs/tests/harness"
)

// trackEpochs are the clients that remember the leader epoch of what they have read.
var trackEpochs = []driver.Client{driver.Java, driver.Confluent, driver.FranzGo}

// The producer keeps the id that Kafka gave it, and both clients keep the topic's id and leader epoch.
func TestJavasClientsLiveThroughASwitchFromApache(t *testing.T) {
	t.Parallel()
	OtherPeoplesPrograms(t)
	a := startApache(t)
	b := &Broker{Site: a.site(t, "t"), Endpoint: a.Endpoint}
	b.Data = a.dir + "/1/data"
	b.Env = append(b.Env, "DATA="+b.Data)
	witness := driver.NewWitness(t, a.Endpoint)
	witness.Create("t", 2)
	client := driver.Java.Start(t, b)
	client.Do("join", "g", "t")
	client.Do("produce", driver.Records("t", "before", 20)...)
	before := witness.Stored("t")
	client.WantConsumed(before)
	client.PollUntil("a commit to Kafka", func() bool { return witness.HasNoLag("g", "t") })

	Check(t, a.run("stop"))
	if *Control {
		Check(t, a.run("start"))
	} else {
		b.Mount("--adopt", "--listen", a.Brokers)
	}

	witness = driver.NewWitness(t, a.Endpoint)
	Await(t, "the offsets that Kafka had", func() bool { return witness.HasNoLag("g", "t") })
	client.Do("produce", driver.Records("t", "after", 20)...)
	stored := witness.Stored("t")
	got := driver.Unplaced(stored)
	want := slices.Concat(driver.Records("t", "before", 20), driver.Records("t", "after", 20))
	slices.Sort(got)
	slices.Sort(want)
	if !slices.Equal(got, want) {
		t.Fatalf("the topic holds\n%q, want\n%q", got, want)
	}
	client.WantConsumed(driver.Without(stored, before))
	client.PollUntil("the group's commit", func() bool { return witness.HasNoLag("g", "t") })
}

// A static member that comes back starts no rebalance. It must still learn that it leads, since only the leader watches for new partitions.
func TestStaticJavaLeaderRestartsAndSeesItsTopicGrow(t *testing.T) {
	t.Parallel()
	b := StartBroker(t)
	witness := driver.NewWitness(t, b.Endpoint)
	witness.Create("t", 1)
	static := driver.Java.With("group.instance.id=leader", "metadata.max.age.ms=200")

	member := static.Start(t, b)
	member.Do("join", "g", "t")
	member.WantConsumed(witness.Produce(0, driver.Records("t", "first", 3)...))
	member.Do("leave")

	member.Do("join", "g", "t")
	member.WantConsumed(witness.Produce(0, driver.Records("t", "second", 3)...))
	_, err := witness.UpdatePartitions(t.Context(), 2, "t")
	Check(t, err)
	member.WantConsumed(witness.Produce(1, driver.Records("t", "grown", 3)...))
}

// New records take the offsets of lost ones, and reach past them, before the consumers come back.
func TestConsumersRewindWhenATailThatTheyReadIsLost(t *testing.T) {
	t.Parallel()
	b := StartBroker(t)
	witness := driver.NewWitness(t, b.Endpoint)
	witness.Create("t", 1, "flush.ms=3600000")
	log := b.Data + "/t-0/00000000000000000000.log"
	kept := witness.Produce(0, driver.Records("t", "kept", 5)...)
	keptBytes := len(ReadFile(t, log))
	lost := witness.Produce(0, driver.Records("t", "lost", 5)...)

	var consumers []*driver.Driver
	for _, client := range trackEpochs {
		consumer := client.Start(t, b)
		consumer.Do("assign", "t")
		consumer.WantConsumed(slices.Concat(kept, lost))
		consumer.Pause()
		consumers = append(consumers, consumer)
	}

	b.Kill()
	Check(t, os.Truncate(log, int64(keptBytes)))
	b.Start()
	written := witness.Produce(0, driver.Records("t", "new", 10)...)
	WantText(t, "the first new record", written[0], "t/0/5/new-key0/new-value0")

	for i, consumer := range consumers {
		t.Run(trackEpochs[i].Name, func(t *testing.T) {
			t.Parallel()
			consumer.Resume()
			consumer.In(t).WantConsumed(written)
		})
	}
}

// These clients commit no offset whose epoch is below one that they have seen.
func TestGroupsCommitOnALogThatWasCopiedFromApacheAndAppendedTo(t *testing.T) {
	t.Parallel()
	b := StartBroker(t)
	a := startApache(t)
	driver.NewWitness(t, a.Endpoint).Create("t", 1)
	Check(t, a.run("stop")) // The partition loses its leader, and then gets it back. Each raises the epoch.
	Check(t, a.run("start"))
	copied := driver.NewWitness(t, a.Endpoint).Produce(0, driver.Records("t", "copied", 5)...)
	if *Control {
		b.Endpoint = a.Endpoint
	} else {
		cluster := a.mounted(t, "t")
		cluster.Sh(`mkdir -p "$1"; cat $P/@0..5.batches.follow >> "$1"/log.replica`, b.Partition)
		cluster.Unmount()
		b.WantOutput(`od -An -j 12 -N 4 --endian=big -t d4 $DATA/t-0/*.log | tr -d ' '`, "2\n") // The first batch's epoch.
		Check(t, a.run("kill"))
	}

	witness := driver.NewWitness(t, b.Endpoint)
	clients := []driver.Client{driver.Confluent, driver.FranzGo}
	var members []*driver.Driver
	for _, client := range clients {
		member := client.Start(t, b)
		member.Do("join", client.Name, "t")
		member.WantConsumed(copied)
		member.PollUntil("a commit at the copy's epoch", func() bool { return witness.HasNoLag(client.Name, "t") })
		members = append(members, member)
	}
	appended := witness.Produce(0, driver.Records("t", "appended", 5)...)
	for i, client := range clients {
		t.Run(client.Name, func(t *testing.T) {
			t.Parallel()
			member := members[i].In(t)
			member.WantConsumed(appended)
			member.PollUntil("the group's commit", func() bool { return witness.HasNoLag(client.Name, "t") })
		})
	}
}
