package node_test

import (
	"strings"
	"syscall"
	"testing"

	"topicfs/fs/tree"
	"topicfs/fs/tree/treetest"
)

func TestEachKindOfFileReadsTheSameAfterARestart(t *testing.T) {
	treetest.Run(t, func(f *treetest.Mount) {
		f.Put("t/config", "message.timestamp.after.max.ms=9223372036854775807\n")
		f.Put("t/0/log.kv", "large\t"+strings.Repeat("x", 20_000)+"\n")
		f.Put("t/0/log.jsonl", `{"key":"small","value":"v","timestamp":999999999999999999}`+"\n")
		f.Gives(f.Mkdir("t/bad"), syscall.EINVAL)
		_, errno := f.Create("t/0/cursors/c")
		f.OK(errno)
		for _, path := range []string{
			".errors", ".daemon", "t/config", "t/keys/small", "t/keys/large", "t/0/log", "t/0/log.kv", "t/0/@1", "t/0/end",
			"t/0/stats", "t/0/@1.follow", "t/0/cursors/c", "t/0/segments.kv/00000000000000000000",
		} {
			want := f.Cat(path)
			file := f.Open(path, syscall.O_RDONLY)
			wantAttr, _ := f.Tree.Stat(f.Context(), f.Caller, file.Entry())
			f.Restart()
			file = f.Tree.OpenFile(file.ID)
			attr, errno := f.Tree.Stat(f.Context(), f.Caller, file.Entry())
			f.OK(errno)
			if got := f.Read(file); got != want || attr != wantAttr {
				f.Errorf("%s reads %.40q with %+v, want %.40q with %+v", path, got, attr, want, wantAttr)
			}
		}
	})
}

func TestEachKindOfWriterFinishesItsLineAfterARestart(t *testing.T) {
	for _, test := range []struct{ path, before, after, shownIn, want string }{
		{"t/0/log", "a", "b\n", "t/0/@12", "ab\n"},
		{"t/0/log@12", "a\nb", "c\n", "t/0/@12", "a\nbc\n"},
		{"t/log", "a", "b\n", "t/0/@12", "ab\n"},
		{"t/log.kv", "k\ta", "b\n", "t/keys/k", "ab"},
		{"t/config", "flush.ms=1", "2\n", "t/config", "flush.ms=12\n"},
		{"t/0/ctl", "roll\n", "delete-before 3\n", "t/0/start", "3\n"},
	} {
		treetest.Run(t, func(f *treetest.Mount) {
			f.Put("t/0/log", strings.Repeat("x\n", 12))
			file := f.Open(test.path, treetest.AppendOnly)
			f.OK(f.Write(file, test.before))
			f.Restart()
			file = f.Tree.OpenFile(file.ID)
			f.OK(f.Write(file, test.after))
			file.Release()
			f.Mentions(test.shownIn, test.want)
		})
	}
}

func TestEmptyLogOpenedWithoutAppendTakesWritesAfterARestart(t *testing.T) {
	treetest.Run(t, func(f *treetest.Mount) {
		file := f.Open("t/0/log", syscall.O_WRONLY)
		f.Restart()
		_, errno := f.Tree.OpenFile(file.ID).Write(f.Context(), f.Caller, tree.Write{Data: []byte("a\n"), Flags: syscall.O_WRONLY})
		f.OK(errno)
		f.Holds("t/0/log", "a\n")
	})
}

func TestTextOfARemovedPartitionStaysReadableAfterARestart(t *testing.T) {
	treetest.Run(t, func(f *treetest.Mount) {
		file := f.Open("t/0/end", syscall.O_RDONLY)
		f.OK(f.Remove("t/0", f.Tree.Rmdir))
		f.Restart()
		file = f.Tree.OpenFile(file.ID)
		_, errno := f.Tree.Stat(f.Context(), f.Caller, file.Entry())
		f.OK(errno)
		if got := f.Read(file); got != "0\n" {
			f.Errorf("end reads %q", got)
		}
	})
}

func TestWriterThatIsBackInItsFirstStateStaysSoAfterASecondRestart(t *testing.T) {
	treetest.Run(t, func(f *treetest.Mount) {
		f.Put("t/config", "max.message.bytes=200\n")
		file := f.Open("t/0/log", treetest.AppendOnly)
		_, errno := file.Write(f.Context(), f.Caller, tree.Write{Data: []byte("one\ntwo\n"), Flags: treetest.AppendOnly, MayBeCut: true})
		f.OK(errno)
		f.Restart()
		f.OK(f.Write(f.Tree.OpenFile(file.ID), "the start of a line"))
		f.Restart()
		file = f.Tree.OpenFile(file.ID)
		f.Gives(f.Write(file, strings.Repeat("x", 300)+"\n"), syscall.EMSGSIZE)
		f.Mentions(".errors", "line 3: ")
		// Only a write that began at the start of a line leaves the file usable when it fails.
		f.Gives(f.Write(file, "four\n"), syscall.EMSGSIZE)
	})
}
