package tree_test

import (
	"context"
	"strings"
	"syscall"
	"testing"
	"time"

	"topicfs/fs/tree/treetest"
)

func TestStopStoresUnfinishedLinesAndRefusesMore(t *testing.T) {
	treetest.Run(t, func(f *treetest.Mount) {
		file := f.Open("t/0/log", treetest.AppendOnly)
		f.OK(f.Write(file, "a"))
		f.Put(".daemon", "stop\n")
		select {
		case <-f.Tree.Stopped():
		default:
			f.Error("the tree has not stopped")
		}
		f.Holds("t/0/log", "a\n")
		f.Gives(f.Write(file, "b\n"), syscall.ENOTCONN)
		f.OK(f.Flush(file))
	})
}

func TestStopTellsOfALostLine(t *testing.T) {
	treetest.Run(t, func(f *treetest.Mount) {
		file := f.Open("t/0/log.jsonl", treetest.AppendOnly)
		f.OK(f.Write(file, "{"))
		control := f.Open(".daemon", syscall.O_RDWR)
		f.Gives(f.Write(control, "stop\n"), syscall.EIO)
		if cause := f.Read(control); !strings.Contains(cause, "1 open file(s)") {
			f.Errorf(".daemon gives the cause %q", cause)
		}
		f.Gives(f.Flush(file), syscall.EINVAL)
	})
}

func TestEndStreamsEndsOnlyThoseThatAreOpen(t *testing.T) {
	treetest.Run(t, func(f *treetest.Mount) {
		old := f.Open("t/0/log.follow", syscall.O_RDONLY)
		time.AfterFunc(time.Minute, f.Tree.EndStreams)
		f.Takes(time.Minute, func() {
			if got := f.Read(old); got != "" {
				f.Errorf("the ended stream gave %q", got)
			}
		})

		ctx, interrupt := context.WithCancel(f.Context())
		time.AfterFunc(time.Minute, interrupt)
		_, errno := f.ReadUntil(ctx, f.Open("t/0/log.follow", syscall.O_RDONLY))
		f.Gives(errno, syscall.EINTR)
	})
}

func TestCloseAppliesOnlyConfigsThatWereClosed(t *testing.T) {
	treetest.Run(t, func(f *treetest.Mount) {
		f.OK(f.Write(f.Open("t/config", treetest.Overwrite), "flush.ms=7\n"))
		f.Closed("t/config", "flush.messages=5\n")
		f.Tree.Close(nil)
		f.Mentions("t/config", "flush.messages=5\n")
		f.Mentions("t/config", "flush.ms=1000\n")
	})
}

func TestCloseWaitsBrieflyForFollowers(t *testing.T) {
	treetest.Run(t, func(f *treetest.Mount) {
		follower := f.Open("t/0/log.follow", syscall.O_RDONLY)
		f.Takes(time.Second, func() { f.Tree.Close(nil) })
		time.AfterFunc(time.Millisecond, follower.Release)
		f.Takes(time.Millisecond, func() { f.Tree.Close(nil) })
	})
}
