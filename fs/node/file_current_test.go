package node_test

import (
	"os"
	"strconv"
	"syscall"
	"testing"
	"time"

	"topicfs/fs/access"
	"topicfs/fs/tree/treetest"
	"topicfs/internal/sys/handover"
)

func rollAndPut(f *treetest.Mount, line string) {
	f.Put("t/0/ctl", "roll\n")
	f.Put("t/0/log", line)
}

func TestFollowersNextFileIsSettledAtItsFirstLookup(t *testing.T) {
	treetest.Run(t, func(f *treetest.Mount) {
		f.Put("t/0/log", "a\n")
		f.Holds("t/0/current", "a\n")
		rollAndPut(f, "b\n")
		rollAndPut(f, "c\n")
		f.OK(f.LookupErrno("t/0/current"))
		rollAndPut(f, "d\n")
		for _, want := range []string{"b\n", "c\n", "d\n", "d\n"} {
			f.Holds("t/0/current", want)
		}
	})
}

func TestCurrentWaitsForAFollowersOtherThreads(t *testing.T) {
	threads, _ := os.ReadDir("/proc/self/task")
	treetest.Run(t, func(f *treetest.Mount) {
		readInEachThread := func(want string) {
			for _, thread := range threads[:2] {
				id, _ := strconv.Atoi(thread.Name())
				f.Caller.Thread = uint32(id)
				f.Holds("t/0/current", want)
			}
		}
		readInEachThread("")
		f.Put("t/0/log", "a\n")
		rollAndPut(f, "b\n")
		readInEachThread("a\n")
		time.Sleep(2 * time.Second)
		readInEachThread("b\n")
	})
}

func TestPlacesOfEndedProcessesAreDropped(t *testing.T) {
	treetest.Run(t, func(f *treetest.Mount) {
		saved := f.Options.Handover
		for started := range uint64(100) { // These had this process's id before it.
			process := access.Process{ID: uint32(syscall.Getpid()), Started: started}
			key := handover.Key{Kind: handover.Follower, Name: " " + strconv.FormatUint(started, 10), ID: uint64(process.ID)}
			saved.Apply(handover.Put(key, map[string]any{"follower": map[string]any{"process": process}}))
		}
		f.Restart()
		f.Holds("t/0/current", "")
		if kept := len(saved.Keys(handover.Follower)); kept != 1 {
			f.Errorf("%d places are kept, want 1", kept)
		}
	})
}
