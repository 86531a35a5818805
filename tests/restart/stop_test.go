package tests

import (
	"fmt"
	"strings"
	"syscall"
	"testing"
)

func TestStoppingStoresTheUnfinishedLinesOfOpenFiles(t *testing.T) {
	for way, stop := range map[string]func(*site){
		"SIGTERM":         func(s *site) { s.endDaemon(syscall.SIGTERM) },
		"unmount --force": func(s *site) { s.sh(`topicfs unmount --force "$MNT"`) },
	} {
		t.Run(way, func(t *testing.T) {
			s := mounted(t)
			var want strings.Builder
			for i := range 60 {
				file := []struct{ name, line string }{{"log", "%d"}, {"log.kv", "k\t%d"}, {"../log.jsonl", `{"value":%d}`}}[i%3]
				write(t, open(t, s.path(file.name), appending), fmt.Sprintf(file.line, i))
				fmt.Fprintln(&want, i)
			}
			stop(s)
			s.mount()
			wantFile(t, s.path("log"), want.String())
		})
	}
}

func TestForcedUnmountTellsOfALineThatItDropped(t *testing.T) {
	s := mounted(t)
	write(t, open(t, s.path("log.kv"), appending), "broken")
	write(t, open(t, s.path("log.kv"), appending), "k\tgood")
	s.wantFailure(`topicfs unmount --force "$MNT"`, 1, "is unmounted, but the unfinished lines of 1 open file")
	s.mount()
	wantFile(t, s.path("log"), "good\n")
}

// Half a value, such as the 1 of 1d, could delete every record.
func TestStoppingAppliesNoHalfWrittenSetting(t *testing.T) {
	s := mounted(t)
	write(t, open(t, s.path("../config"), appending), "retention.ms=1")
	s.endDaemon(syscall.SIGTERM)
	s.mount()
	s.sh(`grep -x retention.ms=604800000 "$MNT/t/config"`)
}
