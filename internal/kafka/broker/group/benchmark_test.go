package group

import (
	"fmt"
	"testing"
	"time"

	"topicfs/internal/backend"
	"topicfs/internal/sys/clock"
	"topicfs/internal/sys/handover/handovertest"
)

// compareSizes reports what each member costs in a group of 1,000, as a multiple of its cost in one of 100.
func compareSizes(b *testing.B, play func(c *Coordinator, members int)) {
	costOfEach := func(members int) time.Duration {
		topics := func() map[string]Topic { return map[string]Topic{"t": {[16]byte{'t'}, int32(members)}} }
		c := New(Options{Commons: new(backend.Commons), Handover: handovertest.Open(nil), Clock: clock.System{}, Topics: topics})
		defer c.Close()
		start := time.Now()
		play(c, members)
		return time.Since(start) / time.Duration(members)
	}
	var small, large time.Duration
	for b.Loop() {
		small += costOfEach(100)
		large += costOfEach(1000)
	}
	b.ReportMetric(float64(large)/float64(small), "times")
}

func BenchmarkClassicRebalance(b *testing.B) {
	compareSizes(b, func(c *Coordinator, members int) {
		join := func(id string) <-chan Joined { return c.Join(joinerOf(Claim{Group: "g", Member: id}, "range")) }
		leader := (<-join("")).MemberID
		var waiting []<-chan Joined
		for range members - 1 {
			waiting = append(waiting, join(""))
		}
		for _, answer := range append(waiting, join(leader)) {
			c.Sync(Syncer{Claim: claimOf(<-answer, "")})
		}
		if state := c.List()["g"].State; state != stable {
			b.Fatalf("the group is %s", state)
		}
	})
}

func BenchmarkConsumersJoin(b *testing.B) {
	compareSizes(b, func(c *Coordinator, members int) {
		for i := range members {
			if _, err := c.Beat(beatOf(fmt.Sprint(i), "", joinEpoch)); err != nil {
				b.Fatal(err)
			}
		}
	})
}
