package tree

import (
	"context"
	"strings"
	"syscall"
	"testing"
	"time"
)

func TestStopStoresUnfinishedLinesAndRefusesMore(t *testing.T) {
	withTree(t, func(f *front) {
		file := f.open("t/0/log", appendOnly)
		f.ok(f.write(file, "a"))
		f.put(".daemon", "stop\n")
		select {
		case <-f.tree.Stopped():
		default:
			f.Error("the tree has not stopped")
		}
		f.holds("t/0/log", "a\n")
		f.gives(f.write(file, "b\n"), syscall.ENOTCONN)
		f.ok(f.flush(file))
	})
}

func TestStopTellsOfALostLine(t *testing.T) {
	withTree(t, func(f *front) {
		file := f.open("t/0/log.jsonl", appendOnly)
		f.ok(f.write(file, "{"))
		control := f.open(".daemon", syscall.O_RDWR)
		f.gives(f.write(control, "stop\n"), syscall.EIO)
		if cause := f.read(control); !strings.Contains(cause, "1 open file(s)") {
			f.Errorf(".daemon gives the cause %q", cause)
		}
		f.gives(f.flush(file), syscall.EINVAL)
	})
}

func TestEndStreamsEndsOnlyThoseThatAreOpen(t *testing.T) {
	withTree(t, func(f *front) {
		old := f.open("t/0/log.follow", syscall.O_RDONLY)
		time.AfterFunc(time.Minute, f.tree.EndStreams)
		f.takes(time.Minute, func() {
			if got := f.read(old); got != "" {
				f.Errorf("the ended stream gave %q", got)
			}
		})

		ctx, interrupt := context.WithCancel(f.Context())
		time.AfterFunc(time.Minute, interrupt)
		_, errno := f.readUntil(ctx, f.open("t/0/log.follow", syscall.O_RDONLY))
		f.gives(errno, syscall.EINTR)
	})
}

func TestCloseAppliesOnlyConfigsThatWereClosed(t *testing.T) {
	withTree(t, func(f *front) {
		f.ok(f.write(f.open("t/config", overwrite), "flush.ms=7\n"))
		f.closed("t/config", "flush.messages=5\n")
		f.tree.Close(nil)
		f.mentions("t/config", "flush.messages=5\n")
		f.mentions("t/config", "flush.ms=1000\n")
	})
}

func TestCloseWaitsBrieflyForFollowers(t *testing.T) {
	withTree(t, func(f *front) {
		follower := f.open("t/0/log.follow", syscall.O_RDONLY)
		f.takes(time.Second, func() { f.tree.Close(nil) })
		time.AfterFunc(time.Millisecond, follower.Release)
		f.takes(time.Millisecond, func() { f.tree.Close(nil) })
	})
}
