package cleaning

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"syscall"
	"testing"

	"topicfs/internal/testenv"
	. "topicfs/tests/harness"
)

func keptForOpenFiles(s *Site) int64 { return s.LogsOnDisk("*.log.deleted") }

// inBackground runs a command until the test ends, and returns the file with all that it prints.
func inBackground(s *Site, line string) string {
	output, err := os.CreateTemp(s.Dir, "output")
	Check(s.T, err)
	command := s.Command(`cd "$P"; exec ` + line)
	command.Stdout, command.Stderr = output, output
	Check(s.T, command.Start())
	Check(s.T, output.Close())
	s.T.Cleanup(func() {
		_ = command.Process.Kill()
		_ = command.Wait()
	})
	return output.Name()
}

func TestFollowersPrintEveryRecordOnceAcrossDeletions(t *testing.T) {
	testenv.Tool(t, "busybox")
	const deletions, burst, retained, segment = 40, 40, 16 << 10, 2 << 10
	const bound = retained + 2*segment
	s := Mounted(t, "--check-interval", "5ms")
	s.Configure(fmt.Sprint("segment.bytes=", segment), fmt.Sprint("retention.bytes=", retained))
	log, end := Open(t, s.Path("log"), Appending), 0
	add := func(records int) {
		Write(t, log, Numbered(end, end+records))
		end += records
	}
	outputs := map[string]string{}
	for _, line := range []string{"tail -s 0.01 -f log", "tail -s 0.01 -F log", "busybox tail -s 0 -F log", "cat log.follow"} {
		outputs[line] = inBackground(s, line)
	}
	wantAllPrinted := func() {
		want := Numbered(0, end)
		for line, output := range outputs {
			Await(t, line, func() bool { got := ReadFile(t, output); return got == want || !strings.HasPrefix(want, got) })
			WantText(t, line, ReadFile(t, output), want)
		}
	}
	add(1)
	wantAllPrinted()

	add(retained / NumberedSize)
	for range deletions {
		before := s.Start()
		add(burst)
		Await(t, "a deletion", func() bool { return s.Start() > before && s.LogsOnDisk("*.log") <= bound })
	}
	wantAllPrinted()

	// After file.delete.delay.ms, deleted segments are freed even though the followers are still open.
	s.Configure("file.delete.delay.ms=1")
	add(burst)
	Await(t, "the space to be freed", func() bool { return s.LogsOnDisk("*.log*") <= bound })
	add(burst)
	wantAllPrinted()
	s.Control("clean")
	WantText(t, "a new cat", s.Sh(`cat "$P/log"`), Numbered(s.Start(), end))
}

func TestCutGivesANewNodeUnderTheSameInodeNumber(t *testing.T) {
	s := Mounted(t)
	s.Configure("segment.bytes=1KiB")
	AppendTo(t, s.Path("log"), Numbered(0, 50))
	old := Open(t, s.Path("log"), os.O_RDONLY)
	WantText(t, "the head", ReadExactly(t, old, 150), Numbered(0, 2)[:150])

	s.Control("delete-before 33")
	AppendTo(t, s.Path("log"), Numbered(50, 60))
	fresh := Open(t, s.Path("log"), os.O_RDONLY)
	oldInfo, err := old.Stat()
	Check(t, err)
	freshInfo, err := fresh.Stat()
	Check(t, err)
	if !os.SameFile(oldInfo, freshInfo) {
		t.Error("the inode number changed")
	}
	if oldInfo.Size() != 60*NumberedSize || freshInfo.Size() != 27*NumberedSize {
		t.Errorf("the old file has size %d and the new one %d, want 60 and 27 lines", oldInfo.Size(), freshInfo.Size())
	}
	WantText(t, "the new file", ReadRest(t, fresh), Numbered(33, 60))
	WantText(t, "the old file", ReadRest(t, old), Numbered(0, 60)[150:])

	if keptForOpenFiles(s) == 0 {
		t.Error("no deleted segment is kept for the open file")
	}
	Check(t, old.Close())
	Await(t, "the close to free the space", func() bool { return keptForOpenFiles(s) == 0 })
}

