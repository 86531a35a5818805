package mount

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"strings"
	"sync"
	"testing"

	"golang.org/x/sys/unix"

	"topicfs/internal/testenv"
	. "topicfs/tests/harness"
)

func TestEightWritersBesideReaders(t *testing.T) {
	testenv.Tool(t, "busybox")
	testenv.Tool(t, "coreutils")
	s := Mounted(t, "--set", "segment.bytes=128KiB")
	readers := map[string]func() ([]byte, error){
		"read log":       func() ([]byte, error) { return os.ReadFile(s.Path("log")) },
		"read @0":        func() ([]byte, error) { return os.ReadFile(s.Path("@0")) },
		"sendfile @0":    func() ([]byte, error) { return readBySendfile(s.Path("@0")) },
		"busybox cat":    repeatable(s, `busybox cat "$P/log"`),
		"busybox cat @0": repeatable(s, `busybox cat "$P/@0"`),
		"uutils cat":     repeatable(s, `coreutils cat "$P/log"`),
		"uutils cat @0":  repeatable(s, `coreutils cat "$P/@0"`),
	}

	var writing, reading sync.WaitGroup
	wrote := make([]string, 8)
	for id := range wrote {
		file := Open(t, s.Path("log"), Appending)
		writing.Go(func() { wrote[id] = writeInPieces(t, file, id) })
	}
	written := make(chan struct{})
	longest := make(chan []byte, len(readers))
	for name, read := range readers {
		reading.Go(func() { longest <- readUntil(t, written, name, read) })
	}
	writing.Wait()
	close(written)
	reading.Wait()

	log := ReadFile(t, s.Path("log"))
	for range readers {
		WantText(t, "a reader's last copy", string(<-longest), log)
	}
	stored := make([]strings.Builder, len(wrote))
	for line := range strings.Lines(log) {
		id := int(line[0]) - '0'
		if id < 0 || id >= len(stored) {
			t.Fatalf("nobody wrote %q", line)
		}
		stored[id].WriteString(line)
	}
	for id := range wrote {
		WantText(t, fmt.Sprint("writer ", id), stored[id].String(), wrote[id])
	}
}

// repeatable returns a function that runs script and gives its output. A shell
// started now does the forking, so that files opened later are not inherited.
func repeatable(s *Site, script string) func() ([]byte, error) {
	output := s.T.TempDir() + "/output"
	shell := s.Command(`while read; do `+script+` 2>&1 | cat > "$1"; echo "${PIPESTATUS[0]}"; done`, output)
	requests, err := shell.StdinPipe()
	Check(s.T, err)
	stdout, err := shell.StdoutPipe()
	Check(s.T, err)
	Check(s.T, shell.Start())
	s.T.Cleanup(func() { Check(s.T, errors.Join(requests.Close(), shell.Wait())) })
	statuses := bufio.NewScanner(stdout)
	return func() ([]byte, error) {
		fmt.Fprintln(requests)
		if !statuses.Scan() || statuses.Text() != "0" {
			return nil, fmt.Errorf("exit status %q", statuses.Text())
		}
		return os.ReadFile(output)
	}
}

// writeInPieces writes lines that begin with id, cut at random, and returns them.
func writeInPieces(t *testing.T, file *os.File, id int) string {
	random := rand.New(rand.NewPCG(1, uint64(id)))
	var text strings.Builder
	for i := range 600 {
		fmt.Fprintf(&text, "%d line %d %s\n", id, i, strings.Repeat("x", random.IntN(200)))
	}
	for rest := text.String(); rest != ""; {
		n, err := file.WriteString(rest[:min(len(rest), 1+random.IntN(300))])
		if err != nil {
			t.Errorf("writer %d: %v", id, err)
			break
		}
		rest = rest[n:]
	}
	return text.String()
}

// readUntil copies the partition over and over, and once more after done. Each
// copy must be whole lines that extend the one before.
func readUntil(t *testing.T, done <-chan struct{}, name string, read func() ([]byte, error)) (previous []byte) {
	copies := 0
	defer func() { t.Logf("%s: %d copies", name, copies) }()
	for last := false; !last; {
		last = IsClosed(done)
		got, err := read()
		switch {
		case err != nil:
			t.Errorf("%s: %v", name, err)
		case bytes.IndexByte(got, 0) >= 0:
			t.Errorf("%s: a NUL at byte %d of %d", name, bytes.IndexByte(got, 0), len(got))
		case len(got) > 0 && got[len(got)-1] != '\n':
			t.Errorf("%s: %d bytes end in part of a line", name, len(got))
		case !bytes.HasPrefix(got, previous):
			t.Errorf("%s: a copy of %d bytes does not extend the one of %d", name, len(got), len(previous))
		default:
			previous = got
			copies++
			continue
		}
		break
	}
	return previous
}

func readBySendfile(path string) ([]byte, error) {
	from, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer from.Close()
	fd, err := unix.MemfdCreate("copy", unix.MFD_CLOEXEC)
	if err != nil {
		return nil, err
	}
	to := os.NewFile(uintptr(fd), "copy")
	defer to.Close()
	sendErr := SendAll(to, from)
	got, err := os.ReadFile(fmt.Sprintf("/proc/self/fd/%d", fd))
	return got, errors.Join(sendErr, err)
}
