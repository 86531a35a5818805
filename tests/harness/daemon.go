package harness

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus/testutil/promlint"

	"topicfs/internal/testenv"
)

// ProcPath returns the path of one of the worker's files in /proc.
func (s *Site) ProcPath(name string) string { return "/proc/" + strconv.Itoa(s.Worker) + "/" + name }

// BytesRead counts what the daemon has taken from read and pread.
func (s *Site) BytesRead() (n int64) {
	_, err := fmt.Sscanf(ReadFile(s.T, fmt.Sprintf("/proc/%d/io", s.Worker)), "rchar: %d", &n)
	Check(s.T, err)
	return n
}

// WantPeakMemory bounds the most that the daemon has had resident.
func (s *Site) WantPeakMemory(mib int) {
	s.T.Helper()
	if testenv.Race {
		mib *= 5 // for the detector's shadow memory
	}
	var kib int
	_, peak, _ := strings.Cut(ReadFile(s.T, fmt.Sprintf("/proc/%d/status", s.Worker)), "VmHWM:")
	_, err := fmt.Sscan(peak, &kib)
	Check(s.T, err)
	s.T.Logf("the daemon's peak memory is %d MiB", kib>>10)
	if kib>>10 > mib {
		s.T.Errorf("that is more than %d MiB", mib)
	}
}

var keptIn = regexp.MustCompile(`kept in ([^\s;]+)`)

// WantKept checks the content and the mode of the file in which the daemon kept a line that it
// could not store. The last line of .errors must name that file.
func (s *Site) WantKept(what, want string) {
	s.T.Helper()
	lines := strings.Split(strings.TrimSpace(ReadFile(s.T, s.Mnt+"/.errors")), "\n")
	named := keptIn.FindStringSubmatch(lines[len(lines)-1])
	if named == nil {
		s.T.Errorf("after %s, .errors names no file: %s", what, lines[len(lines)-1])
		return
	}
	WantFile(s.T, named[1], want)
	WantText(s.T, "its mode and place", s.Sh(`stat -c %a "$1"; dirname "$1"`, named[1]), "600\n"+s.Data+"\n")
}

// Series lints a page of metrics, and returns its values.
func Series(t *testing.T, page string) map[string]float64 {
	t.Helper()
	problems, err := promlint.New(strings.NewReader(page)).Lint()
	Check(t, err)
	if len(problems) > 0 {
		t.Errorf("the linter found %v", problems)
	}
	values := map[string]float64{}
	for _, match := range regexp.MustCompile(`(?m)^topicfs_(\S+) (\S+)$`).FindAllStringSubmatch(page, -1) {
		values[match[1]], err = strconv.ParseFloat(match[2], 64)
		Check(t, err)
	}
	return values
}

// WantSeries checks the values of the series that want names, and ignores the others.
func WantSeries(t *testing.T, got, want map[string]float64) {
	t.Helper()
	for name, value := range want {
		if have, ok := got[name]; !ok || have != value {
			t.Errorf("%s is %v (there: %t), want %v", name, have, ok, value)
		}
	}
}
