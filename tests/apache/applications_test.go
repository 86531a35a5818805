package apache

import (
	"context"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"topicfs/tests/clients/driver"
	. "topicfs/tests/harness"
)

// quickly is how often a test's own client looks for new topics.
const quickly = 200 * time.Millisecond

// startApplication runs a class of Streams, Connect or MirrorMaker, with these lines as its file of properties.
func startApplication(t *testing.T, b *Broker, class string, properties ...string) *exec.Cmd {
	t.Helper()
	file := t.TempDir() + "/application.properties"
	Check(t, os.WriteFile(file, []byte(strings.Join(properties, "\n")), 0o600))
	command := b.Command(`exec "$@"`, append(driver.JVM(t, driver.Fetched(t)+"/java/*", class), file)...)
	// RocksDB unpacks itself into the temporary directory, and a killed JVM leaves it there.
	command.Env = append(slices.Clone(command.Env), "JAVA_TOOL_OPTIONS=-Djava.io.tmpdir="+b.Dir)
	RunBeside(t, class, command)
	return command
}

// The second run has no state on its disk, so it must rebuild the counts from their compacted topic.
func TestListenerServesAStreamsWordCount(t *testing.T) {
	t.Parallel()
	const input, output = "streams-plaintext-input", "streams-wordcount-output"
	b := StartBroker(t)
	witness := driver.NewWitness(t, b.Endpoint)
	witness.Create(input, 2)
	witness.Create(output, 1, "cleanup.policy=compact")
	results := b.Client(t, kgo.ConsumeTopics(output))
	counts := map[string]byte{}

	countWords := func(first, second string, want map[string]byte) {
		witness.Produce(0, input+"/line/"+first)
		witness.Produce(1, input+"/line/"+second)
		// The instance's id lets the second run take the place of the first, which is killed, with no wait.
		streams := startApplication(t, b, "org.apache.kafka.streams.examples.wordcount.WordCountDemo",
			"bootstrap.servers="+b.Brokers, "state.dir="+t.TempDir(), "commit.interval.ms=100", "group.instance.id=only")
		for ctx := Patiently(t); !maps.Equal(counts, want); {
			fetches := results.PollFetches(ctx)
			if err := fetches.Err(); err != nil {
				t.Fatalf("the counts are %v, want %v: %v", counts, want, err)
			}
			for record := range fetches.RecordsAll() {
				counts[string(record.Key)] = record.Value[7] // A count has eight bytes, and these are small.
			}
		}
		Await(t, "the commits", func() bool { return hasNoLagAnywhere(t, witness, "streams-wordcount") })
		Check(t, streams.Process.Kill())
	}
	countWords("to be or not", "to be", map[string]byte{"to": 2, "be": 2, "or": 1, "not": 1})
	b.Reload()
	countWords("not to", "see", map[string]byte{"to": 3, "be": 2, "or": 1, "not": 2, "see": 1})
}

// hasNoLagAnywhere covers the topics that Streams reads, among them the one that it makes to sort the words.
func hasNoLagAnywhere(t *testing.T, witness driver.Witness, group string) bool {
	topics, err := witness.ListTopics(t.Context())
	Check(t, err)
	read := slices.DeleteFunc(topics.Names(), func(name string) bool {
		return !strings.HasSuffix(name, "-input") && !strings.HasSuffix(name, "-repartition")
	})
	return len(read) == 2 && witness.HasNoLag(group, read...)
}

// A worker copies one file to a topic, and that to another file. A second worker finds the connectors and
// their places in the topics where Connect keeps them.
func TestListenerServesDistributedConnect(t *testing.T) {
	t.Parallel()
	b := StartBroker(t)
	in, out := b.Dir+"/in", b.Dir+"/out"
	b.Sh(`seq 3 > in; touch out`)
	awaitCopy := func() {
		t.Helper()
		Await(t, "the copy", func() bool { return len(ReadFile(t, out)) >= len(ReadFile(t, in)) })
		WantFile(t, out, ReadFile(t, in))
	}

	first, api := startWorker(t, b)
	putConnector(t, api, "source", `"connector.class": "FileStreamSource", "topic": "lines", "file": "`+in+`"`)
	putConnector(t, api, "sink", `"connector.class": "FileStreamSink", "topics": "lines", "file": "`+out+`"`)
	awaitCopy()
	b.Reload()
	AppendTo(t, in, "4\n5\n")
	awaitCopy()
	Check(t, first.Process.Signal(syscall.SIGTERM)) // It saves its places as it stops.
	_ = first.Wait()                                // A JVM's status tells only of the signal.

	AppendTo(t, in, "6\n")
	startWorker(t, b)
	awaitCopy()
}

