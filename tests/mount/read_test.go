package mount

import (
	"errors"
	"fmt"
	"io"
	"os"
	"runtime/debug"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	. "topicfs/tests/harness"
)

func TestOpenFilesGrowWithExactSizes(t *testing.T) {
	s := Mounted(t)
	AppendTo(t, s.Path("log"), "a\nb\n")
	wants := map[string]string{
		"log": "a\nb\nc\nd\n", "@1": "b\nc\nd\n", "@-1": "b\nc\nd\n", "@end": "c\nd\n", "@1..3": "b\nc\n", "@0..end": "a\nb\n",
	}
	files := map[string]*os.File{}
	for name := range wants {
		files[name] = Open(t, s.Path(name), os.O_RDONLY)
		SizeOf(t, files[name]) // a size that the kernel cached would show below
	}
	AppendTo(t, s.Path("log"), "c\nd\n")
	WantFile(t, s.Path("@end"), "")
	WantFile(t, s.Path("@-1"), "d\n")
	for name, want := range wants {
		if size := SizeOf(t, files[name]); size != int64(len(want)) {
			t.Errorf("%s has size %d, want %d", name, size, len(want))
		}
		got, err := io.ReadAll(files[name])
		Check(t, err)
		WantText(t, name, string(got), want)
	}
}

func TestPrivateMappings(t *testing.T) {
	s := Mounted(t)
	text := strings.Repeat("a line of text\n", 1000)
	AppendTo(t, s.Path("log"), text)
	got, err := readMapped(Open(t, s.Path("@0"), os.O_RDONLY), len(text))
	Check(t, err)
	WantText(t, "a mapping of @0", got, text)
	if _, err := readMapped(Open(t, s.Path("log"), os.O_RDONLY), len(text)); err == nil {
		t.Error("log was read through the page cache, where appends leave NULs")
	}
}

func readMapped(file *os.File, size int) (text string, err error) {
	mapping, err := unix.Mmap(int(file.Fd()), 0, size, unix.PROT_READ, unix.MAP_PRIVATE)
	if err != nil {
		return "", err
	}
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if fault := recover(); fault != nil {
			err = fmt.Errorf("%v", fault)
		}
		err = errors.Join(err, unix.Munmap(mapping))
	}()
	return string(mapping), nil
}

// Some kernels send a file through the page cache, which would pad it with NULs. That must be refused.
func TestSendfileGivesTheRightBytesOrIsRefused(t *testing.T) {
	s := Mounted(t)
	AppendTo(t, s.Path("log"), "a\n")
	for _, name := range []string{"log", "log.follow", "@0"} {
		out := Open(t, s.Dir+"/"+name, os.O_WRONLY|os.O_CREATE)
		// A stream would wait for more.
		err := SendAll(out, Open(t, s.Path(name), os.O_RDONLY|syscall.O_NONBLOCK))
		want := "a\n"
		switch {
		case errors.Is(err, syscall.EINVAL) && name != "@0":
			want = ""
		case errors.Is(err, syscall.EAGAIN) && name == "log.follow":
		default:
			Check(t, err)
		}
		WantFile(t, out.Name(), want)
	}
}

// The last cached page of a growing file is padded with NULs. When a stat
// raises the size, the kernel drops that page only a moment later.
func TestSendfileBesideStatsOfTheSameName(t *testing.T) {
	s := Mounted(t)
	log := Open(t, s.Path("log"), Appending)
	for round := range 100 {
		name := s.Path(fmt.Sprint("@", round*(linesARound+1)))
		Write(t, log, "line\n")
		sender, watcher := Open(t, name, os.O_RDONLY), Open(t, name, os.O_RDONLY)
		out := Open(t, s.Dir+"/out", os.O_WRONLY|os.O_CREATE|os.O_TRUNC)
		grown := make(chan struct{})
		go func() {
			defer close(grown)
			for range linesARound {
				_, writeErr := log.WriteString("line\n")
				if _, err := watcher.Stat(); writeErr != nil || err != nil {
					t.Error(writeErr, err)
				}
			}
		}()
		err := SendAll(out, sender)
		for err == nil && !IsClosed(grown) {
			err = SendAll(out, sender)
		}
		<-grown
		Check(t, errors.Join(err, sender.Close(), watcher.Close(), out.Close()))
		if got := ReadFile(t, out.Name()); got == "" || strings.ReplaceAll(got, "line\n", "") != "" {
			t.Fatalf("round %d sent %q", round, got)
		}
	}
}

const linesARound = 20

// After a read that fills a request, the kernel asks at once for the rest of
// the caller's buffer, and holds back what it has until that is answered.
func TestFollowDeliversDataThatExactlyFillsARequest(t *testing.T) {
	s := Mounted(t)
	const request = 1 << 20
	AppendTo(t, s.Path("log"), strings.Repeat(strings.Repeat("x", 15)+"\n", request/16))
	buffer, err := unix.Mmap(-1, 0, 4*request, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON)
	Check(t, err)
	// A request is bounded in pages, so an unaligned buffer makes it shorter.
	for _, skew := range []int{0, 16} {
		stream := Open(t, s.Path(fmt.Sprintf("@%d.follow", skew/16)), os.O_RDONLY)
		done := make(chan struct{})
		var n int
		go func() {
			defer close(done)
			n, err = io.ReadAtLeast(stream, buffer[skew:], request-skew)
		}()
		Await(t, "the data that was already there", func() bool { return IsClosed(done) })
		if n != request-skew {
			t.Errorf("read %d bytes (%v), want %d", n, err, request-skew)
		}
	}
	Check(t, unix.Munmap(buffer))
}

func TestManyNamesLeakNothingAndSpareOpenFiles(t *testing.T) {
	s := Mounted(t)
	s.Sh(`seq 0 1999 >> "$P/log"`)
	descriptors := func() int {
		entries, err := os.ReadDir(fmt.Sprintf("/proc/%d/fd", s.Worker))
		Check(t, err)
		return len(entries)
	}
	held := Open(t, s.Path("@1999"), os.O_RDONLY)
	before := descriptors()
	for i := range 2000 {
		path := s.Path(fmt.Sprintf("@%d..+1", i))
		if i%5 == 0 {
			WantFile(t, path, fmt.Sprintln(i))
		} else {
			Check(t, unix.Access(path, unix.F_OK))
		}
	}
	if after := descriptors(); after > before+20 {
		t.Errorf("the daemon went from %d descriptors to %d", before, after)
	}
	AppendTo(t, s.Path("log"), "more\n")
	got, err := io.ReadAll(held)
	Check(t, err)
	WantText(t, "the file held open", string(got), "1999\nmore\n")
}

func TestExtendedAttributesAreUnsupported(t *testing.T) {
	s := Mounted(t)
	_, err := unix.Getxattr(s.Path("log"), "user.x", nil)
	WantErrno(t, "getxattr", err, syscall.EOPNOTSUPP)
	WantErrno(t, "setxattr", unix.Setxattr(s.Path("log"), "user.x", []byte("y"), 0), syscall.EOPNOTSUPP)
}
