package limits

import (
	"bufio"
	"fmt"
	"os"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	. "topicfs/tests/harness"
)

const (
	largeLineBytes = 128
	heapLimitMiB   = 64
)

func largeLines(from, to int) string {
	var text strings.Builder
	for i := from; i < to; i++ {
		fmt.Fprintf(&text, "%-*s\n", largeLineBytes-1, fmt.Sprintf("10.0.0.%d GET /orders/%d 200", i%256, i))
	}
	return text.String()
}

func TestLargePartition(t *testing.T) {
	s := NewSite(t)
	s.WithoutRaceDetector()
	s.Env = append(s.Env, "GODEBUG=gctrace=1")
	s.Mount("--set", "segment.bytes=4MiB")
	lines := *LargeMiB << 20 / largeLineBytes
	input := bufio.NewWriter(Open(t, s.Dir+"/input", os.O_WRONLY|os.O_CREATE))
	for i := 0; i < lines; i += 1024 {
		_, _ = input.WriteString(largeLines(i, i+1024)) // Flush reports it
	}
	Check(t, input.Flush())

	const compare = `cmp input "$P/log"`
	s.Sh(`mkdir -p "$P"; head -c -8M input >> "$P/log"`)
	before := time.Now().UnixMilli()
	Await(t, "the next millisecond", func() bool { return time.Now().UnixMilli() > before })
	s.Sh(`tail -c 8M input | cat >> "$P/log"`)
	s.EndDaemon(syscall.SIGKILL)
	s.Mount()
	s.Sh(compare)
	s.Unmount()
	s.Mount()

	// A mount and a seek must be quick. To keep clocks out of it, the test counts the bytes that the daemon reads.
	const budget = 4 << 20
	if read := s.BytesRead(); read > 1<<20 {
		t.Errorf("a mount after a clean stop read %d bytes", read)
	}
	late := lines - 8<<20/largeLineBytes
	for script, want := range map[string]string{
		`head -1 @1234`:                               largeLines(1234, 1235),
		fmt.Sprintf(`cat @%d..+2`, lines/2):           largeLines(lines/2, lines/2+2),
		fmt.Sprintf(`head -1 @ts=%d`, before+1):       largeLines(late, late+1),
		`tail -n 10 log`:                              largeLines(lines-10, lines),
		`tail -n 2 -f --pid=$(bash -c 'echo $$') log`: largeLines(lines-2, lines),
		`tac log | head -1`:                           largeLines(lines-1, lines),
		`wc -c < log`:                                 fmt.Sprintln(*LargeMiB << 20),
	} {
		read := s.BytesRead()
		WantText(t, script, s.Sh(`cd "$P"; `+script), want)
		read = s.BytesRead() - read
		if read > budget {
			t.Errorf("%s made the daemon read %d bytes", script, read)
		}
	}
	read := s.BytesRead()
	s.Sh(compare)
	read = s.BytesRead() - read
	if read < int64(*LargeMiB)<<20 {
		t.Errorf("reading everything counts as %d bytes, so the budgets above bound nothing", read)
	}
	s.Sh(`test "$(ls "$DATA"/t-0/*.log | wc -l)" -ge "$1"`, strconv.Itoa(*LargeMiB/4))

	// The heap is largest as a collection ends, which is the trace's middle figure.
	peak := -1
	for _, match := range regexp.MustCompile(`\d+->(\d+)->\d+ MB`).FindAllStringSubmatch(ReadFile(t, s.Data+"/topicfs.out"), -1) {
		size, err := strconv.Atoi(match[1])
		Check(t, err)
		peak = max(peak, size)
	}
	t.Logf("the heap peaked at %d MiB", peak)
	if peak < 0 || peak >= heapLimitMiB {
		t.Errorf("the heap peaked at %d MiB (-1: no collection was traced), want under %d", peak, heapLimitMiB)
	}
}
