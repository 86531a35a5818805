package tree_test

import (
	"testing"
	"time"

	"topicfs/fs/tree"
	"topicfs/fs/tree/treetest"
	"topicfs/internal/backend"
)

func TestNextWriterWaitsForALateRelease(t *testing.T) {
	treetest.Run(t, func(f *treetest.Mount) {
		second := f.Open("t/0/log", treetest.AppendOnly)
		first := f.Closed("t/0/log", "first")
		time.AfterFunc(tree.ReleaseWait/2, first.Release)
		f.Takes(tree.ReleaseWait/2, func() { f.OK(f.Write(second, "second\n")) })
		f.Holds("t/0/log", "first\nsecond\n")
	})
}

func TestCloseOfADuplicateCostsOneWait(t *testing.T) {
	treetest.Run(t, func(f *treetest.Mount) {
		f.Closed("t/0/log", "unfinished")
		f.Takes(tree.ReleaseWait, func() { f.Holds("t/0/end", "0\n") })
		f.Takes(0, func() { f.Holds("t/0/end", "0\n") })
	})
}

func TestOnlyWhatACloseCanAffectWaits(t *testing.T) {
	treetest.Run(t, func(f *treetest.Mount) {
		f.OK(f.Mkdir("t/1"))
		f.OK(f.Mkdir("u"))
		for _, test := range []struct {
			written, text, next string
			wait                time.Duration
		}{
			{"t/0/log", "whole\n", "t/0/log", 0},
			{"t/0/log", "part", "t/1/log", 0},
			{"t/0/log", "part", "t/log.kv", tree.ReleaseWait},
			{"t/0/log", "part", ".errors", tree.ReleaseWait},
			{"t/config", "flush.ms=5\n", "t/1/log", tree.ReleaseWait},
			{"t/config", "flush.ms=5\n", "u/config", 0},
		} {
			file := f.Closed(test.written, test.text)
			f.Takes(test.wait, func() { f.Entry(test.next) })
			file.Release()
		}
	})
}

type placedBackend struct {
	backend.Backend
	remote bool
}

func (b placedBackend) IsRemote() bool { return b.remote }

// stuckClose makes a last close that takes a minute to store its line.
func stuckClose(f *treetest.Mount, remote bool) {
	f.Options.Backend = placedBackend{f.Options.Backend, remote}
	f.Restart()
	file := f.Closed("t/0/log", "part")
	file.Closed(f.Caller)
	file.SeemToBeReleasing()
	time.AfterFunc(time.Minute, file.Release)
}

func TestOrderOfWritesRestsOnNoTimeout(t *testing.T) {
	for _, remote := range []bool{false, true} {
		treetest.Run(t, func(f *treetest.Mount) {
			second := f.Open("t/0/log", treetest.AppendOnly)
			stuckClose(f, remote)
			second = f.Tree.OpenFile(second.ID)
			f.Takes(time.Minute, func() { f.OK(f.Write(second, "second\n")) })
			f.Holds("t/0/log", "part\nsecond\n")
		})
	}
}

func TestStuckReleaseOnAClusterHoldsReadersUpForALimitedTime(t *testing.T) {
	treetest.Run(t, func(f *treetest.Mount) {
		stuckClose(f, true)
		f.Takes(tree.ClusterWait, func() { f.Entry("t/0/log") })
	})
}

func TestLastCloseThatIsQueuedIsBroughtForward(t *testing.T) {
	treetest.Run(t, func(f *treetest.Mount) {
		second := f.Open("t/0/log", treetest.AppendOnly)
		f.Closed("t/0/log", "first").Closed(f.Caller)
		f.Takes(0, func() { f.OK(f.Write(second, "second\n")) })
		f.Holds("t/0/log", "first\nsecond\n")
	})
}