func TestNoOpenAfterACutSeesDeletedRecords(t *testing.T) {
	const end = 100
	s := Mounted(t)
	s.Configure("segment.bytes=1KiB")
	AppendTo(t, s.Path("log"), Numbered(0, end))
	Open(t, s.Path("log"), os.O_RDONLY) // keeps the deleted records there to be seen
	for start := 1; start <= end && !t.Failed(); start++ {
		s.Control(fmt.Sprint("delete-before ", start))
		WantFile(t, s.Path("log"), Numbered(start, end))
		WantFile(t, s.Path("@start"), Numbered(start, end))
		_, err := os.ReadFile(s.Path(fmt.Sprint("@", start-1)))
		WantErrno(t, "reading a deleted offset", err, syscall.ERANGE)
	}
}

func TestOpensNeverFailUnderFastRetention(t *testing.T) {
	s := Mounted(t, "--check-interval", "1ms")
	s.Configure("segment.bytes=1KiB", "retention.bytes=2KiB")
	log := Open(t, s.Path("log"), Appending)
	const burst = 10 // less than retention keeps
	end := 0
	appendAndRead := func() {
		Write(t, log, Numbered(end, end+burst))
		end += burst
		for _, name := range []string{"log", "@start"} {
			start := s.Start()
			got := ReadFile(t, s.Path(name))
			WantText(t, name, got, Numbered(max(start, end-max(burst, len(got)/NumberedSize)), end))
		}
	}
	for end < 1000 && !t.Failed() {
		appendAndRead()
	}
	Await(t, "a deletion", func() bool { appendAndRead(); return s.Start() > 0 || t.Failed() })
}

func TestOvertakenReadersGetESTALE(t *testing.T) {
	for _, name := range []string{"log", "@0", "log.follow"} {
		for layout, segmentBytes := range map[string]string{"many segments": "1KiB", "one segment": "1MiB"} {
			t.Run(name+" in "+layout, func(t *testing.T) {
				s := Mounted(t)
				s.Configure("segment.bytes="+segmentBytes, "file.delete.delay.ms=0")
				AppendTo(t, s.Path("log"), Numbered(0, 300))
				reader := Open(t, s.Path(name), os.O_RDONLY)
				WantText(t, "the head", ReadExactly(t, reader, 3*NumberedSize), Numbered(0, 3))

				s.Control("delete-before 277")
				if kept := keptForOpenFiles(s); kept > 0 {
					t.Errorf("%d bytes are kept past the delay", kept)
				}
				// A stream first finishes the batch that it is in.
				got, err := io.ReadAll(io.LimitReader(reader, 297*NumberedSize))
				if !errors.Is(err, syscall.ESTALE) {
					t.Fatalf("reading on gave %d bytes and %v, want ESTALE", len(got), err)
				}
				WantText(t, "what came before the error", string(got), Numbered(3, 3+len(got)/NumberedSize))
				_, err = reader.Read(make([]byte, 1))
				WantErrno(t, "reading again", err, syscall.ESTALE)
				s.WantReported("t/0/" + name + " ESTALE: ")
				s.WantReported("go on from @277\n")
			})
		}
	}
}

func TestDelayEndsByItselfAndSparesRetainedBytes(t *testing.T) {
	s := Mounted(t)
	s.Configure("segment.bytes=1KiB", "file.delete.delay.ms=50")
	AppendTo(t, s.Path("log"), Numbered(0, 100))
	reader := Open(t, s.Path("log"), os.O_RDONLY)
	s.Control("delete-before 77")
	Await(t, "the delay to end", func() bool { return keptForOpenFiles(s) == 0 })
	_, err := reader.Read(make([]byte, 1))
	WantErrno(t, "reading deleted records", err, syscall.ESTALE)

	AppendTo(t, s.Path("log"), Numbered(100, 110))
	_, err = reader.Seek(77*NumberedSize, io.SeekStart)
	Check(t, err)
	WantText(t, "the retained records", ReadRest(t, reader), Numbered(77, 110))
}
