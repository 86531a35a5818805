package tests

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"topicfs/internal/testenv"
)

const numberedSize = 100

// numbered returns the lines for the offsets in [from, to), each numberedSize bytes long.
func numbered(from, to int) string {
	var lines strings.Builder
	for offset := from; offset < to; offset++ {
		fmt.Fprintf(&lines, "%0*d\n", numberedSize-1, offset)
	}
	return lines.String()
}

func (s *site) configure(settings ...string) {
	s.t.Helper()
	appendTo(s.t, s.mnt+"/t/config", strings.Join(settings, "\n")+"\n")
}

func (s *site) control(command string) {
	s.t.Helper()
	appendTo(s.t, s.path("ctl"), command+"\n")
}

func (s *site) start() int {
	s.t.Helper()
	start, err := strconv.Atoi(strings.TrimSpace(readFile(s.t, s.path("start"))))
	check(s.t, err)
	return start
}

// logsOnDisk measures the partition's log files, also those kept only for open files.
func (s *site) logsOnDisk(pattern string) (size int64) {
	s.t.Helper()
	paths, err := filepath.Glob(s.data + "/t-0/" + pattern)
	check(s.t, err)
	for _, path := range paths {
		if info, err := os.Stat(path); err == nil {
			size += info.Size()
		}
	}
	return size
}

func (s *site) keptForOpenFiles() int64 { return s.logsOnDisk("*.log.deleted") }

func (s *site) wantReported(text string) {
	s.t.Helper()
	if journal := readFile(s.t, s.mnt+"/.errors"); !strings.Contains(journal, text) {
		s.t.Errorf(".errors lacks %q:\n%s", text, journal)
	}
}

func readRest(t testing.TB, file io.Reader) string {
	t.Helper()
	text, err := io.ReadAll(file)
	check(t, err)
	return string(text)
}

func readExactly(t testing.TB, file io.Reader, size int) string {
	t.Helper()
	text := make([]byte, size)
	_, err := io.ReadFull(file, text)
	check(t, err)
	return string(text)
}

// inBackground runs a command until the test ends, and returns the file with all that it prints.
func (s *site) inBackground(line string) string {
	output, err := os.CreateTemp(s.dir, "output")
	check(s.t, err)
	command := s.command(`cd "$P"; exec ` + line)
	command.Stdout, command.Stderr = output, output
	check(s.t, command.Start())
	check(s.t, output.Close())
	s.t.Cleanup(func() {
		_ = command.Process.Kill()
		_ = command.Wait()
	})
	return output.Name()
}

func TestFollowersPrintEveryRecordOnceAcrossDeletions(t *testing.T) {
	testenv.Tool(t, "busybox")
	const deletions, burst, retained, segment = 40, 40, 16 << 10, 2 << 10
	const bound = retained + 2*segment
	s := mounted(t, "--check-interval", "5ms")
	s.configure(fmt.Sprint("segment.bytes=", segment), fmt.Sprint("retention.bytes=", retained))
	log, end := open(t, s.path("log"), appending), 0
	add := func(records int) {
		write(t, log, numbered(end, end+records))
		end += records
	}
	outputs := map[string]string{}
	for _, line := range []string{"tail -s 0.01 -f log", "tail -s 0.01 -F log", "busybox tail -s 0 -F log", "cat log.follow"} {
		outputs[line] = s.inBackground(line)
	}
	wantAllPrinted := func() {
		want := numbered(0, end)
		for line, output := range outputs {
			await(t, line, func() bool { got := readFile(t, output); return got == want || !strings.HasPrefix(want, got) })
			wantText(t, line, readFile(t, output), want)
		}
	}
	add(1)
	wantAllPrinted()

	add(retained / numberedSize)
	for range deletions {
		before := s.start()
		add(burst)
		await(t, "a deletion", func() bool { return s.start() > before && s.logsOnDisk("*.log") <= bound })
	}
	wantAllPrinted()

	// Once the delay is over, followers that are still there hold no space.
	s.configure("file.delete.delay.ms=1")
	add(burst)
	await(t, "the space to be freed", func() bool { return s.logsOnDisk("*.log*") <= bound })
	add(burst)
	wantAllPrinted()
	s.control("clean")
	wantText(t, "a new cat", s.sh(`cat "$P/log"`), numbered(s.start(), end))
}

