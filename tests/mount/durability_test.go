package mount

import (
	"bufio"
	"fmt"
	"os"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"topicfs/internal/testenv"
	. "topicfs/tests/harness"
)

// TestWhatReachesTheDisk watches the daemon's own system calls.
func TestWhatReachesTheDisk(t *testing.T) {
	NeedRoot(t) // fusermount3 loses its privilege under strace
	testenv.Tool(t, "strace")
	s := NewSite(t)
	daemon := s.Command(`exec strace -f -qq -y --seccomp-bpf -e trace=fsync,fdatasync -o trace \
		topicfs mount -f "$MNT" --data "$DATA" --set flush.ms=1h 2> topicfs.out`)
	stdout, err := daemon.StdoutPipe()
	Check(t, err)
	Check(t, daemon.Start())
	_, err = bufio.NewReader(stdout).ReadString('\n')
	Check(t, err)

	syncs := func(topic string) int {
		segment := regexp.MustCompile(`/` + regexp.QuoteMeta(topic) + `-0/\d+\.log>`)
		return len(segment.FindAllString(ReadFile(t, s.Dir+"/trace"), -1))
	}
	// start gives a topic whose first segment already exists, and how often that was synced.
	start := func(topic, config string) (log string, synced int) {
		s.Sh(`mkdir -p "$MNT/$1/0"; echo "$2" > "$MNT/$1/config"; echo first >> "$MNT/$1/0/log"; sync "$MNT/$1/0/log"`, topic, config)
		return s.Mnt + "/" + topic + "/0/log", syncs(topic)
	}
	for topic, test := range map[string]struct {
		flags int
		act   func(*os.File)
		syncs bool
	}{
		"plain":     {0, func(*os.File) {}, false},
		"O_SYNC":    {unix.O_SYNC, func(*os.File) {}, true},
		"O_DSYNC":   {unix.O_DSYNC, func(*os.File) {}, true},
		"fsync":     {0, func(f *os.File) { Check(t, f.Sync()) }, true},
		"fdatasync": {0, func(f *os.File) { Check(t, unix.Fdatasync(int(f.Fd()))) }, true},
		"read-only": {0, func(f *os.File) { s.Sh(`sync "$1"`, f.Name()) }, true},
		"by-range":  {0, func(f *os.File) { s.Sh(`sync "${1%log}@0"`, f.Name()) }, true},
		"RWF_DSYNC": {0, func(f *os.File) {
			_, err := unix.Pwritev2(int(f.Fd()), [][]byte{[]byte("b\n")}, -1, unix.RWF_DSYNC)
			Check(t, err)
		}, true},
	} {
		log, before := start(topic, "")
		file := Open(t, log, Appending|test.flags)
		Write(t, file, "a\n")
		test.act(file)
		if synced := syncs(topic) > before; synced != test.syncs {
			t.Errorf("%s: synced is %t, want %t", topic, synced, test.syncs)
		}
		Check(t, file.Close())
	}

	log, before := start("by-count", "flush.messages=3")
	AppendTo(t, log, "a\nb\n")
	if syncs("by-count") != before {
		t.Error("flush.messages=3 synced after two records")
	}
	AppendTo(t, log, "c\n")
	Await(t, "flush.messages", func() bool { return syncs("by-count") > before })

	log, before = start("by-time", "flush.ms=20")
	AppendTo(t, log, "a\n")
	Await(t, "flush.ms", func() bool { return syncs("by-time") > before })

	before = syncs("plain")
	s.Sh(`umount "$MNT"`)
	Check(t, daemon.Wait())
	if syncs("plain") == before {
		t.Error("the daemon exited without syncing")
	}
}

func TestKillInMidWriteLosesNoAcknowledgedLine(t *testing.T) {
	s := Mounted(t, "--set", "segment.bytes=16KiB", "--set", "flush.ms=1h")
	stored := ""
	for round := range 4 {
		file := Open(t, s.Path("log"), Appending)
		var acknowledged strings.Builder
		var inFlight string
		underway, failed := make(chan struct{}), make(chan struct{})
		go func() {
			defer close(failed)
			for i := 0; ; i++ {
				inFlight = fmt.Sprintf("round %d line %d %s\n", round, i, strings.Repeat("x", i%200))
				if _, err := file.WriteString(inFlight); err != nil {
					return
				}
				acknowledged.WriteString(inFlight)
				if i == 300 {
					close(underway)
				}
			}
		}()
		Await(t, "300 writes", func() bool { return IsClosed(underway) })
		s.EndDaemon(syscall.SIGKILL)
		<-failed
		s.Mount() // with the dead mount's file still open
		want := stored + acknowledged.String()
		stored = ReadFile(t, s.Path("log"))
		if stored != want+inFlight {
			WantText(t, "log", stored, want)
		}
		WantFile(t, s.Path("end"), fmt.Sprintln(strings.Count(stored, "\n")))
	}
}
