package tree

import (
	"syscall"
	"testing"
)

func TestRoutingKeepsAKeyInOnePartition(t *testing.T) {
	withTree(t, func(f *front) {
		f.ok(f.mkdir("t/1"))
		f.put("t/log.kv", "k\t1\n")
		f.put("t/log.kv", "k\t2\n")
		if a, b := f.cat("t/0/log"), f.cat("t/1/log"); a+b != "1\n2\n" || a != "" && b != "" {
			f.Errorf("the partitions hold %q and %q", a, b)
		}
	})
}

func TestRecordsWithNoKeyTakeTurnsAcrossFiles(t *testing.T) {
	withTree(t, func(f *front) {
		f.ok(f.mkdir("t/1"))
		for range 2 {
			f.put("t/log.jsonl", `{"value":"a"}`+"\n")
		}
		f.holds("t/0/log", "a\n")
		f.holds("t/1/log", "a\n")
	})
}

func TestRoutingNeedsEveryPartition(t *testing.T) {
	withTree(t, func(f *front) {
		f.ok(f.mkdir("t/2"))
		f.gives(f.openErrno("t/log.kv", appendOnly), syscall.EINVAL)
		f.ok(f.mkdir("t/1"))
		f.ok(f.openErrno("t/log.kv", appendOnly))
	})
}

func TestOpenFileDoesNotRouteToANewPartitionWithOtherRights(t *testing.T) {
	withTree(t, func(f *front) {
		file := f.open("t/log.kv", appendOnly)
		f.ok(f.mkdir("t/1"))
		f.ok(f.chmod("t/1/log", 0o444))
		f.gives(f.write(file, "k\tv\n"), syscall.EACCES)
	})
}
