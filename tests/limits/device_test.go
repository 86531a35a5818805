package tests

import (
	"bytes"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"runtime"
	"strings"
	"sync"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"topicfs/engine"
	"topicfs/fs"
	"topicfs/internal/backend"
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

func TestProgramCanUseItsOwnMount(t *testing.T) {
	s := newSite(t)
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	store, err := engine.Open(s.data, engine.Options{})
	check(t, err)
	check(t, os.Mkdir(s.mnt, 0o777))
	server, err := fs.Mount(s.mnt, store, fs.Options{Journal: fs.NewJournal(slog.New(slog.DiscardHandler)), Backend: backend.Local{Store: store}})
	check(t, err)
	check(t, os.MkdirAll(s.partition, 0o777))
	follower, err := os.Open(s.path("log.follow"))
	check(t, err)
	var writers sync.WaitGroup
	for range 8 {
		writers.Go(func() {
			for range 50 {
				file, err := os.OpenFile(s.path("log"), appending, 0)
				if err == nil {
					_, err = fmt.Fprintln(file, "x")
					runtime.GC() // it stops the world, which a goroutine in Go's poller would hold up
					_ = file.Close()
				}
				if err != nil {
					t.Error(err)
				}
			}
		})
	}
	wantText(t, "the follower", readExactly(t, follower, 800), strings.Repeat("x\n", 400))
	writers.Wait()
	check(t, follower.Close())
	first, second, in := open(t, s.path("log"), appending|os.O_SYNC), open(t, s.path("log"), appending|os.O_SYNC), newInotify(t)
	in.watch("log", s.path("log"))
	in.wantAfter("a write of a second syncing writer", func() { write(t, second, "y\n") }, "log MODIFY")
	check(t, errors.Join(first.Close(), second.Close()))
	s.wantFailure(`topicfs reload "$MNT"`, 1, "one restart is needed")
	check(t, server.Close())
	check(t, store.Close())
	_, err = os.Stat(s.partition)
	wantErrno(t, "a file of the closed mount", err, syscall.ENOENT)
}
