package harness

import (
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"topicfs/internal/testenv"
)

// TraceMoves is the start of a command line that traces the system calls that move bytes.
// It writes a file for each thread, so that no call is split over two lines.
const TraceMoves = `strace -ff -qq -y -s 0 --seccomp-bpf -o "$WORK/trace" ` +
	`-e trace=read,readv,pread64,preadv,preadv2,write,writev,sendmsg,sendto,splice,sendfile `

var tracedCall = regexp.MustCompile(`(?m)^(\w+)\((.*)\) += (\d+)$`)

// WantZeroCopy checks that the traced process moved size bytes out of segments
// with the given call, read none of them, and wrote too little to have sent them
// from a mapping.
func (s *Site) WantZeroCopy(call string, size int) {
	s.T.Helper()
	traces, err := filepath.Glob(s.Dir + "/trace.*")
	Check(s.T, err)
	moved, written := 0, 0
	for _, trace := range traces {
		for _, match := range tracedCall.FindAllStringSubmatch(ReadFile(s.T, trace), -1) {
			n, err := strconv.Atoi(match[3])
			Check(s.T, err)
			switch onSegment := strings.Contains(match[2], ".log>"); {
			case onSegment && match[1] == call:
				moved += n
			case onSegment:
				s.T.Errorf("a segment's bytes were copied: %s", match[0])
			case match[1] != call && !strings.Contains(match[1], "read"):
				written += n
			}
		}
		Check(s.T, os.Remove(trace))
	}
	if moved != size || written > size/50 {
		s.T.Errorf("%s moved %d bytes and other calls wrote %d; want %d and next to none", call, moved, written, size)
	}
}

// StoredBatches makes an unmounted site with some MiB in several segments, and
// returns their bytes.
func StoredBatches(t *testing.T) (*Site, string) {
	testenv.Tool(t, "strace")
	s := Mounted(t, "--set", "segment.bytes=700KiB")
	s.Sh(`seq -f %0100.0f 30000 >> "$P/log"`)
	s.Unmount()
	return s, s.Sh(`test "$(ls "$DATA"/t-0/*.log | wc -l)" -gt 3; cat "$DATA"/t-0/*.log`)
}
