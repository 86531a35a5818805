package harness

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
)

// NumberedSize is the length of each line that Numbered makes.
const NumberedSize = 100

// Numbered returns a line for each offset in [from, to), which holds that offset.
func Numbered(from, to int) string {
	var lines strings.Builder
	for offset := from; offset < to; offset++ {
		fmt.Fprintf(&lines, "%0*d\n", NumberedSize-1, offset)
	}
	return lines.String()
}

// Configure changes settings of topic t.
func (s *Site) Configure(settings ...string) {
	s.T.Helper()
	AppendTo(s.T, s.Mnt+"/t/config", strings.Join(settings, "\n")+"\n")
}

// Control writes a command to the ctl file of t/0.
func (s *Site) Control(command string) {
	s.T.Helper()
	AppendTo(s.T, s.Path("ctl"), command+"\n")
}

// Start returns the first offset of t/0.
func (s *Site) Start() int {
	s.T.Helper()
	start, err := strconv.Atoi(strings.TrimSpace(ReadFile(s.T, s.Path("start"))))
	Check(s.T, err)
	return start
}

// LogsOnDisk adds up the sizes of the files of t/0, in the data directory, that match the pattern.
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

// WantReported checks that .errors contains the text.
func (s *Site) WantReported(text string) {
	s.T.Helper()
	if journal := ReadFile(s.T, s.Mnt+"/.errors"); !strings.Contains(journal, text) {
		s.T.Errorf(".errors lacks %q:\n%s", text, journal)
	}
}
