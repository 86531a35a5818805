package mount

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

	"topicfs/internal/testenv"
	. "topicfs/tests/harness"
)

func TestLogCannotBeTruncated(t *testing.T) {
	s := Mounted(t)
	log := s.Path("log")
	AppendTo(t, log, "a\n")
	for _, flags := range []int{os.O_RDWR | os.O_TRUNC, os.O_WRONLY | os.O_TRUNC, Appending | os.O_TRUNC, os.O_RDONLY | os.O_TRUNC} {
		_, err := os.OpenFile(log, flags, 0)
		WantErrno(t, fmt.Sprintf("open with flags %#x", flags), err, syscall.EPERM)
	}
	file := Open(t, log, os.O_RDWR|os.O_APPEND|os.O_CREATE)
	WantErrno(t, "ftruncate", file.Truncate(0), syscall.EPERM)
	Write(t, file, "b\n")
	both := make([]byte, 4)
	_, err := file.ReadAt(both, 0)
	Check(t, err)
	WantText(t, "a read on the appending file", string(both), "a\nb\n")
}

func TestEveryByteIsKept(t *testing.T) {
	s := Mounted(t)
	all := make([]byte, 256)
	for i := range all {
		all[i] = byte(i)
	}
	text := "\ufeffbom\r\n\n\x00\n" + string(all) + "\n"
	AppendTo(t, s.Path("log"), text)
	WantFile(t, s.Path("log"), text)
	WantFile(t, s.Path("end"), "5\n")
}

func TestLinesArePutTogetherPerOpenFile(t *testing.T) {
	s := Mounted(t)
	one, two := Open(t, s.Path("log"), Appending), Open(t, s.Path("log"), Appending)
	Write(t, one, "a")
	Write(t, two, "x")
	WantFile(t, s.Path("log"), "")
	Write(t, one, "b\nc")
	Write(t, two, "y\n")
	WantFile(t, s.Path("log"), "ab\nxy\n")
	Check(t, one.Close())
	WantFile(t, s.Path("log"), "ab\nxy\nc\n")
}

func TestOnlyTheLastCloseEndsALine(t *testing.T) {
	s := Mounted(t)
	file := Open(t, s.Path("log"), Appending)
	Write(t, file, "a")
	duplicate, err := syscall.Dup(int(file.Fd()))
	Check(t, err)
	Check(t, syscall.Close(duplicate))
	WantFile(t, s.Path("log"), "") // The read must not wait for the line to be finished.
	Write(t, file, "b")
	Check(t, file.Sync())
	Write(t, file, "c\n")
	WantFile(t, s.Path("log"), "abc\n")
}

func TestUnfinishedLinesKeepTheirOrder(t *testing.T) {
	s := Mounted(t)
	var want strings.Builder
	for i := range 500 {
		AppendTo(t, s.Path("log"), fmt.Sprint("a", i))
		AppendTo(t, s.Path("log"), fmt.Sprint("b", i, "\n"))
		fmt.Fprintf(&want, "a%d\nb%d\n", i, i)
	}
	WantFile(t, s.Path("log"), want.String())
}

func TestRoutedLinesWaitForAnUnfinishedOne(t *testing.T) {
	s := Mounted(t)
	routed := Open(t, s.Mnt+"/t/log.kv", Appending)
	const rounds = 1500
	for range rounds {
		AppendTo(t, s.Path("log"), "a")
		Write(t, routed, "key\tb\n")
	}
	WantFile(t, s.Path("log"), strings.Repeat("a\nb\n", rounds))
}

func TestOneWriteLargerThanARequest(t *testing.T) {
	s := Mounted(t, "--set", "segment.bytes=1MiB")
	text := strings.Repeat(strings.Repeat("x", 700_000)+"\nshort\n", 5)
	if n, err := WriteOnce(Open(t, s.Path("log"), Appending), text); n != len(text) {
		t.Fatalf("wrote %d of %d bytes: %v", n, len(text), err)
	}
	WantFile(t, s.Path("log"), text)
	WantFile(t, s.Path("end"), "10\n")
}

var tooLong = strings.Repeat("x", 2000)

