package harness

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
)

const NumberedSize = 100

// Numbered returns the lines for the offsets in [from, to), each numberedSize bytes long.
func Numbered(from, to int) string {
	var lines strings.Builder
	for offset := from; offset < to; offset++ {
		fmt.Fprintf(&lines, "%0*d\n", NumberedSize-1, offset)
	}
	return lines.String()
}

func (s *Site) Configure(settings ...string) {
	s.T.Helper()
	AppendTo(s.T, s.Mnt+"/t/config", strings.Join(settings, "\n")+"\n")
}

func (s *Site) Control(command string) {
	s.T.Helper()
	AppendTo(s.T, s.Path("ctl"), command+"\n")
}

func (s *Site) Start() int {
	s.T.Helper()
	start, err := strconv.Atoi(strings.TrimSpace(ReadFile(s.T, s.Path("start"))))
	Check(s.T, err)
	return start
}

// LogsOnDisk measures the partition's log files, also those kept only for open files.
func (s *Site) LogsOnDisk(pattern string) (size int64) {
	s.T.Helper()
	paths, err := filepath.Glob(s.Data + "/t-0/" + pattern)
	Check(s.T, err)
	for _, path := range paths {
		if info, err := os.Stat(path); err == nil {
			size += info.Size()
		}
	}
	return size
}

func (s *Site) WantReported(text string) {
	s.T.Helper()
	if journal := ReadFile(s.T, s.Mnt+"/.errors"); !strings.Contains(journal, text) {
		s.T.Errorf(".errors lacks %q:\n%s", text, journal)
	}
}
