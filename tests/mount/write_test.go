package tests

import (
	"fmt"
	"os"
	"regexp"
	"runtime"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"
)

func TestLogCannotBeTruncated(t *testing.T) {
	s := mounted(t)
	log := s.path("log")
	appendTo(t, log, "a\n")
	for _, flags := range []int{os.O_RDWR | os.O_TRUNC, os.O_WRONLY | os.O_TRUNC, appending | os.O_TRUNC, os.O_RDONLY | os.O_TRUNC} {
		_, err := os.OpenFile(log, flags, 0)
		wantErrno(t, fmt.Sprintf("open with flags %#x", flags), err, syscall.EPERM)
	}
	file := open(t, log, os.O_RDWR|os.O_APPEND|os.O_CREATE)
	wantErrno(t, "ftruncate", file.Truncate(0), syscall.EPERM)
	write(t, file, "b\n")
	both := make([]byte, 4)
	_, err := file.ReadAt(both, 0)
	check(t, err)
	wantText(t, "a read on the appending file", string(both), "a\nb\n")
}

func TestEveryByteIsKept(t *testing.T) {
	s := mounted(t)
	all := make([]byte, 256)
	for i := range all {
		all[i] = byte(i)
	}
	text := "\ufeffbom\r\n\n\x00\n" + string(all) + "\n"
	appendTo(t, s.path("log"), text)
	wantFile(t, s.path("log"), text)
	wantFile(t, s.path("end"), "5\n")
}

func TestLinesArePutTogetherPerOpenFile(t *testing.T) {
	s := mounted(t)
	one, two := open(t, s.path("log"), appending), open(t, s.path("log"), appending)
	write(t, one, "a")
	write(t, two, "x")
	wantFile(t, s.path("log"), "")
	write(t, one, "b\nc")
	write(t, two, "y\n")
	wantFile(t, s.path("log"), "ab\nxy\n")
	check(t, one.Close())
	wantFile(t, s.path("log"), "ab\nxy\nc\n")
}

func TestOnlyTheLastCloseEndsALine(t *testing.T) {
	s := mounted(t)
	file := open(t, s.path("log"), appending)
	write(t, file, "a")
	duplicate, err := syscall.Dup(int(file.Fd()))
	check(t, err)
	check(t, syscall.Close(duplicate))
	wantFile(t, s.path("log"), "") // and this must not wait for ever
	write(t, file, "b")
	check(t, file.Sync())
	write(t, file, "c\n")
	wantFile(t, s.path("log"), "abc\n")
}

func TestUnfinishedLinesKeepTheirOrder(t *testing.T) {
	s := mounted(t)
	var want strings.Builder
	for i := range 500 {
		appendTo(t, s.path("log"), fmt.Sprint("a", i))
		appendTo(t, s.path("log"), fmt.Sprint("b", i, "\n"))
		fmt.Fprintf(&want, "a%d\nb%d\n", i, i)
	}
	wantFile(t, s.path("log"), want.String())
}

func TestRoutedLinesWaitForAnUnfinishedOne(t *testing.T) {
	s := mounted(t)
	routed := open(t, s.mnt+"/t/log.kv", appending)
	const rounds = 1500
	for range rounds {
		appendTo(t, s.path("log"), "a")
		write(t, routed, "key\tb\n")
	}
	wantFile(t, s.path("log"), strings.Repeat("a\nb\n", rounds))
}

func TestOneWriteLargerThanARequest(t *testing.T) {
	s := mounted(t, "--set", "segment.bytes=1MiB")
	text := strings.Repeat(strings.Repeat("x", 700_000)+"\nshort\n", 5)
	if n, err := writeOnce(open(t, s.path("log"), appending), text); n != len(text) {
		t.Fatalf("wrote %d of %d bytes: %v", n, len(text), err)
	}
	wantFile(t, s.path("log"), text)
	wantFile(t, s.path("end"), "10\n")
}

var tooLong = strings.Repeat("x", 2000)

