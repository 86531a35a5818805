package tree

import (
	"syscall"
	"testing"
)

func TestConfigTakesEffectAtTheLastClose(t *testing.T) {
	withTree(t, func(f *front) {
		before := f.cat("t/config")
		file := f.open("t/config", overwrite)
		f.ok(f.write(file, "segment.bytes=2KiB\n"))
		f.ok(f.flush(file))
		f.ok(f.write(file, "flush.messages=5"))
		f.holds("t/config", before)
		file.Release()
		f.mentions("t/config", "segment.bytes=2048\n")
		f.mentions("t/config", "flush.messages=5\n")
	})
}

func TestOneRefusedSettingVoidsTheOthers(t *testing.T) {
	withTree(t, func(f *front) {
		before := f.cat("t/config")
		file := f.open("t/config", overwrite)
		f.ok(f.write(file, "segment.bytes=2KiB\n"))
		f.ok(f.flush(file))
		f.gives(f.write(file, "flush.messages=many\n"), syscall.EINVAL)
		f.gives(f.flush(file), syscall.EINVAL)
		file.Release()
		f.holds("t/config", before)
	})
}