func TestFailedFileStaysFailed(t *testing.T) {
	s := Mounted(t, "--set", "max.message.bytes=1000")
	file := Open(t, s.Path("log"), Appending)
	if n, err := WriteOnce(file, "a\nb\n"+tooLong+"\nc\nfrag"); n != 4 || err != nil {
		t.Fatalf("the write gave %d, %v; want the 4 bytes before the long line", n, err)
	}
	_, err := WriteOnce(file, "ment\nd\n")
	WantErrno(t, "the next write", err, syscall.EMSGSIZE)
	WantErrno(t, "fsync", file.Sync(), syscall.EMSGSIZE)
	WantErrno(t, "close", file.Close(), syscall.EMSGSIZE)
	AppendTo(t, s.Path("log"), "e\n")
	WantFile(t, s.Path("log"), "a\nb\ne\n")
	if report := ReadFile(t, s.Mnt+"/.errors"); !regexp.MustCompile(`t/0/log EMSGSIZE: .*line 3\b`).MatchString(report) {
		t.Errorf(".errors does not name line 3:\n%s", report)
	}
}

func TestFailureDropsTheUnfinishedLine(t *testing.T) {
	s := Mounted(t, "--set", "max.message.bytes=1000")
	file := Open(t, s.Path("log"), Appending)
	Write(t, file, "a\nfragment")
	_, err := WriteOnce(file, tooLong+"\n")
	WantErrno(t, "the write", err, syscall.EMSGSIZE)
	_, err = WriteOnce(file, "b\n")
	WantErrno(t, "the next write", err, syscall.EMSGSIZE)
	WantErrno(t, "close", file.Close(), syscall.EMSGSIZE)
	WantFile(t, s.Path("log"), "a\n")
}

func TestLoggerGoesOnAfterARefusedWholeLine(t *testing.T) {
	s := Mounted(t, "--set", "max.message.bytes=1000")
	file := Open(t, s.Path("log"), Appending)
	Write(t, file, "a\n")
	_, err := WriteOnce(file, tooLong+"\n")
	WantErrno(t, "the write", err, syscall.EMSGSIZE)
	Write(t, file, "b\n")
	Check(t, file.Sync())
	Check(t, file.Close())
	WantFile(t, s.Path("log"), "a\nb\n")
}

// A signal interrupts the request, and a writer that gets EINTR writes again.
func TestSignalsNeverRepeatALine(t *testing.T) {
	s := Mounted(t)
	file := Open(t, s.Path("log"), Appending)
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	thread, done := unix.Gettid(), make(chan struct{})
	defer close(done)
	var signals atomic.Int64
	go func() {
		for pause := unix.NsecToTimespec(50_000); !IsClosed(done); _ = unix.Nanosleep(&pause, nil) {
			if unix.Tgkill(os.Getpid(), thread, unix.SIGURG) == nil {
				signals.Add(1)
			}
		}
	}()
	var want strings.Builder
	for i := range testenv.Scaled(1000, 10_000) {
		line := fmt.Sprintln(i)
		if i%250 == 0 { // more than one request
			line = strings.Repeat(strings.Repeat("x", 999)+line, 1100)
		}
		Write(t, file, line)
		want.WriteString(line)
	}
	if signals.Load() == 0 {
		t.Fatal("no signal was sent during the writes")
	}
	WantFile(t, s.Path("log"), want.String())
}

func TestConfigChangesAtCloseOrNotAtAll(t *testing.T) {
	s := Mounted(t)
	config := s.Mnt + "/t/config"
	before := ReadFile(t, config)
	refused := Open(t, config, os.O_WRONLY|os.O_TRUNC)
	Write(t, refused, "segment.ms=5\n")
	_, err := WriteOnce(refused, "segment.bytes=few\n")
	WantErrno(t, "a bad value", err, syscall.EINVAL)
	WantErrno(t, "close", refused.Close(), syscall.EINVAL)
	WantFile(t, config, before)

	reader := Open(t, config, os.O_RDONLY)
	if size := SizeOf(t, reader); size != int64(len(before)) {
		t.Errorf("fstat gave %d, want %d", size, len(before))
	}
	snapshot := make([]byte, 2*len(before))
	_, err = reader.Read(snapshot[:10])
	Check(t, err)

	accepted := Open(t, config, os.O_WRONLY)
	Write(t, accepted, "retention.bytes=123456\n")
	Write(t, accepted, "segment.bytes=2KiB\n")
	WantFile(t, config, before)
	Check(t, accepted.Close())
	WantFile(t, config, strings.NewReplacer(
		"retention.bytes=-1", "retention.bytes=123456", "segment.bytes=1073741824", "segment.bytes=2048").Replace(before))

	n, err := reader.Read(snapshot[10:])
	Check(t, err)
	WantText(t, "a read across the change", string(snapshot[:10+n]), before)
}
