package tests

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
)

func TestOpenFilesGrowWithExactSizes(t *testing.T) {
	s := mounted(t)
	appendTo(t, s.path("log"), "a\nb\n")
	wants := map[string]string{
		"log": "a\nb\nc\nd\n", "@1": "b\nc\nd\n", "@-1": "b\nc\nd\n", "@end": "c\nd\n", "@1..3": "b\nc\n", "@0..end": "a\nb\n",
	}
	files := map[string]*os.File{}
	for name := range wants {
		files[name] = open(t, s.path(name), os.O_RDONLY)
		sizeOf(t, files[name]) // a size that the kernel cached would show below
	}
	appendTo(t, s.path("log"), "c\nd\n")
	wantFile(t, s.path("@end"), "")
	wantFile(t, s.path("@-1"), "d\n")
	for name, want := range wants {
		if size := sizeOf(t, files[name]); size != int64(len(want)) {
			t.Errorf("%s has size %d, want %d", name, size, len(want))
		}
		got, err := io.ReadAll(files[name])
		check(t, err)
		wantText(t, name, string(got), want)
	}
}

func TestPrivateMappings(t *testing.T) {
	s := mounted(t)
	text := strings.Repeat("a line of text\n", 1000)
	appendTo(t, s.path("log"), text)
	got, err := readMapped(open(t, s.path("@0"), os.O_RDONLY), len(text))
	check(t, err)
	wantText(t, "a mapping of @0", got, text)
	if _, err := readMapped(open(t, s.path("log"), os.O_RDONLY), len(text)); err == nil {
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

func TestSendfileIsRefusedWhereThePageCacheWouldLie(t *testing.T) {
	s := mounted(t)
	appendTo(t, s.path("log"), "a\n")
	out := open(t, s.dir+"/out", os.O_WRONLY|os.O_CREATE)
	for _, name := range []string{"log", "log.follow"} {
		wantErrno(t, "sendfile from "+name, sendAll(out, open(t, s.path(name), os.O_RDONLY)), syscall.EINVAL)
	}
	check(t, sendAll(out, open(t, s.path("@0"), os.O_RDONLY)))
	wantFile(t, out.Name(), "a\n")
}

// The last cached page of a growing file is padded with NULs. When a stat
// raises the size, the kernel drops that page only a moment later.
func TestSendfileBesideStatsOfTheSameName(t *testing.T) {
	s := mounted(t)
	log := open(t, s.path("log"), appending)
	for round := range 100 {
		name := s.path(fmt.Sprint("@", round*(linesARound+1)))
		write(t, log, "line\n")
		sender, watcher := open(t, name, os.O_RDONLY), open(t, name, os.O_RDONLY)
		out := open(t, s.dir+"/out", os.O_WRONLY|os.O_CREATE|os.O_TRUNC)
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
		err := sendAll(out, sender)
		for err == nil && !isClosed(grown) {
			err = sendAll(out, sender)
		}
		<-grown
		check(t, errors.Join(err, sender.Close(), watcher.Close(), out.Close()))
		if got := readFile(t, out.Name()); got == "" || strings.ReplaceAll(got, "line\n", "") != "" {
			t.Fatalf("round %d sent %q", round, got)
		}
	}
}

const linesARound = 20

func sendAll(to, from *os.File) error {
	for {
		n, err := unix.Sendfile(int(to.Fd()), int(from.Fd()), nil, 1<<20)
		if n <= 0 && !errors.Is(err, syscall.EINTR) {
			return err
		}
	}
}

// After a read that fills a request, the kernel asks at once for the rest of
// the caller's buffer, and holds back what it has until that is answered.
func TestFollowDeliversDataThatExactlyFillsARequest(t *testing.T) {
	s := mounted(t)
	const request = 1 << 20
	appendTo(t, s.path("log"), strings.Repeat(strings.Repeat("x", 15)+"\n", request/16))
	buffer, err := unix.Mmap(-1, 0, 4*request, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON)
	check(t, err)
	// A request is bounded in pages, so an unaligned buffer makes it shorter.
	for _, skew := range []int{0, 16} {
		stream := open(t, s.path(fmt.Sprintf("@%d.follow", skew/16)), os.O_RDONLY)
		done := make(chan struct{})
		var n int
		go func() {
			defer close(done)
			n, err = io.ReadAtLeast(stream, buffer[skew:], request-skew)
		}()
		await(t, "the data that was already there", func() bool { return isClosed(done) })
		if n != request-skew {
			t.Errorf("read %d bytes (%v), want %d", n, err, request-skew)
		}
	}
	check(t, unix.Munmap(buffer))
}

func TestManyNamesLeakNothingAndSpareOpenFiles(t *testing.T) {
	s := mounted(t)
	s.sh(`seq 0 1999 >> "$P/log"`)
	descriptors := func() int {
		entries, err := os.ReadDir(fmt.Sprintf("/proc/%d/fd", s.worker))
		check(t, err)
		return len(entries)
	}
	held := open(t, s.path("@1999"), os.O_RDONLY)
	before := descriptors()
	for i := range 2000 {
		path := s.path(fmt.Sprintf("@%d..+1", i))
		if i%5 == 0 {
			wantFile(t, path, fmt.Sprintln(i))
		} else {
			check(t, unix.Access(path, unix.F_OK))
		}
	}
	if after := descriptors(); after > before+20 {
		t.Errorf("the daemon went from %d descriptors to %d", before, after)
	}
	appendTo(t, s.path("log"), "more\n")
	got, err := io.ReadAll(held)
	check(t, err)
	wantText(t, "the file held open", string(got), "1999\nmore\n")
}

func TestExtendedAttributesAreUnsupported(t *testing.T) {
	s := mounted(t)
	_, err := unix.Getxattr(s.path("log"), "user.x", nil)
	wantErrno(t, "getxattr", err, syscall.EOPNOTSUPP)
	wantErrno(t, "setxattr", unix.Setxattr(s.path("log"), "user.x", []byte("y"), 0), syscall.EOPNOTSUPP)
}
