package tests

import (
	"bufio"
	"flag"
	"fmt"
	"os"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"
)

var largeMiB = flag.Int("large-mib", 96, "the size of TestLargePartition's input")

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
	s := newSite(t)
	s.withoutRaceDetector()
	s.env = append(s.env, "GODEBUG=gctrace=1")
	s.mount("--set", "segment.bytes=4MiB")
	lines := *largeMiB << 20 / largeLineBytes
	input := bufio.NewWriter(open(t, s.dir+"/input", os.O_WRONLY|os.O_CREATE))
	for i := 0; i < lines; i += 1024 {
		_, _ = input.WriteString(largeLines(i, i+1024)) // Flush reports it
	}
	check(t, input.Flush())

	const compare = `cmp input "$P/log"`
	s.sh(`mkdir -p "$P"; head -c -8M input >> "$P/log"`)
	before := time.Now().UnixMilli()
	await(t, "the next millisecond", func() bool { return time.Now().UnixMilli() > before })
	s.sh(`tail -c 8M input | cat >> "$P/log"`)
	s.endDaemon(syscall.SIGKILL)
	s.mount()
	s.sh(compare)
	s.unmount()
	s.mount()

	// "At once" is counted in bytes that the daemon reads, here from its start.
	const budget = 4 << 20
	if read := s.bytesRead(); read > 1<<20 {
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
		`wc -c < log`:                                 fmt.Sprintln(*largeMiB << 20),
	} {
		read := s.bytesRead()
		wantText(t, script, s.sh(`cd "$P"; `+script), want)
		if read = s.bytesRead() - read; read > budget {
			t.Errorf("%s made the daemon read %d bytes", script, read)
		}
	}
	read := s.bytesRead()
	s.sh(compare)
	if read = s.bytesRead() - read; read < int64(*largeMiB)<<20 {
		t.Errorf("reading everything counts as %d bytes, so the budgets above bound nothing", read)
	}
	s.sh(`test "$(ls "$DATA"/t-0/*.log | wc -l)" -ge "$1"`, strconv.Itoa(*largeMiB/4))

	// The heap is largest as a collection ends, which is the trace's middle figure.
	peak := -1
	for _, match := range regexp.MustCompile(`\d+->(\d+)->\d+ MB`).FindAllStringSubmatch(readFile(t, s.data+"/topicfs.out"), -1) {
		size, err := strconv.Atoi(match[1])
		check(t, err)
		peak = max(peak, size)
	}
	t.Logf("the heap peaked at %d MiB", peak)
	if peak < 0 || peak >= heapLimitMiB {
		t.Errorf("the heap peaked at %d MiB (-1: no collection was traced), want under %d", peak, heapLimitMiB)
	}
}

// bytesRead counts what the daemon has taken from read and pread.
func (s *site) bytesRead() (n int64) {
	_, err := fmt.Sscanf(readFile(s.t, fmt.Sprintf("/proc/%d/io", s.worker)), "rchar: %d", &n)
	check(s.t, err)
	return n
}