func TestCutGivesANewNodeUnderTheSameInodeNumber(t *testing.T) {
	s := mounted(t)
	s.configure("segment.bytes=1KiB")
	appendTo(t, s.path("log"), numbered(0, 50))
	old := open(t, s.path("log"), os.O_RDONLY)
	wantText(t, "the head", readExactly(t, old, 150), numbered(0, 2)[:150])

	s.control("delete-before 33")
	appendTo(t, s.path("log"), numbered(50, 60))
	fresh := open(t, s.path("log"), os.O_RDONLY)
	oldInfo, err := old.Stat()
	check(t, err)
	freshInfo, err := fresh.Stat()
	check(t, err)
	if !os.SameFile(oldInfo, freshInfo) {
		t.Error("the inode number changed")
	}
	if oldInfo.Size() != 60*numberedSize || freshInfo.Size() != 27*numberedSize {
		t.Errorf("the old file has size %d and the new one %d, want 60 and 27 lines", oldInfo.Size(), freshInfo.Size())
	}
	wantText(t, "the new file", readRest(t, fresh), numbered(33, 60))
	wantText(t, "the old file", readRest(t, old), numbered(0, 60)[150:])

	if s.keptForOpenFiles() == 0 {
		t.Error("no deleted segment is kept for the open file")
	}
	check(t, old.Close())
	await(t, "the close to free the space", func() bool { return s.keptForOpenFiles() == 0 })
}

func TestNoOpenAfterACutSeesDeletedRecords(t *testing.T) {
	const end = 100
	s := mounted(t)
	s.configure("segment.bytes=1KiB")
	appendTo(t, s.path("log"), numbered(0, end))
	open(t, s.path("log"), os.O_RDONLY) // keeps the deleted records there to be seen
	for start := 1; start <= end && !t.Failed(); start++ {
		s.control(fmt.Sprint("delete-before ", start))
		wantFile(t, s.path("log"), numbered(start, end))
		wantFile(t, s.path("@start"), numbered(start, end))
		_, err := os.ReadFile(s.path(fmt.Sprint("@", start-1)))
		wantErrno(t, "reading a deleted offset", err, syscall.ERANGE)
	}
}

func TestOpensNeverFailUnderFastRetention(t *testing.T) {
	s := mounted(t, "--check-interval", "1ms")
	s.configure("segment.bytes=1KiB", "retention.bytes=2KiB")
	log := open(t, s.path("log"), appending)
	const burst = 10 // less than retention keeps
	end := 0
	appendAndRead := func() {
		write(t, log, numbered(end, end+burst))
		end += burst
		for _, name := range []string{"log", "@start"} {
			start := s.start()
			got := readFile(t, s.path(name))
			wantText(t, name, got, numbered(max(start, end-max(burst, len(got)/numberedSize)), end))
		}
	}
	for end < 1000 && !t.Failed() {
		appendAndRead()
	}
	await(t, "a deletion", func() bool { appendAndRead(); return s.start() > 0 || t.Failed() })
}

func TestOvertakenReadersGetESTALE(t *testing.T) {
	for _, name := range []string{"log", "@0", "log.follow"} {
		for layout, segmentBytes := range map[string]string{"many segments": "1KiB", "one segment": "1MiB"} {
			t.Run(name+" in "+layout, func(t *testing.T) {
				s := mounted(t)
				s.configure("segment.bytes="+segmentBytes, "file.delete.delay.ms=0")
				appendTo(t, s.path("log"), numbered(0, 300))
				reader := open(t, s.path(name), os.O_RDONLY)
				wantText(t, "the head", readExactly(t, reader, 3*numberedSize), numbered(0, 3))

				s.control("delete-before 277")
				if kept := s.keptForOpenFiles(); kept > 0 {
					t.Errorf("%d bytes are kept past the delay", kept)
				}
				// A stream first finishes the batch that it is in.
				got, err := io.ReadAll(io.LimitReader(reader, 297*numberedSize))
				if !errors.Is(err, syscall.ESTALE) {
					t.Fatalf("reading on gave %d bytes and %v, want ESTALE", len(got), err)
				}
				wantText(t, "what came before the error", string(got), numbered(3, 3+len(got)/numberedSize))
				_, err = reader.Read(make([]byte, 1))
				wantErrno(t, "reading again", err, syscall.ESTALE)
				s.wantReported("t/0/" + name + " ESTALE: ")
				s.wantReported("go on from @277\n")
			})
		}
	}
}

func TestDelayEndsByItselfAndSparesRetainedBytes(t *testing.T) {
	s := mounted(t)
	s.configure("segment.bytes=1KiB", "file.delete.delay.ms=50")
	appendTo(t, s.path("log"), numbered(0, 100))
	reader := open(t, s.path("log"), os.O_RDONLY)
	s.control("delete-before 77")
	await(t, "the delay to end", func() bool { return s.keptForOpenFiles() == 0 })
	_, err := reader.Read(make([]byte, 1))
	wantErrno(t, "reading deleted records", err, syscall.ESTALE)

	appendTo(t, s.path("log"), numbered(100, 110))
	_, err = reader.Seek(77*numberedSize, io.SeekStart)
	check(t, err)
	wantText(t, "the retained records", readRest(t, reader), numbered(77, 110))
}
