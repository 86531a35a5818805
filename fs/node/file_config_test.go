package node_test

import (
	"syscall"
	"testing"

	"topicfs/fs/tree/treetest"
)

func TestConfigTakesEffectAtTheLastClose(t *testing.T) {
	treetest.Run(t, func(f *treetest.Mount) {
		before := f.Cat("t/config")
		file := f.Open("t/config", treetest.Overwrite)
		f.OK(f.Write(file, "segment.bytes=2KiB\n"))
		f.OK(f.Flush(file))
		f.OK(f.Write(file, "flush.messages=5"))
		f.Holds("t/config", before)
		file.Release()
		f.Mentions("t/config", "segment.bytes=2048\n")
		f.Mentions("t/config", "flush.messages=5\n")
	})
}

func TestOneRefusedSettingVoidsTheOthers(t *testing.T) {
	treetest.Run(t, func(f *treetest.Mount) {
		before := f.Cat("t/config")
		file := f.Open("t/config", treetest.Overwrite)
		f.OK(f.Write(file, "segment.bytes=2KiB\n"))
		f.OK(f.Flush(file))
		f.Gives(f.Write(file, "flush.messages=many\n"), syscall.EINVAL)
		f.Gives(f.Flush(file), syscall.EINVAL)
		file.Release()
		f.Holds("t/config", before)
	})
}
