package tree

import (
	"testing"
	"time"

	"topicfs/internal/backend"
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

type placedBackend struct {
	backend.Backend
	remote bool
}

func (b placedBackend) IsRemote() bool { return b.remote }

// stuckClose makes a last close that takes a minute to store its line.
func (f *front) stuckClose(remote bool) {
	f.tree.backend = placedBackend{f.tree.backend, remote}
	file := f.closed("t/0/log", "part")
	file.Closed(f.caller)
	f.tree.closeOrder.files[file].hurry.Do(func() { f.tree.closeOrder.files[file].awaited = time.Now() })
	time.AfterFunc(time.Minute, file.Release)
}

func TestOrderOfWritesRestsOnNoTimeout(t *testing.T) {
	for _, remote := range []bool{false, true} {
		withTree(t, func(f *front) {
			second := f.open("t/0/log", appendOnly)
			f.stuckClose(remote)
			f.takes(time.Minute, func() { f.ok(f.write(second, "second\n")) })
			f.holds("t/0/log", "part\nsecond\n")
		})
	}
}

func TestStuckReleaseOnAClusterHoldsReadersUpForALimitedTime(t *testing.T) {
	withTree(t, func(f *front) {
		f.stuckClose(true)
		f.takes(storeWait, func() { f.entry("t/0/log") })
	})
}

func TestLastCloseThatIsQueuedIsBroughtForward(t *testing.T) {
	withTree(t, func(f *front) {
		second := f.open("t/0/log", appendOnly)
		f.closed("t/0/log", "first").Closed(f.caller)
		f.takes(0, func() { f.ok(f.write(second, "second\n")) })
		f.holds("t/0/log", "first\nsecond\n")
	})
}
