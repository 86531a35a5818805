package tests

import (
	"bufio"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"topicfs/internal/testenv"
)

// traceMoves writes a file for each thread, so that no call is split over two lines.
const traceMoves = `strace -ff -qq -y -s 0 --seccomp-bpf -o "$WORK/trace" ` +
	`-e trace=read,readv,pread64,preadv,preadv2,write,writev,sendmsg,sendto,splice,sendfile `

var tracedCall = regexp.MustCompile(`(?m)^(\w+)\((.*)\) += (\d+)$`)

// wantZeroCopy checks that the traced process moved size bytes out of segments
// with the given call, read none of them, and wrote too little to have sent them
// from a mapping.
func (s *site) wantZeroCopy(call string, size int) {
	s.t.Helper()
	traces, err := filepath.Glob(s.dir + "/trace.*")
	check(s.t, err)
	moved, written := 0, 0
	for _, trace := range traces {
		for _, match := range tracedCall.FindAllStringSubmatch(readFile(s.t, trace), -1) {
			n, err := strconv.Atoi(match[3])
			check(s.t, err)
			switch onSegment := strings.Contains(match[2], ".log>"); {
			case onSegment && match[1] == call:
				moved += n
			case onSegment:
				s.t.Errorf("a segment's bytes were copied: %s", match[0])
			case match[1] != call && !strings.Contains(match[1], "read"):
				written += n
			}
		}
		check(s.t, os.Remove(trace))
	}
	if moved != size || written > size/50 {
		s.t.Errorf("%s moved %d bytes and other calls wrote %d; want %d and next to none", call, moved, written, size)
	}
}

// storedBatches makes an unmounted site with some MiB in several segments, and
// returns their bytes.
func storedBatches(t *testing.T) (*site, string) {
	testenv.Tool(t, "strace")
	s := mounted(t, "--set", "segment.bytes=700KiB")
	s.sh(`seq -f %0100.0f 30000 >> "$P/log"`)
	s.unmount()
	return s, s.sh(`test "$(ls "$DATA"/t-0/*.log | wc -l)" -gt 3; cat "$DATA"/t-0/*.log`)
}

func TestBatchesAreSpliced(t *testing.T) {
	needRoot(t) // fusermount3 loses its privilege under strace
	s, all := storedBatches(t)
	part := s.sh(`topicfs dump "$DATA/t-0" --format batches --from 5000 --to 25000`)
	if len(part) < len(all)/2 || len(part) == len(all) || !strings.Contains(all, part) {
		t.Fatalf("the range's %d bytes are not a part of the %d stored", len(part), len(all))
	}
	for name, want := range map[string]string{"log.batches": all, "@5000..25000.batches": part} {
		daemon := s.command(`exec ` + traceMoves + `topicfs mount -f "$MNT" --data "$DATA" 2> topicfs.out`)
		stdout, err := daemon.StdoutPipe()
		check(t, err)
		check(t, daemon.Start())
		_, err = bufio.NewReader(stdout).ReadString('\n')
		check(t, err)
		wantText(t, name, s.sh(`cat "$P/$1"`, name), want)
		s.unmount()
		check(t, daemon.Wait())
		s.wantZeroCopy("splice", len(want))
	}
}

func TestDumpUsesSendfile(t *testing.T) {
	s, all := storedBatches(t)
	const dump = traceMoves + `topicfs dump "$DATA/t-0" --format batches`
	wantText(t, "the file", s.sh(dump+` > out; cat out`), all)
	s.wantZeroCopy("sendfile", len(all))

	pipe := func(flags int) (ends [2]int, err error) {
		err = unix.Pipe2(ends[:], unix.O_CLOEXEC|flags)
		return ends, err
	}
	socket := func(flags int) ([2]int, error) {
		return unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC|flags, 0)
	}
	for name, output := range map[string]struct {
		connect func(flags int) ([2]int, error)
		flags   int
	}{
		"a pipe":                {pipe, 0},
		"a non-blocking pipe":   {pipe, unix.O_NONBLOCK},
		"a socket":              {socket, 0},
		"a non-blocking socket": {socket, unix.SOCK_NONBLOCK},
	} {
		ends, err := output.connect(output.flags)
		check(t, err)
		ours, theirs := os.NewFile(uintptr(ends[0]), name), os.NewFile(uintptr(ends[1]), name)
		command := s.command(dump)
		command.Stdout, command.Stderr = theirs, os.Stderr
		check(t, command.Start())
		check(t, theirs.Close())
		got, err := io.ReadAll(ours)
		check(t, err)
		check(t, ours.Close())
		check(t, command.Wait())
		wantText(t, name, string(got), all)
		s.wantZeroCopy("sendfile", len(all))
	}
}
