package tree_test

import (
	"syscall"
	"testing"

	"topicfs/fs/tree"
	"topicfs/fs/tree/treetest"
)

func TestUnfinishedLineIsStoredAtTheLastClose(t *testing.T) {
	treetest.Run(t, func(f *treetest.Mount) {
		file := f.Open("t/0/log", treetest.AppendOnly)
		f.OK(f.Write(file, "a"))
		f.OK(f.Flush(file))
		f.OK(f.Write(file, "b"))
		f.Holds("t/0/log", "")
		file.Release()
		f.Holds("t/0/log", "ab\n")
		if f.Tree.OpenFile(file.ID) != nil {
			f.Error("the released file is still in the table")
		}
	})
}

func TestVerdictOnAMalformedLineGoesOnlyToTheOpenerWhoWroteIt(t *testing.T) {
	treetest.Run(t, func(f *treetest.Mount) {
		file := f.Open("t/0/log.jsonl", treetest.AppendOnly)
		f.OK(f.Write(file, `{"value":`))
		f.OK(file.Flush(f.Caller, treetest.OwnTable+1))
		f.OK(file.Flush(tree.Caller{Thread: uint32(syscall.Getppid())}, treetest.OwnTable))
		f.Gives(f.Flush(file), syscall.EINVAL)

		f.OK(f.Write(file, `"a"}`))
		f.OK(f.Flush(file))
		file.Release()
		f.Holds("t/0/log", "a\n")
		f.Holds(".errors", "")
	})
}

func TestVerdictOnARefusedLineGoesToAnyWriter(t *testing.T) {
	treetest.Run(t, func(f *treetest.Mount) {
		f.Put("t/config", "cleanup.policy=compact\n")
		file := f.Open("t/0/log", treetest.AppendOnly)
		f.OK(f.Write(file, "no key"))
		f.Gives(file.Flush(tree.Caller{Thread: uint32(syscall.Getppid())}, treetest.OwnTable), syscall.EINVAL)
		file.Release()
		f.Mentions("t/0/stats", `"dropped":1`)
		f.Mentions(".errors", "t/0/log EINVAL")
	})
}

func TestFailedFileStaysFailedAndIsReportedOnce(t *testing.T) {
	treetest.Run(t, func(f *treetest.Mount) {
		const good = `{"value":"a"}` + "\n"
		file := f.Open("t/0/log.jsonl", treetest.AppendOnly)
		if n, errno := file.Write(f.Context(), f.Caller, tree.Write{Data: []byte(good + "bad\n"), Flags: treetest.AppendOnly}); n != len(good) || errno != 0 {
			f.Errorf("the write gave %d, %v; want a short one of %d", n, errno, len(good))
		}
		f.Gives(f.Write(file, good), syscall.EINVAL)
		f.Gives(file.Sync(f.Caller), syscall.EINVAL)
		f.Gives(f.Flush(file), syscall.EINVAL)
		file.Release()
		f.Holds("t/0/log", "a\n")
		f.Mentions("t/0/stats", `"refusals":1`)
	})
}
