package tree

import (
	"syscall"
	"testing"
)

func TestUnfinishedLineIsStoredAtTheLastClose(t *testing.T) {
	withTree(t, func(f *front) {
		file := f.open("t/0/log", appendOnly)
		f.ok(f.write(file, "a"))
		f.ok(f.flush(file))
		f.ok(f.write(file, "b"))
		f.holds("t/0/log", "")
		file.Release()
		f.holds("t/0/log", "ab\n")
		if f.tree.OpenFile(file.ID) != nil {
			f.Error("the released file is still in the table")
		}
	})
}

func TestVerdictOnAMalformedLineGoesOnlyToTheOpenerWhoWroteIt(t *testing.T) {
	withTree(t, func(f *front) {
		file := f.open("t/0/log.jsonl", appendOnly)
		f.ok(f.write(file, `{"value":`))
		f.ok(file.Flush(f.caller, ownTable+1))
		f.ok(file.Flush(Caller{Thread: uint32(syscall.Getppid())}, ownTable))
		f.gives(f.flush(file), syscall.EINVAL)

		f.ok(f.write(file, `"a"}`))
		f.ok(f.flush(file))
		file.Release()
		f.holds("t/0/log", "a\n")
		f.holds(".errors", "")
	})
}

func TestVerdictOnARefusedLineGoesToAnyWriter(t *testing.T) {
	withTree(t, func(f *front) {
		f.put("t/config", "cleanup.policy=compact\n")
		file := f.open("t/0/log", appendOnly)
		f.ok(f.write(file, "no key"))
		f.gives(file.Flush(Caller{Thread: uint32(syscall.Getppid())}, ownTable), syscall.EINVAL)
		file.Release()
		f.mentions("t/0/stats", `"dropped":1`)
		f.mentions(".errors", "t/0/log EINVAL")
	})
}

func TestFailedFileStaysFailedAndIsReportedOnce(t *testing.T) {
	withTree(t, func(f *front) {
		const good = `{"value":"a"}` + "\n"
		file := f.open("t/0/log.jsonl", appendOnly)
		if n, errno := file.Write(f.Context(), f.caller, Write{Data: []byte(good + "bad\n"), Flags: appendOnly}); n != len(good) || errno != 0 {
			f.Errorf("the write gave %d, %v; want a short one of %d", n, errno, len(good))
		}
		f.gives(f.write(file, good), syscall.EINVAL)
		f.gives(file.Sync(f.caller), syscall.EINVAL)
		f.gives(f.flush(file), syscall.EINVAL)
		file.Release()
		f.holds("t/0/log", "a\n")
		f.mentions("t/0/stats", `"refusals":1`)
	})
}
