package tree

import (
	"strings"
	"syscall"
	"testing"
)

func TestListingsLeaveOutOtherWaysToRead(t *testing.T) {
	withTree(t, func(f *front) {
		for dir, want := range map[string]string{
			"": ". .. .errors t", "t": ". .. config 0", "t/0": ". .. log start end stats cursors", "t/0/cursors": ". ..",
		} {
			entries, errno := f.tree.OpenDir(f.caller, f.entry(dir)).List(f.Context(), f.caller, 0)
			f.ok(errno)
			var names []string
			for _, e := range entries {
				names = append(names, e.Name)
			}
			if got := strings.Join(names, " "); got != want {
				f.Fatalf("%q lists %q, want %q", dir, got, want)
			}
			for _, e := range entries[2:] {
				if attr, _ := f.lookup(f.entry(dir).childPath(e.Name)); attr.Ino != e.Ino || attr.Mode&syscall.S_IFMT != e.Mode {
					f.Errorf("%q lists %+v, but a look-up gives %+v", dir, e, attr)
				}
			}
		}
	})
}

func TestListingHoldsStillUntilItIsRewound(t *testing.T) {
	withTree(t, func(f *front) {
		dir := f.tree.OpenDir(f.caller, f.entry("t"))
		first, _ := dir.List(f.Context(), f.caller, 0)
		f.ok(f.mkdir("t/1"))
		rest, _ := dir.List(f.Context(), f.caller, 3)
		again, _ := dir.List(f.Context(), f.caller, 0)
		if len(first) != 4 || len(rest) != 1 || len(again) != 5 {
			f.Errorf("listed %v, then %v, then %v", first, rest, again)
		}
	})
}

func TestNamesShowTheirRecords(t *testing.T) {
	withTree(t, func(f *front) {
		f.put("t/0/log", "a\nb\nc\n")
		for name, want := range map[string]string{
			"log": "a\nb\nc\n", "@1": "b\nc\n", "@0..+1": "a\n", "@-1": "c\n", "start": "0\n", "end": "3\n", "@-2.offset": "1\n",
		} {
			f.holds("t/0/"+name, want)
			if attr, _ := f.lookup("t/0/" + name); attr.Size != int64(len(want)) {
				f.Errorf("%s has size %d, want %d", name, attr.Size, len(want))
			}
		}
		f.gives(f.lookupErrno("t/0/other"), syscall.ENOENT)
		f.gives(f.lookupErrno("t/00"), syscall.ENOENT)
		f.holds(".errors", "")
		f.gives(f.lookupErrno("t/0/@9"), syscall.ERANGE)
		f.mentions(".errors", "t/0/@9 ERANGE")
	})
}

func TestLogGetsANewEntryOnlyWhenItsHeadIsCut(t *testing.T) {
	withTree(t, func(f *front) {
		old := f.entry("t/0/log")
		f.put("t/0/log", "a\nb\n")
		if f.entry("t/0/log") != old {
			f.Error("an append gave log a new entry")
		}
		reader := f.open("t/0/log", syscall.O_RDONLY)
		f.put("t/0/ctl", "delete-before 1\n")
		if fresh := f.entry("t/0/log"); fresh == old || fresh.number != old.number {
			f.Errorf("after a cut, log is %+v; it was %+v", fresh, old)
		}
		f.holds("t/0/log", "b\n")
		if got := f.read(reader); got != "a\nb\n" {
			f.Errorf("the open file now reads %q", got)
		}
	})
}

func TestRecordsCannotBeLostByAccident(t *testing.T) {
	withTree(t, func(f *front) {
		f.put("t/0/log", "a\n")
		f.gives(f.openErrno("t/0/log", overwrite), syscall.EPERM)
		f.gives(f.remove("t/0/log", f.tree.Unlink), syscall.EPERM)
		f.gives(f.remove("t/0/log", f.tree.RefuseRename), syscall.EPERM)
		f.gives(f.remove("t/0", f.tree.Rmdir), syscall.ENOTEMPTY)
		f.holds("t/0/log", "a\n")
		f.mentions("t/0/stats", `"refusals":3`)
	})
}

func TestOnlyTopicsPartitionsAndCursorsCanBeMade(t *testing.T) {
	withTree(t, func(f *front) {
		f.gives(f.mkdir("t/01"), syscall.EINVAL)
		f.gives(f.mkdir("t/0/deeper"), syscall.EPERM)
		_, errno := f.create("t/0/notes")
		f.gives(errno, syscall.EPERM)
		f.ok(f.remove("t/0", f.tree.Rmdir))
		f.gives(f.lookupErrno("t/0"), syscall.ENOENT)
	})
}
