package node_test

import (
	"syscall"
	"testing"

	"topicfs/fs/tree/treetest"
)

func TestRoutingKeepsAKeyInOnePartition(t *testing.T) {
	treetest.Run(t, func(f *treetest.Mount) {
		f.OK(f.Mkdir("t/1"))
		f.Put("t/log.kv", "k\t1\n")
		f.Put("t/log.kv", "k\t2\n")
		if a, b := f.Cat("t/0/log"), f.Cat("t/1/log"); a+b != "1\n2\n" || a != "" && b != "" {
			f.Errorf("the partitions hold %q and %q", a, b)
		}
	})
}

func TestRecordsWithNoKeyTakeTurnsAcrossFiles(t *testing.T) {
	treetest.Run(t, func(f *treetest.Mount) {
		f.OK(f.Mkdir("t/1"))
		for range 2 {
			f.Put("t/log.jsonl", `{"value":"a"}`+"\n")
		}
		f.Holds("t/0/log", "a\n")
		f.Holds("t/1/log", "a\n")
	})
}

func TestRoutingNeedsEveryPartition(t *testing.T) {
	treetest.Run(t, func(f *treetest.Mount) {
		f.OK(f.Mkdir("t/2"))
		f.Gives(f.OpenErrno("t/log.kv", treetest.AppendOnly), syscall.EINVAL)
		f.OK(f.Mkdir("t/1"))
		f.OK(f.OpenErrno("t/log.kv", treetest.AppendOnly))
	})
}

func TestOpenFileDoesNotRouteToANewPartitionWithOtherRights(t *testing.T) {
	treetest.Run(t, func(f *treetest.Mount) {
		file := f.Open("t/log.kv", treetest.AppendOnly)
		f.OK(f.Mkdir("t/1"))
		f.OK(f.Chmod("t/1/log", 0o444))
		f.Gives(f.Write(file, "k\tv\n"), syscall.EACCES)
	})
}

func TestRoutedFileDropsItsBOMAndTakesUTF16(t *testing.T) {
	for _, test := range []struct{ path, text string }{
		{"t/log.kv", "\ufeffk\tv\n"},
		{"t/log.jsonl", "\ufeff" + `{"key":"k","value":"v"}` + "\n"},
		{"t/log.kv", "\xff\xfek\x00\t\x00v\x00\n\x00"},
	} {
		treetest.Run(t, func(f *treetest.Mount) {
			f.Put(test.path, test.text)
			f.Holds("t/0/log.kv", "k\tv\n")
		})
	}
}
