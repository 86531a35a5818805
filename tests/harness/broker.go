package harness

import (
	"flag"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"

	"topicfs/internal/testenv"
)

// Control is how to tell whether a failure is ours: a test that also fails with it is itself wrong.
var Control = flag.Bool("control", false, "run the tests of other people's clients against Apache Kafka in place of topicfs")

// Broker is a mount with a listener, or Apache Kafka under -control. Either cleans its logs at once,
// keeps them in Data, and keeps its address when it starts again.
type Broker struct {
	*Site
	Endpoint
}

// StartBroker starts a broker that has no topics, and ends with the test.
func StartBroker(t testing.TB) *Broker {
	t.Helper()
	OtherPeoplesPrograms(t)
	b := &Broker{Site: NewSite(t)}
	if !*Control {
		b.Brokers = "0"
		b.Start()
		b.Endpoint = b.FindListener()
		return b
	}
	b.Data = b.Dir + "/kafka/1/data"
	started := b.kafka("start", "log.cleaner.backoff.ms=100", "log.retention.check.interval.ms=100", "log.initial.task.delay.ms=0",
		"group.consumer.min.heartbeat.interval.ms=100", "group.consumer.heartbeat.interval.ms=500")
	t.Cleanup(b.Kill)
	b.Brokers = strings.Fields(started)[1]
	return b
}

// Start starts the broker again after Kill.
func (b *Broker) Start() {
	b.T.Helper()
	if *Control {
		b.kafka("start")
	} else {
		b.Mount("--listen", b.Brokers, "--check-interval", "100ms")
	}
}

// Kill ends all of the broker with SIGKILL.
func (b *Broker) Kill() {
	b.T.Helper()
	if *Control {
		b.kafka("kill")
	} else {
		b.EndDaemon(syscall.SIGKILL)
	}
}

// Reload replaces the process that serves the clients. The nearest that Kafka has is a restart.
func (b *Broker) Reload() {
	b.T.Helper()
	if *Control {
		b.kafka("stop")
		b.kafka("start")
	} else {
		b.Site.Reload()
	}
}

func (b *Broker) kafka(command string, settings ...string) string {
	b.T.Helper()
	arguments := slices.Concat([]string{command, b.Dir + "/kafka"}, settings)
	output, err := exec.Command(testenv.Root(b.T)+"/scripts/kafka", arguments...).CombinedOutput()
	if err != nil {
		b.T.Fatalf("scripts/kafka %s: %v\n%s", command, err, output)
	}
	return string(output)
}
