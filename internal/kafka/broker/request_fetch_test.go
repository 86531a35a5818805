package broker

import (
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"topicfs/engine"
	"topicfs/internal/data/record"
	"topicfs/internal/sys/clock"
)

// stoppedClock never ends a wait. It tells when one has been asked for.
type stoppedClock struct {
	*clock.Fake
	asked chan bool
}

func (c stoppedClock) AfterFunc(d time.Duration, f func()) clock.Timer {
	c.asked <- true
	return c.Fake.AfterFunc(d, f)
}

func TestAppendEndsALongPollEvenInAPartitionThatWasMissing(t *testing.T) {
	s, _ := newServer(t)
	stopped := stoppedClock{clock.NewFake(time.Unix(1e9, 0)), make(chan bool)}
	s.Clock = stopped
	topic, err := s.Store.Topic("t")
	check(t, err)
	check(t, makePartition(topic, 20, nil))
	for number := int32(20); number > 0; number-- {
		answer := make(chan kmsg.Response)
		go func() {
			answer <- (&connection{Server: s}).fetch(&kmsg.FetchRequest{MaxWaitMillis: 1, MinBytes: 1, MaxBytes: 1000, Topics: []kmsg.FetchRequestTopic{
				{Topic: "t", Partitions: []kmsg.FetchRequestTopicPartition{{Partition: number}}},
			}})
		}()
		<-stopped.asked
		log, err := s.partitionToChange("t", number, func(*engine.Topic) error { return nil })
		check(t, err)
		_, err = log.Append(record.Record{Value: []byte("x")})
		check(t, err)
		got := (<-answer).(*fetchResponse)
		if got.release(); len(got.runs) != 1 || got.runs[0].Records != 1 {
			t.Fatalf("partition %d gave %+v", number, got.runs)
		}
	}
}
