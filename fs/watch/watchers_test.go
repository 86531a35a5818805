package watch

import (
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"topicfs/internal/data/datadir"
	"topicfs/internal/sys/handover"
	"topicfs/internal/sys/handover/handovertest"
)

type recordingNudger struct{ steps []Step }

func (n *recordingNudger) Nudge(steps []Step) { n.steps = append(n.steps, steps...) }
func (*recordingNudger) Is(uint32) bool       { return false }

// wantRound lets the fake clock pass one round, and compares the steps that were taken.
func (n *recordingNudger) wantRound(t *testing.T, want ...Step) {
	t.Helper()
	time.Sleep(roundDelay)
	synctest.Wait()
	if !slices.Equal(n.steps, want) {
		t.Errorf("the nudger was given %v, want %v", n.steps, want)
	}
	n.steps = nil
}

func TestWriteThroughTheMainLogNeedsNoNudgeUnlessItFails(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		nudger := new(recordingNudger)
		w := New(nudger, handover.Nowhere{})
		log := &Node{Interest: Interest{Source: "t/0", IsFile: true, IsMainLog: true}, ID: 7}
		w.Add(log)
		w.BeginWrite(log)
		w.Grew("t/0")
		nudger.wantRound(t)
		w.EndWrite(log, true)
		nudger.wantRound(t, Step{Touch, "t/0/log"}, Step{TouchOnce, ".nudge/7"})
	})
}

func TestTopicIsNudgedOnlyOnceItHasBeenRead(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		nudger := new(recordingNudger)
		w := New(nudger, handover.Nowhere{})
		log := &Node{Interest: Interest{Source: "t", IsFile: true}, ID: 7}
		w.Add(log)
		w.Grew("t/0")
		nudger.wantRound(t)
		w.Opened(log)
		w.Grew("t/0")
		nudger.wantRound(t, Step{TouchOnce, ".nudge/7"})
	})
}

func TestNextProcessAnnouncesASegmentOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		bases := []int64{0}
		dir := &Node{Path: "t/0/segments", Interest: Interest{Source: "t/0", GrewLately: func() bool { return true }}}
		dir.Segments = func(offset int64) []int64 {
			if offset >= 5 {
				return bases[len(bases)-1:]
			}
			return bases
		}
		nudger := new(recordingNudger)
		saved := handovertest.Open(nil)
		New(nudger, saved).Add(dir)
		bases = append(bases, 5)

		next := New(nudger, saved)
		next.Add(dir)
		next.CatchUp()
		first, second := dir.Path+"/"+datadir.SegmentName(0), dir.Path+"/"+datadir.SegmentName(5)
		nudger.wantRound(t, Step{Touch, "t/0/log"}, Step{Touch, first}, Step{Create, second}, Step{Touch, second})
		next.Grew("t/0")
		nudger.wantRound(t, Step{Touch, "t/0/log"}, Step{Touch, second})
	})
}
