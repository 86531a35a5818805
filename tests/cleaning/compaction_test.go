package tests

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"strings"
	"syscall"
	"testing"

	"topicfs/internal/testenv"
)

const keyCount = 10

// withDisplacedRecords makes a compacted topic whose sealed records have numbered
// values, of which the last keyCount will survive.
func withDisplacedRecords(t *testing.T, records int, settings ...string) *site {
	s := mounted(t)
	s.configure(append(settings, "cleanup.policy=compact")...)
	var lines strings.Builder
	for offset := range records {
		fmt.Fprintf(&lines, "k%d\t%s", offset%keyCount, numbered(offset, offset+1))
	}
	appendTo(t, s.path("log.kv"), lines.String())
	s.control("roll")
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
			check(t, os.WriteFile(s.dir+"/shell", []byte(`shift; exec "$@" < <(tee /dev/fd/9)`), 0o666))
			var stderr bytes.Buffer
			command := s.command(`cd "$P"; exec 9>&1; ` + run.copy)
			command.Stderr = &stderr
			output, err := command.StdoutPipe()
			check(t, err)
			check(t, command.Start())
			head := readExactly(t, output, 16<<10)

			s.control("clean")
			wantFile(t, s.path("log"), numbered(records-keyCount, records))
			if s.keptForOpenFiles() == 0 {
				t.Errorf("nothing is kept for %s, so it was not reading", tool)
			}
			check(t, os.WriteFile(s.dir+"/output", []byte(head+readRest(t, output)), 0o666))
			if err := command.Wait(); err != nil || stderr.Len() > 0 {
				t.Errorf("%s: %v\n%s", run.copy, err, &stderr)
			}
			wantText(t, "the copy", s.sh(`exec < output; `+run.unpack), numbered(0, records))
			await(t, "the space to be freed", func() bool { return s.keptForOpenFiles() == 0 })
		})
	}
}

func TestOpenFileKeepsItsBytesAndGrowsAcrossCompactions(t *testing.T) {
	s := withDisplacedRecords(t, 100, "segment.bytes=1KiB")
	reader := open(t, s.path("log"), os.O_RDONLY)
	for offset := 100; offset < 103; offset++ {
		s.control("clean")
		appendTo(t, s.path("log.kv"), "k0\t"+numbered(offset, offset+1))
		s.control("roll")
	}
	s.control("clean")
	wantFile(t, s.path("log"), numbered(91, 100)+numbered(102, 103))
	if size := sizeOf(t, reader); size != 103*numberedSize {
		t.Errorf("the open file has size %d, want 103 lines", size)
	}
	wantText(t, "the open file", readRest(t, reader), numbered(0, 103))
}

func TestIdleReaderOfCompactedSegmentsGetsESTALE(t *testing.T) {
	s := withDisplacedRecords(t, 100, "segment.bytes=1KiB", "file.delete.delay.ms=20")
	reader := open(t, s.path("log"), os.O_RDONLY)
	wantText(t, "the head", readExactly(t, reader, 3*numberedSize), numbered(0, 3))
	s.control("clean")
	await(t, "the delay to end", func() bool { return s.keptForOpenFiles() == 0 })
	got, err := io.ReadAll(reader)
	wantErrno(t, "reading on", err, syscall.ESTALE)
	next := 3 + len(got)/numberedSize
	wantText(t, "what came before the error", string(got), numbered(3, next))
	s.wantReported(fmt.Sprintf("go on from @%d\n", next))
	wantFile(t, s.path(fmt.Sprint("@", next)), numbered(90, 100))
}

func TestFollowCarriesOnThroughCompaction(t *testing.T) {
	s := withDisplacedRecords(t, 100, "segment.bytes=1KiB", "file.delete.delay.ms=0")
	reader := open(t, s.path("@0..101.follow"), os.O_RDONLY)
	wantText(t, "the head", readExactly(t, reader, 3*numberedSize), numbered(0, 3))
	s.control("clean")
	appendTo(t, s.path("log.kv"), "k0\t"+numbered(100, 101))
	got := readRest(t, reader)
	readAhead := len(got)/numberedSize - keyCount - 1
	wantText(t, "the rest", got, numbered(3, 3+readAhead)+numbered(90, 101))
}
