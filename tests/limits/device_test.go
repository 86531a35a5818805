package limits

import (
	"bytes"
	"fmt"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"topicfs/internal/testenv"
	. "topicfs/tests/harness"
)

func TestOrderHoldsBehindTenThousandCloses(t *testing.T) {
	testenv.Tool(t, "python3")
	s := Mounted(t)
	s.Sh(`mkdir -p "$MNT/synced/0"; echo flush.ms=0 > "$MNT/synced/config"`)
	s.Sh(`ulimit -n 11000; python3 -c "$1" "$MNT/synced/0/log"
		for i in {1..20}; do printf first >> "$P/log"; echo second >> "$P/log"; done
		echo max.message.bytes=1KiB > "$MNT/t/config"
		! printf '%2000s\n' >> "$P/log"`, `
import os, sys
for _ in range(10000):
    os.write(os.open(sys.argv[1], os.O_WRONLY | os.O_APPEND), b"unfinished")
os._exit(0)`)
	WantFile(t, s.Path("log"), strings.Repeat("first\nsecond\n", 20))
	s.KillWorker() // most of the closes are still to be stored
	WantFile(t, s.Mnt+"/synced/0/log", strings.Repeat("unfinished\n", 10000))
}

func TestManySplicedReadsInFewDescriptors(t *testing.T) {
	t.Parallel()
	s := NewSite(t)
	descriptors := fmt.Sprint(testenv.Scaled(256, 1024))
	readers := fmt.Sprint(testenv.Scaled(150, 600))
	s.Sh(`ulimit -n $1; topicfs mount "$MNT" --data "$DATA" --set segment.bytes=16KiB; mkdir -p "$P"; seq 100000 >> "$P/log"`, descriptors)
	s.FindDaemon()
	s.WantOutput(`cat "$P/log.batches" > want; mkfifo gate
		for i in {1..`+readers+`}; do { read < gate || true; cat "$P/log.batches" | cmp - want && echo same; } >> results & done
		while [ -n "$(jobs -r)" ]; do : <> gate; sleep 0.01; done; grep -c same results`, readers+"\n")
	if pipes := strings.Count(s.Sh(`ls -l "$1"`, s.ProcPath("fd")), "pipe:"); pipes > 40 {
		t.Errorf("the worker keeps %d ends of pipes", pipes)
	}
}

// The kernel cuts a call after a count of pages, so these pieces of a writev make requests of other sizes than 1 MiB.
func TestWritevThatTheKernelCutsLosesNothing(t *testing.T) {
	s := Mounted(t)
	file, text := Open(t, s.Path("log"), Appending), []byte(s.Sh(`seq 600000`))
	for _, size := range []int{4099, 70_001, 1<<20 + 1} {
		var pieces [][]byte
		for rest := text; len(rest) > 0; rest = rest[min(size, len(rest)):] {
			pieces = append(pieces, bytes.Clone(rest[:min(size, len(rest))]))
		}
		if n, err := unix.Writev(int(file.Fd()), pieces); n != len(text) {
			t.Fatalf("writev wrote %d of %d bytes: %v", n, len(text), err)
		}
	}
	WantFile(t, s.Path("log"), strings.Repeat(string(text), 3))
}
