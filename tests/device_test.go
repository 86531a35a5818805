package tests

import (
	"bytes"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"topicfs/internal/testenv"
)

func TestOrderHoldsBehindTenThousandCloses(t *testing.T) {
	testenv.Tool(t, "python3")
	s := mounted(t)
	s.sh(`mkdir -p "$MNT/synced/0"; echo flush.ms=0 > "$MNT/synced/config"`)
	s.sh(`ulimit -n 11000; python3 -c "$1" "$MNT/synced/0/log"
		for i in {1..20}; do printf first >> "$P/log"; echo second >> "$P/log"; done
		echo max.message.bytes=1KiB > "$MNT/t/config"
		! printf '%2000s\n' >> "$P/log"`, `
import os, sys
for _ in range(10000):
    os.write(os.open(sys.argv[1], os.O_WRONLY | os.O_APPEND), b"unfinished")
os._exit(0)`)
	wantFile(t, s.path("log"), strings.Repeat("first\nsecond\n", 20))
	s.killWorker() // most of the closes are still to be stored
	wantFile(t, s.mnt+"/synced/0/log", strings.Repeat("unfinished\n", 10000))
}

func TestManySplicedReadsInFewDescriptors(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.sh(`ulimit -n 1024; topicfs mount "$MNT" --data "$DATA" --set segment.bytes=16KiB; mkdir -p "$P"; seq 100000 >> "$P/log"`)
	s.findDaemon()
	s.wantOutput(`cat "$P/log.batches" > want; mkfifo gate
		for i in {1..600}; do { read < gate || true; cat "$P/log.batches" | cmp - want && echo same; } >> results & done
		while [ -n "$(jobs -r)" ]; do : <> gate; done; grep -c same results`, "600\n")
	if pipes := strings.Count(s.sh(`ls -l "$1"`, s.procPath("fd")), "pipe:"); pipes > 40 {
		t.Errorf("the worker keeps %d ends of pipes", pipes)
	}
}

// The kernel cuts a call after a count of pages, so these pieces of a writev make requests of other sizes than 1 MiB.
func TestWritevThatTheKernelCutsLosesNothing(t *testing.T) {
	s := mounted(t)
	file, text := open(t, s.path("log"), appending), []byte(s.sh(`seq 600000`))
	for _, size := range []int{4099, 70_001, 1<<20 + 1} {
		var pieces [][]byte
		for rest := text; len(rest) > 0; rest = rest[min(size, len(rest)):] {
			pieces = append(pieces, bytes.Clone(rest[:min(size, len(rest))]))
		}
		if n, err := unix.Writev(int(file.Fd()), pieces); n != len(text) {
			t.Fatalf("writev wrote %d of %d bytes: %v", n, len(text), err)
		}
	}
	wantFile(t, s.path("log"), strings.Repeat(string(text), 3))
}
