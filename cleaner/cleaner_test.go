package cleaner

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"topicfs/engine"
)

const compacting = "cleanup.policy=compact "

func TestMoreKeysTakeMorePasses(t *testing.T) {
	r := newRig(t).start(engine.Options{}, 128)
	p := r.create("a", compacting)
	var round string
	for value := range 3 {
		round = ""
		for key := range 40 {
			round += fmt.Sprintf(" %d=%d", key, value)
		}
		r.write(p, round+" |")
	}
	r.clean(p)
	r.want(p, strings.TrimSpace(round))
	wantEqual(t, "there were many passes", r.disk.rewrites.Load() > 10, true)
}

func TestIdlePartitionExpiresAndKeepsItsOffsets(t *testing.T) {
	r := started(t)
	p := r.create("a", "retention.ms=5s")
	r.write(p, "a=1 | b=1 c=1")
	r.time.Advance(5 * time.Second)
	r.want(p, "a=1 b=1 c=1")
	r.time.Advance(time.Second)
	r.want(p, "")
	r.time.Advance(time.Minute)
	r.stop()
	p = r.start(engine.Options{}, 0).first("")
	r.write(p, "d=1")
	r.want(p, "d=1")
	wantEqual(t, "start and end", []int64{p.Start(), p.End()}, []int64{3, 4})
}

func TestCleanerThatIsHeldBackDeletesNothing(t *testing.T) {
	r := started(t)
	p := r.create("a", "retention.ms=5s")
	r.write(p, "a=1 |")
	r.Close()
	synctest.Test(t, func(*testing.T) {
		held := Start(r.store, Options{Interval: 10 * time.Second, Clock: r.time, After: make(chan struct{})})
		go r.time.Advance(10 * time.Second)
		synctest.Wait()
		held.Close()
	})
	r.want(p, "a=1")
}

func TestTombstonesGoOnAnIdleTopic(t *testing.T) {
	r := started(t)
	p := r.create("a", compacting+"delete.retention.ms=5s")
	r.write(p, "a=1 b=1 a |")
	r.time.Advance(5 * time.Second) // the first pass is after one
	r.want(p, "b=1 a")
	r.time.Advance(time.Second)
	r.want(p, "b=1")
	r.time.Advance(time.Minute)
	wantEqual(t, "rewrites", r.disk.rewrites.Load(), 2)
}

func TestLeastLagHoldsEvenWhenAsked(t *testing.T) {
	r := started(t)
	p := r.create("a", compacting+"min.compaction.lag.ms=5s")
	r.write(p, "a=1 a=2 |")
	r.time.Advance(4 * time.Second)
	r.clean(p)
	r.want(p, "a=1 a=2")
	r.time.Advance(time.Second)
	r.want(p, "a=2")
}

func TestMostLagRollsAnIdleSegment(t *testing.T) {
	r := started(t)
	p := r.create("a", compacting+"max.compaction.lag.ms=5s")
	r.write(p, "a=1 a=2")
	r.time.Advance(5 * time.Second)
	r.want(p, "a=1 a=2")
	r.time.Advance(time.Second)
	r.want(p, "a=2")
}

func TestRatioHoldsUnlessAsked(t *testing.T) {
	r := started(t)
	p := r.create("a", compacting)
	r.write(p, "a=1 b=1 c=1 |")
	r.time.Advance(time.Second)
	r.write(p, "a=2 |")
	r.time.Advance(time.Second)
	r.want(p, "a=1 b=1 c=1 a=2")
	r.clean(p)
	r.want(p, "b=1 c=1 a=2")
	r.write(p, "b=2 |")
	r.first("min.cleanable.dirty.ratio=0.1")
	r.time.Advance(time.Second)
	r.want(p, "c=1 a=2 b=2")
}

func TestDamageStopsOnlyItsPartition(t *testing.T) {
	r := started(t)
	damaged, sound := r.create("a", compacting), r.create("b", compacting)
	r.write(damaged, "a=1 a=2 | b=1 b=2 | a=3 a=4 |")
	r.write(sound, "a=1 a=2 |")
	path := filepath.Join(r.dir, "a-0", "00000000000000000002.log")
	flip := func() {
		data, err := os.ReadFile(path)
		must(t, err)
		data[len(data)-2] ^= 1
		must(t, os.WriteFile(path, data, 0o600))
	}
	flip()
	r.time.Advance(2 * time.Second)
	wantEqual(t, "reports", r.reports, []string{"a/0", "a/0"})
	wantEqual(t, "the status is EIO", errors.Is(r.Status(damaged).Err, syscall.EIO), true)
	must(t, r.Status(sound).Err)
	r.want(sound, "a=2")
	flip()
	r.want(damaged, "a=2 b=1 b=2 a=3 a=4")
	r.time.Advance(time.Second)
	must(t, r.Status(damaged).Err)
	r.want(damaged, "b=2 a=4")
}

func TestLongCompactionDelaysNothingElse(t *testing.T) {
	r := started(t)
	slow, expiring := r.create("a", compacting), r.create("b", "retention.ms=2s")
	r.write(slow, "a=1 a=2 |")
	r.write(expiring, "a=1")
	blocked := make(chan struct{})
	r.disk.onRewrite = func() {
		close(blocked)
		<-r.ctx.Done()
	}
	var background sync.WaitGroup
	background.Go(func() { r.time.Advance(time.Second) })
	<-blocked
	wantEqual(t, "compacting", r.Status(slow).Compacting, true)
	r.time.Advance(2 * time.Second)
	r.want(expiring, "")
	r.write(slow, "a=3")
	r.Close()
	background.Wait()
	r.want(slow, "a=1 a=2 a=3")
	wantEqual(t, "reports", r.reports, nil)
	left, err := filepath.Glob(r.dir + "/a-0/*.cleaned")
	must(t, err)
	wantEqual(t, "unfinished files", left, nil)
}

func TestRetentionOvertakesACompaction(t *testing.T) {
	r := started(t)
	p := r.create("a", compacting)
	r.write(p, "a=1 b=1 | c=1 c=2 |")
	r.disk.onRewrite = sync.OnceFunc(func() {
		if err := p.DeleteBefore(2); err != nil {
			t.Error(err)
		}
	})
	r.clean(p)
	r.want(p, "c=2")
	r.stopAndVerify()
}