func TestFailedFileStaysFailed(t *testing.T) {
	s := mounted(t, "--set", "max.message.bytes=1000")
	file := open(t, s.path("log"), appending)
	if n, err := writeOnce(file, "a\nb\n"+tooLong+"\nc\nfrag"); n != 4 || err != nil {
		t.Fatalf("the write gave %d, %v; want the 4 bytes before the long line", n, err)
	}
	_, err := writeOnce(file, "ment\nd\n")
	wantErrno(t, "the next write", err, syscall.EMSGSIZE)
	wantErrno(t, "fsync", file.Sync(), syscall.EMSGSIZE)
	wantErrno(t, "close", file.Close(), syscall.EMSGSIZE)
	appendTo(t, s.path("log"), "e\n")
	wantFile(t, s.path("log"), "a\nb\ne\n")
	if report := readFile(t, s.mnt+"/.errors"); !regexp.MustCompile(`t/0/log EMSGSIZE: .*line 3\b`).MatchString(report) {
		t.Errorf(".errors does not name line 3:\n%s", report)
	}
}

func TestFailureDropsTheUnfinishedLine(t *testing.T) {
	s := mounted(t, "--set", "max.message.bytes=1000")
	file := open(t, s.path("log"), appending)
	write(t, file, "a\nfragment")
	_, err := writeOnce(file, tooLong+"\n")
	wantErrno(t, "the write", err, syscall.EMSGSIZE)
	_, err = writeOnce(file, "b\n")
	wantErrno(t, "the next write", err, syscall.EMSGSIZE)
	wantErrno(t, "close", file.Close(), syscall.EMSGSIZE)
	wantFile(t, s.path("log"), "a\n")
}

func TestLoggerGoesOnAfterARefusedWholeLine(t *testing.T) {
	s := mounted(t, "--set", "max.message.bytes=1000")
	file := open(t, s.path("log"), appending)
	write(t, file, "a\n")
	_, err := writeOnce(file, tooLong+"\n")
	wantErrno(t, "the write", err, syscall.EMSGSIZE)
	write(t, file, "b\n")
	check(t, file.Sync())
	check(t, file.Close())
	wantFile(t, s.path("log"), "a\nb\n")
}

// A signal interrupts the request, and a writer that gets EINTR writes again.
func TestSignalsNeverRepeatALine(t *testing.T) {
	s := mounted(t)
	file := open(t, s.path("log"), appending)
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	thread, done := unix.Gettid(), make(chan struct{})
	defer close(done)
	var signals atomic.Int64
	go func() {
		for pause := unix.NsecToTimespec(50_000); !isClosed(done); _ = unix.Nanosleep(&pause, nil) {
			if unix.Tgkill(os.Getpid(), thread, unix.SIGURG) == nil {
				signals.Add(1)
			}
		}
	}()
	var want strings.Builder
	for i := range scaled(1000, 10_000) {
		line := fmt.Sprintln(i)
		if i%250 == 0 { // more than one request
			line = strings.Repeat(strings.Repeat("x", 999)+line, 1100)
		}
		write(t, file, line)
		want.WriteString(line)
	}
	if signals.Load() == 0 {
		t.Fatal("no signal was sent during the writes")
	}
	wantFile(t, s.path("log"), want.String())
}

func isClosed(done <-chan struct{}) bool {
	select {
	case <-done:
		return true
	default:
		return false
	}
}

func TestConfigChangesAtCloseOrNotAtAll(t *testing.T) {
	s := mounted(t)
	config := s.mnt + "/t/config"
	before := readFile(t, config)
	refused := open(t, config, os.O_WRONLY|os.O_TRUNC)
	write(t, refused, "segment.ms=5\n")
	_, err := writeOnce(refused, "segment.bytes=few\n")
	wantErrno(t, "a bad value", err, syscall.EINVAL)
	wantErrno(t, "close", refused.Close(), syscall.EINVAL)
	wantFile(t, config, before)

	reader := open(t, config, os.O_RDONLY)
	if size := sizeOf(t, reader); size != int64(len(before)) {
		t.Errorf("fstat gave %d, want %d", size, len(before))
	}
	snapshot := make([]byte, 2*len(before))
	_, err = reader.Read(snapshot[:10])
	check(t, err)

	accepted := open(t, config, os.O_WRONLY)
	write(t, accepted, "retention.bytes=123456\n")
	write(t, accepted, "segment.bytes=2KiB\n")
	wantFile(t, config, before)
	check(t, accepted.Close())
	wantFile(t, config, strings.NewReplacer(
		"retention.bytes=-1", "retention.bytes=123456", "segment.bytes=1073741824", "segment.bytes=2048").Replace(before))

	n, err := reader.Read(snapshot[10:])
	check(t, err)
	wantText(t, "a read across the change", string(snapshot[:10+n]), before)
}
