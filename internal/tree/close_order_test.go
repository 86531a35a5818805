package tree

import (
	"testing"
	"time"
)

// closed returns a file that was written to and closed, and whose Release has yet to come.
func (f *front) closed(p, text string) *OpenFile {
	f.Helper()
	file := f.open(p, appendOnly)
	f.ok(f.write(file, text))
	f.ok(f.flush(file))
	return file
}

func (f *front) takes(want time.Duration, work func()) {
	f.Helper()
	began := time.Now()
	work()
	if got := time.Since(began); got != want {
		f.Errorf("it waited %v, want %v", got, want)
	}
}

func TestNextWriterWaitsForALateRelease(t *testing.T) {
	withTree(t, func(f *front) {
		second := f.open("t/0/log", appendOnly)
		first := f.closed("t/0/log", "first")
		time.AfterFunc(releaseWait/2, first.Release)
		f.takes(releaseWait/2, func() { f.ok(f.write(second, "second\n")) })
		f.holds("t/0/log", "first\nsecond\n")
	})
}

func TestCloseOfADuplicateCostsOneWait(t *testing.T) {
	withTree(t, func(f *front) {
		f.closed("t/0/log", "unfinished")
		f.takes(releaseWait, func() { f.holds("t/0/end", "0\n") })
		f.takes(0, func() { f.holds("t/0/end", "0\n") })
	})
}

func TestOnlyWhatACloseCanAffectWaits(t *testing.T) {
	withTree(t, func(f *front) {
		f.ok(f.mkdir("t/1"))
		f.ok(f.mkdir("u"))
		for _, test := range []struct {
			written, text, next string
			wait                time.Duration
		}{
			{"t/0/log", "whole\n", "t/0/log", 0},
			{"t/0/log", "part", "t/1/log", 0},
			{"t/0/log", "part", "t/log.kv", releaseWait},
			{"t/0/log", "part", ".errors", releaseWait},
			{"t/config", "flush.ms=5\n", "t/1/log", releaseWait},
			{"t/config", "flush.ms=5\n", "u/config", 0},
		} {
			file := f.closed(test.written, test.text)
			f.takes(test.wait, func() { f.entry(test.next) })
			file.Release()
		}
	})
}

func TestStuckReleaseHoldsOthersUpForALimitedTime(t *testing.T) {
	withTree(t, func(f *front) {
		f.tree.closeOrder.releasing(f.closed("t/0/log", "part"))
		f.takes(releaseWait+storeWait, func() { f.entry("t/0/log") })
	})
}
