package cleaner

import (
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"topicfs/engine"
	"topicfs/engine/partition"
	"topicfs/internal/data/record"
	"topicfs/internal/sys/clock"
)

const day = 24 * time.Hour

// pass stops the store for a while, in the same boot, and cleans when it is back.
func (r *rig) pass(d time.Duration) *partition.Partition {
	r.t.Helper()
	r.stop()
	r.time.Advance(d)
	p := r.start(engine.Options{}, 0).first("")
	r.clean(p)
	return p
}

func (r *rig) writeDated(p *partition.Partition, key string, date time.Time) {
	r.t.Helper()
	_, err := p.Append(record.Record{Key: []byte(key), Value: []byte("v"), Timestamp: date.UnixMilli()})
	must(r.t, err)
}

func TestAnImportAgesFromItsArrival(t *testing.T) {
	r := started(t)
	p := r.create("t", "")
	r.writeDated(p, "old", r.time.Now().Add(-30*day))
	r.clean(p)
	r.want(p, "old=v")
	r.want(r.pass(7*day), "old=v")
	r.want(r.pass(time.Second), "")
	wantEqual(t, "the log has the deletion", strings.Contains(r.log.String(), `partition=t/0 first=0 last=0 rule="retention.ms=604800000"`), true)
}

func TestRecordsWhoseDatesStandStillExpireToo(t *testing.T) {
	r := started(t)
	p, date := r.create("t", ""), r.time.Now().Add(-30*day)
	for range 20 {
		r.writeDated(p, "k", date)
		p = r.pass(day)
	}
	wantEqual(t, "the start", p.Start(), 8)
}

func TestARestoreIsAnArrival(t *testing.T) {
	for way, restore := range map[string]func(r *rig, to string){
		"a snapshot": func(r *rig, to string) { must(t, r.store.Snapshot(t.Context(), to)) },
		"a copy": func(r *rig, to string) {
			r.stop()
			must(t, exec.Command("cp", "-a", r.dir, to).Run())
		},
	} {
		t.Run(way, func(t *testing.T) {
			r := started(t)
			r.write(r.create("t", ""), "a=1 | b=2")
			restored := filepath.Join(t.TempDir(), "restored")
			restore(r, restored)
			r.dir = restored
			r.want(r.pass(30*day), "a=1 b=2")
			r.want(r.pass(7*day), "a=1 b=2")
			r.want(r.pass(time.Second), "")
		})
	}
}

func TestASecondRestoreIsAnArrivalThoughTheClockIsBehind(t *testing.T) {
	r := started(t)
	r.write(r.create("t", ""), "a=1")
	restore := func() {
		restored := filepath.Join(t.TempDir(), "restored")
		must(t, r.store.Snapshot(t.Context(), restored))
		r.dir = restored
	}
	restore()
	r.pass(0)
	restore()
	r.time.Step(-100 * day)
	r.want(r.pass(30*day), "a=1")
	r.time.Step(100 * day)
	r.want(r.pass(7*day), "a=1")
	r.want(r.pass(time.Second), "")
}

func TestAStepOfTheClockAgesNothing(t *testing.T) {
	r := started(t)
	p := r.create("t", "")
	r.write(p, "before=1 |")
	r.time.Step(30 * day)
	r.clean(p)
	r.want(p, "before=1")

	p = r.pass(3 * day)
	r.write(p, "after=1")
	r.want(r.pass(4*day), "before=1 after=1")
	r.want(r.pass(2*time.Second), "after=1")
	r.want(r.pass(3*day), "")
}

func TestAStepWhileStoppedOrBetweenChecksAgesNothing(t *testing.T) {
	r := started(t)
	p := r.create("t", "")
	r.time.Step(-30 * day)
	r.write(p, "a=1")
	r.time.Step(30 * day)
	r.clean(p)
	r.want(p, "a=1")
	r.stop()
	r.time.Step(100 * day)
	r.want(r.pass(0), "a=1")
}

func TestMergedSegmentsAgeFromTheLastArrivalThoughTheClockWasBehind(t *testing.T) {
	r := started(t)
	p := r.create("t", "cleanup.policy=compact,delete")
	r.write(p, "a=1 |")
	p = r.pass(6 * day)
	r.time.Step(-30 * day)
	r.write(p, "b=1 |")
	r.clean(p)
	r.time.Step(30 * day)
	r.want(r.pass(7*day), "a=1 b=1")
	r.want(r.pass(time.Second), "")
}

func TestTimeCountsWhileTheMachineIsOff(t *testing.T) {
	r := started(t)
	r.write(r.create("t", ""), "a=1")
	r.stop()
	r.time = clock.NewFake(r.time.Now().Add(8 * day))
	r.want(r.pass(0), "")
}

func TestAStepOfTheClockExpiresNoTombstone(t *testing.T) {
	r := started(t)
	p := r.create("t", "cleanup.policy=compact")
	r.write(p, "a=1 a |")
	r.clean(p)
	r.time.Step(30 * day)
	r.clean(p)
	r.want(p, "a")
	r.want(r.pass(day+time.Second), "")
}

func TestDatesFollowTheClockAfterALongStepBack(t *testing.T) {
	r := started(t)
	p, began := r.create("t", ""), r.time.Now()
	for _, step := range []time.Duration{30 * day, -30 * day, -time.Minute, -time.Millisecond} {
		r.time.Step(step)
		r.write(p, "k=v")
		p = r.pass(0)
	}
	var dates []time.Duration
	r.each(p, func(rec *record.Record) { dates = append(dates, time.UnixMilli(rec.Timestamp).Sub(began)) })
	wantEqual(t, "dates", dates, []time.Duration{30 * day, 0, 0, -time.Minute - time.Millisecond})
}
