package node_test

import (
	"path"
	"strings"
	"syscall"
	"testing"

	"topicfs/fs/tree/treetest"
)

func TestListingsLeaveOutOtherWaysToRead(t *testing.T) {
	treetest.Run(t, func(f *treetest.Mount) {
		for dir, want := range map[string]string{
			"": ". .. .errors t", "t": ". .. config 0", "t/0": ". .. log start end stats cursors", "t/0/cursors": ". ..",
		} {
			entries, errno := f.Tree.OpenDir(f.Caller, f.Entry(dir)).List(f.Context(), f.Caller, 0)
			f.OK(errno)
			var names []string
			for _, e := range entries {
				names = append(names, e.Name)
			}
			if got := strings.Join(names, " "); got != want {
				f.Fatalf("%q lists %q, want %q", dir, got, want)
			}
			for _, e := range entries[2:] {
				if attr, _ := f.Lookup(path.Join(dir, e.Name)); attr.Ino != e.Ino || attr.Mode&syscall.S_IFMT != e.Mode {
					f.Errorf("%q lists %+v, but a look-up gives %+v", dir, e, attr)
				}
			}
		}
	})
}

func TestListingHoldsStillUntilItIsRewound(t *testing.T) {
	treetest.Run(t, func(f *treetest.Mount) {
		dir := f.Tree.OpenDir(f.Caller, f.Entry("t"))
		first, _ := dir.List(f.Context(), f.Caller, 0)
		f.OK(f.Mkdir("t/1"))
		rest, _ := dir.List(f.Context(), f.Caller, 3)
		again, _ := dir.List(f.Context(), f.Caller, 0)
		if len(first) != 4 || len(rest) != 1 || len(again) != 5 {
			f.Errorf("listed %v, then %v, then %v", first, rest, again)
		}
	})
}

func TestNamesShowTheirRecords(t *testing.T) {
	treetest.Run(t, func(f *treetest.Mount) {
		f.Put("t/0/log", "a\nb\nc\n")
		for name, want := range map[string]string{
			"log": "a\nb\nc\n", "@1": "b\nc\n", "@0..+1": "a\n", "@-1": "c\n", "start": "0\n", "end": "3\n", "@-2.offset": "1\n",
		} {
			f.Holds("t/0/"+name, want)
			if attr, _ := f.Lookup("t/0/" + name); attr.Size != int64(len(want)) {
				f.Errorf("%s has size %d, want %d", name, attr.Size, len(want))
			}
		}
		f.Gives(f.LookupErrno("t/0/other"), syscall.ENOENT)
		f.Gives(f.LookupErrno("t/00"), syscall.ENOENT)
		f.Holds(".errors", "")
		f.Gives(f.LookupErrno("t/0/@9"), syscall.ERANGE)
		f.Mentions(".errors", "t/0/@9 ERANGE")
	})
}

func TestLogGetsANewEntryOnlyWhenItsHeadIsCut(t *testing.T) {
	treetest.Run(t, func(f *treetest.Mount) {
		old := f.Entry("t/0/log")
		before, _ := f.Lookup("t/0/log")
		f.Put("t/0/log", "a\nb\n")
		if f.Entry("t/0/log") != old {
			f.Error("an append gave log a new entry")
		}
		reader := f.Open("t/0/log", syscall.O_RDONLY)
		f.Put("t/0/ctl", "delete-before 1\n")
		if after, _ := f.Lookup("t/0/log"); f.Entry("t/0/log") == old || after.Ino != before.Ino {
			f.Errorf("after a cut, log has its old entry, or the inode %d in place of %d", after.Ino, before.Ino)
		}
		f.Holds("t/0/log", "b\n")
		if got := f.Read(reader); got != "a\nb\n" {
			f.Errorf("the open file now reads %q", got)
		}
	})
}

func TestRecordsCannotBeLostByAccident(t *testing.T) {
	treetest.Run(t, func(f *treetest.Mount) {
		f.Put("t/0/log", "a\n")
		f.Gives(f.OpenErrno("t/0/log", treetest.Overwrite), syscall.EPERM)
		f.Gives(f.Remove("t/0/log", f.Tree.Unlink), syscall.EPERM)
		f.Gives(f.Remove("t/0/log", f.Tree.RefuseRename), syscall.EPERM)
		f.Gives(f.Remove("t/0", f.Tree.Rmdir), syscall.ENOTEMPTY)
		f.Holds("t/0/log", "a\n")
		f.Mentions("t/0/stats", `"refusals":3`)
	})
}

func TestOnlyTopicsPartitionsAndCursorsCanBeMade(t *testing.T) {
	treetest.Run(t, func(f *treetest.Mount) {
		f.Gives(f.Mkdir("t/01"), syscall.EINVAL)
		f.Gives(f.Mkdir("t/0/deeper"), syscall.EPERM)
		_, errno := f.Create("t/0/notes")
		f.Gives(errno, syscall.EPERM)
		f.OK(f.Remove("t/0", f.Tree.Rmdir))
		f.Gives(f.LookupErrno("t/0"), syscall.ENOENT)
	})
}
