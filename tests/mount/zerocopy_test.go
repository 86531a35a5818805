package mount

import (
	"bufio"
	"io"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	. "topicfs/tests/harness"
)

func TestBatchesAreSpliced(t *testing.T) {
	NeedRoot(t) // fusermount3 loses its privilege under strace
	s, all := StoredBatches(t)
	part := s.Sh(`topicfs dump "$DATA/t-0" --format batches --from 5000 --to 25000`)
	if len(part) < len(all)/2 || len(part) == len(all) || !strings.Contains(all, part) {
		t.Fatalf("the range's %d bytes are not a part of the %d stored", len(part), len(all))
	}
	for name, want := range map[string]string{"log.batches": all, "@5000..25000.batches": part} {
		daemon := s.Command(`exec ` + TraceMoves + `topicfs mount -f "$MNT" --data "$DATA" 2> topicfs.out`)
		stdout, err := daemon.StdoutPipe()
		Check(t, err)
		Check(t, daemon.Start())
		_, err = bufio.NewReader(stdout).ReadString('\n')
		Check(t, err)
		WantText(t, name, s.Sh(`cat "$P/$1"`, name), want)
		s.Unmount()
		Check(t, daemon.Wait())
		s.WantZeroCopy("splice", len(want))
	}
}

func TestDumpUsesSendfile(t *testing.T) {
	s, all := StoredBatches(t)
	const dump = TraceMoves + `topicfs dump "$DATA/t-0" --format batches`
	WantText(t, "the file", s.Sh(dump+` > out; cat out`), all)
	s.WantZeroCopy("sendfile", len(all))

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
		Check(t, err)
		ours, theirs := os.NewFile(uintptr(ends[0]), name), os.NewFile(uintptr(ends[1]), name)
		command := s.Command(dump)
		command.Stdout, command.Stderr = theirs, os.Stderr
		Check(t, command.Start())
		Check(t, theirs.Close())
		got, err := io.ReadAll(ours)
		Check(t, err)
		Check(t, ours.Close())
		Check(t, command.Wait())
		WantText(t, name, string(got), all)
		s.WantZeroCopy("sendfile", len(all))
	}
}
