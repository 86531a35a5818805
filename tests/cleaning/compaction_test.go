package cleaning

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"strings"
	"syscall"
	"testing"

	"topicfs/internal/testenv"
	. "topicfs/tests/harness"
)

const keyCount = 10

// withDisplacedRecords makes a compacted topic whose records take turns among keyCount keys.
// They are all in sealed segments, so a compaction leaves only the last keyCount of them.
func withDisplacedRecords(t *testing.T, records int, settings ...string) *Site {
	s := Mounted(t)
	s.Configure(append(settings, "cleanup.policy=compact")...)
	var lines strings.Builder
	for offset := range records {
		fmt.Fprintf(&lines, "k%d\t%s", offset%keyCount, Numbered(offset, offset+1))
	}
	AppendTo(t, s.Path("log.kv"), lines.String())
	s.Control("roll")
	return s
}

func TestToolsRunningAcrossACompactionGetTheFileTheyOpened(t *testing.T) {
	const records = 30_000 // more than the tools and the pipes can buffer
	for tool, run := range map[string]struct{ copy, unpack string }{
		"cat": {`cat log`, `cat`},
		"tar": {`tar cf - log`, `tar xOf -`},
		// The remote shell is local, and shows the test what the sender sends.
		"rsync": {`rsync --blocking-io -e "bash $WORK/shell" log "here:$WORK/copy"`, `cat > /dev/null; cat copy`},
	} {
		t.Run(tool, func(t *testing.T) {
			testenv.Tool(t, tool)
			s := withDisplacedRecords(t, records, "segment.bytes=256KiB")
			Check(t, os.WriteFile(s.Dir+"/shell", []byte(`shift; exec "$@" < <(tee /dev/fd/9)`), 0o666))
			var stderr bytes.Buffer
			command := s.Command(`cd "$P"; exec 9>&1; ` + run.copy)
			command.Stderr = &stderr
			output, err := command.StdoutPipe()
			Check(t, err)
			Check(t, command.Start())
			head := ReadExactly(t, output, 16<<10)

			s.Control("clean")
			WantFile(t, s.Path("log"), Numbered(records-keyCount, records))
			if keptForOpenFiles(s) == 0 {
				t.Errorf("nothing is kept for %s, so it was not reading", tool)
			}
			Check(t, os.WriteFile(s.Dir+"/output", []byte(head+ReadRest(t, output)), 0o666))
			if err := command.Wait(); err != nil || stderr.Len() > 0 {
				t.Errorf("%s: %v\n%s", run.copy, err, &stderr)
			}
			WantText(t, "the copy", s.Sh(`exec < output; `+run.unpack), Numbered(0, records))
			Await(t, "the space to be freed", func() bool { return keptForOpenFiles(s) == 0 })
		})
	}
}

func TestOpenFileKeepsItsBytesAndGrowsAcrossCompactions(t *testing.T) {
	s := withDisplacedRecords(t, 100, "segment.bytes=1KiB")
	reader := Open(t, s.Path("log"), os.O_RDONLY)
	for offset := 100; offset < 103; offset++ {
		s.Control("clean")
		AppendTo(t, s.Path("log.kv"), "k0\t"+Numbered(offset, offset+1))
		s.Control("roll")
	}
	s.Control("clean")
	WantFile(t, s.Path("log"), Numbered(91, 100)+Numbered(102, 103))
	if size := SizeOf(t, reader); size != 103*NumberedSize {
		t.Errorf("the open file has size %d, want 103 lines", size)
	}
	WantText(t, "the open file", ReadRest(t, reader), Numbered(0, 103))
}

func TestIdleReaderOfCompactedSegmentsGetsESTALE(t *testing.T) {
	s := withDisplacedRecords(t, 100, "segment.bytes=1KiB", "file.delete.delay.ms=20")
	reader := Open(t, s.Path("log"), os.O_RDONLY)
	WantText(t, "the head", ReadExactly(t, reader, 3*NumberedSize), Numbered(0, 3))
	s.Control("clean")
	Await(t, "the delay to end", func() bool { return keptForOpenFiles(s) == 0 })
	got, err := io.ReadAll(reader)
	WantErrno(t, "reading on", err, syscall.ESTALE)
	next := 3 + len(got)/NumberedSize
	WantText(t, "what came before the error", string(got), Numbered(3, next))
	s.WantReported(fmt.Sprintf("go on from @%d\n", next))
	WantFile(t, s.Path(fmt.Sprint("@", next)), Numbered(90, 100))
}

func TestFollowCarriesOnThroughCompaction(t *testing.T) {
	s := withDisplacedRecords(t, 100, "segment.bytes=1KiB", "file.delete.delay.ms=0")
	reader := Open(t, s.Path("@0..101.follow"), os.O_RDONLY)
	WantText(t, "the head", ReadExactly(t, reader, 3*NumberedSize), Numbered(0, 3))
	s.Control("clean")
	AppendTo(t, s.Path("log.kv"), "k0\t"+Numbered(100, 101))
	got := ReadRest(t, reader)
	readAhead := len(got)/NumberedSize - keyCount - 1
	WantText(t, "the rest", got, Numbered(3, 3+readAhead)+Numbered(90, 101))
}