// startWorker returns a worker of Connect, and the address of its REST interface.
func startWorker(t *testing.T, b *Broker) (worker *exec.Cmd, api string) {
	free, err := net.Listen("tcp", "127.0.0.1:0")
	Check(t, err)
	api = "http://" + free.Addr().String()
	Check(t, free.Close())
	properties := []string{
		"bootstrap.servers=" + b.Brokers, "group.id=connect", "listeners=" + api, "plugin.discovery=service_load",
		"key.converter=org.apache.kafka.connect.storage.StringConverter", "value.converter=org.apache.kafka.connect.storage.StringConverter",
	}
	for _, kind := range []string{"config", "offset", "status"} {
		properties = append(properties, kind+".storage.topic=connect-"+kind, kind+".storage.replication.factor=1")
	}
	return startApplication(t, b, "org.apache.kafka.connect.cli.ConnectDistributed", properties...), api
}

// putConnector tries until the worker has started and is not rebalancing.
func putConnector(t *testing.T, api, name, settings string) {
	t.Helper()
	var last string
	defer func() {
		if t.Failed() {
			t.Logf("the last answer was %s", last)
		}
	}()
	ctx := Patiently(t)
	Await(t, "Connect to take the "+name, func() bool {
		status, body := put(ctx, api+"/connectors/"+name+"/config", "{"+settings+"}")
		last = body
		return status == http.StatusCreated || status == http.StatusOK
	})
}

// put returns the answer's status and body, or else 0 and what went wrong.
func put(ctx context.Context, url, json string) (status int, body string) {
	request, err := http.NewRequestWithContext(ctx, http.MethodPut, url, strings.NewReader(json))
	if err != nil {
		return 0, err.Error()
	}
	request.Header.Set("Content-Type", "application/json")
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return 0, err.Error()
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	if err != nil {
		return 0, err.Error()
	}
	return response.StatusCode, string(text)
}

// MirrorMaker copies each topic's settings with it, and one of them means nothing to topicfs.
func TestListenerTakesWhatMirrorMakerCopiesFromApache(t *testing.T) {
	t.Parallel()
	b := StartBroker(t)
	a := sharedApache(t)
	source, target := driver.NewWitness(t, a.Endpoint), driver.NewWitness(t, b.Endpoint)
	source.Create("mirrored-users", 3, "cleanup.policy=compact", "segment.jitter.ms=1000")
	source.Create("mirrored-orders", 2)
	var want []string
	produce := func(topic string, partitions int32, label string) {
		for partition := range partitions {
			for _, record := range source.Produce(partition, driver.Records(topic, fmt.Sprint(label, partition), 5)...) {
				want = append(want, "kafka."+record)
			}
		}
		slices.Sort(want)
	}
	awaitCopy := func() {
		t.Helper()
		var got []string
		copies := b.Client(t, kgo.ConsumeRegex(), kgo.ConsumeTopics(`^kafka\.mirrored-`), kgo.MetadataMinAge(quickly), kgo.MetadataMaxAge(quickly))
		defer copies.Close()
		for ctx := Patiently(t); len(got) < len(want) && ctx.Err() == nil; {
			for r := range copies.PollFetches(ctx).RecordsAll() {
				got = append(got, driver.Format(r))
			}
		}
		slices.Sort(got)
		if !slices.Equal(got, want) {
			t.Fatalf("the copies hold\n%q, want\n%q", got, want)
		}
	}
	awaitSetting := func(key, want string) {
		t.Helper()
		Await(t, key+"="+want, func() bool {
			topics, err := target.DescribeTopicConfigs(t.Context(), "kafka.mirrored-users")
			return err == nil && slices.ContainsFunc(topics[0].Configs, func(c kadm.Config) bool { return c.Key == key && c.MaybeValue() == want })
		})
	}
	produce("mirrored-users", 3, "early")
	produce("mirrored-orders", 2, "early")

	properties := []string{
		"clusters=kafka,ours", "kafka.bootstrap.servers=" + a.Brokers, "ours.bootstrap.servers=" + b.Brokers,
		"kafka->ours.enabled=true", "kafka->ours.topics=mirrored-.*", "ours->kafka.emit.heartbeats.enabled=false",
		"sync.topic.configs.interval.seconds=1", "plugin.discovery=service_load", "replication.factor=1",
	}
	for _, topic := range []string{"checkpoints.topic", "heartbeats.topic", "offset-syncs.topic", "config.storage", "offset.storage", "status.storage"} {
		properties = append(properties, topic+".replication.factor=1")
	}
	startApplication(t, b, "org.apache.kafka.connect.mirror.MirrorMaker", properties...)
	awaitCopy()
	awaitSetting("cleanup.policy", "compact")
	awaitSetting("segment.jitter.ms", "1000")

	_, err := source.AlterTopicConfigs(t.Context(), []kadm.AlterConfig{{Name: "delete.retention.ms", Value: new("12345")}}, "mirrored-users")
	Check(t, err)
	produce("mirrored-users", 3, "late")
	awaitSetting("delete.retention.ms", "12345")
	awaitCopy()
}
