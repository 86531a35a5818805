package restart

import (
	"fmt"
	"strings"
	"syscall"
	"testing"

	. "topicfs/tests/harness"
)

func TestStoppingStoresTheUnfinishedLinesOfOpenFiles(t *testing.T) {
	for way, stop := range map[string]func(*Site){
		"SIGTERM":         func(s *Site) { s.EndDaemon(syscall.SIGTERM) },
		"unmount --force": func(s *Site) { s.Sh(`topicfs unmount --force "$MNT"`) },
	} {
		t.Run(way, func(t *testing.T) {
			s := Mounted(t)
			var want strings.Builder
			for i := range 60 {
				file := []struct{ name, line string }{{"log", "%d"}, {"log.kv", "k\t%d"}, {"../log.jsonl", `{"value":%d}`}}[i%3]
				Write(t, Open(t, s.Path(file.name), Appending), fmt.Sprintf(file.line, i))
				fmt.Fprintln(&want, i)
			}
			stop(s)
			s.Mount()
			WantFile(t, s.Path("log"), want.String())
		})
	}
}

func TestForcedUnmountTellsOfALineThatItDropped(t *testing.T) {
	s := Mounted(t)
	Write(t, Open(t, s.Path("log.kv"), Appending), "broken")
	Write(t, Open(t, s.Path("log.kv"), Appending), "k\tgood")
	s.WantFailure(`topicfs unmount --force "$MNT"`, 1, "is unmounted, but the unfinished lines of 1 open file")
	s.Mount()
	WantFile(t, s.Path("log"), "good\n")
}

// Half a value, such as the 1 of 1d, could delete every record.
func TestStoppingAppliesNoHalfWrittenSetting(t *testing.T) {
	s := Mounted(t)
	Write(t, Open(t, s.Path("../config"), Appending), "retention.ms=1")
	s.EndDaemon(syscall.SIGTERM)
	s.Mount()
	s.Sh(`grep -x retention.ms=604800000 "$MNT/t/config"`)
}
