package tests

import (
	"encoding/json"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"unicode"
	"unicode/utf8"
)

// race has readers, writers, mkdir, rmdir, ctl and config get in each other's
// way until stop is called. Their calls may fail, but must return, and what they
// read must be lines that were written.
func (s *site) race() (turns *atomic.Int64, stop func()) {
	line := numbered(7, 8)
	put := func(name, text string) {
		if fd, err := syscall.Open(s.path(name), appending|syscall.O_CLOEXEC, 0); err == nil {
			_, _ = syscall.Write(fd, []byte(text))
			_ = syscall.Close(fd)
		}
	}
	get := func(name string) string {
		fd, err := syscall.Open(s.path(name), syscall.O_RDONLY|syscall.O_CLOEXEC, 0)
		if err != nil {
			return ""
		}
		file := os.NewFile(uintptr(fd), name)
		defer file.Close()
		text, _ := io.ReadAll(file)
		return string(text)
	}
	getLines := func(name string) {
		if text := get(name); !strings.HasPrefix(strings.Repeat(line, len(text)/len(line)+1), text) {
			s.t.Errorf("%s gave %.300q", name, text)
		}
	}
	var actors sync.WaitGroup
	turns, done := new(atomic.Int64), make(chan struct{})
	for _, act := range []func(){
		func() { put("log.kv", strings.Repeat("key\t"+line, 12)) },
		func() { put("log.kv", "other\t"+line) },
		func() { getLines("log"); getLines("@-5") },
		func() { get("@start.jsonl"); get("log.batches"); get("stats") },
		func() { getLines("@end..+1.follow") },
		func() { put("ctl", "roll\n"); put("ctl", "clean\n") },
		func() { put("../config", "cleanup.policy=compact,delete\n"); put("../config", "cleanup.policy=\n") },
		func() {
			put("ctl", "delete-before end\n")
			_, _ = syscall.Rmdir(s.partition), syscall.Mkdir(s.partition, 0o777)
		},
		func() { _, _ = syscall.Rmdir(s.partition), syscall.Mkdir(s.partition, 0o777) },
	} {
		actors.Go(func() {
			for ; !isClosed(done); turns.Add(1) {
				act()
			}
		})
	}
	return turns, func() {
		close(done)
		stopped := make(chan struct{})
		go func() { actors.Wait(); close(stopped) }()
		await(s.t, "the racers to return", func() bool {
			put("log.kv", "last\t"+line) // for the follower
			return isClosed(stopped)
		})
	}
}

// With smaller segments the writers make files faster than a disk syncs them.
var raceFlags = []string{"--set", "segment.bytes=32KiB", "--set", "min.cleanable.dirty.ratio=0", "--check-interval", "10ms"}

func TestRacesLeakNothing(t *testing.T) {
	s := mounted(t, raceFlags...)
	turns, stop := s.race()
	for i := range int64(scaled(1, 30)) {
		await(t, "the racers", func() bool { return turns.Load() > 250*(i+1) })
	}
	stop()
	s.sh(`mkdir -p "$P"; echo delete-before end > "$P/ctl"; rmdir "$P" "$MNT/t"`)
	await(t, "the daemon to let go of the partition's descriptors and mappings", func() bool {
		held := s.sh(`ls -l /proc/$1/fd 2>&1 || true; cat /proc/$1/maps`, fmt.Sprint(s.pid))
		return !strings.Contains(held, s.data+"/t-0") && !strings.Contains(held, "removed-delete")
	})

	// The runtime lists every goroutine as it quits.
	s.checkLog(readFile(t, s.data+"/topicfs.out"))
	s.endDaemon(syscall.SIGQUIT)
	dump := readFile(t, s.data+"/topicfs.out")
	check(t, os.Remove(s.data+"/topicfs.out"))
	if !strings.Contains(dump, "evictOld") {
		t.Fatalf("the log lists no goroutines:\n%s", dump)
	}
	ours := regexp.MustCompile(`(?m)^topicfs/(engine|fs\.\(\*raw\)|cleaner)`)
	for stack := range strings.SplitSeq(dump, "\n\n") {
		if header, _, _ := strings.Cut(stack, "\n"); ours.MatchString(stack) && !strings.Contains(header, "[runn") {
			t.Errorf("a goroutine is left waiting:\n%s", stack)
		}
	}
	s.mount()
}

func TestUnmountInTheMidstOfRaces(t *testing.T) {
	s, random := newSite(t), rand.New(rand.NewPCG(*seed, 0))
	for range scaled(2, 20) {
		s.mount(raceFlags...)
		check(t, os.MkdirAll(s.partition, 0o777))
		turns, stop := s.race()
		moment := random.Int64N(400)
		await(t, "the racers", func() bool { return turns.Load() > moment })
		check(t, syscall.Kill(s.pid, syscall.SIGTERM))
		s.endDaemon(0)
		stop()
		s.verify(s.data)
	}
}

func TestUsersBytesForgeNoLine(t *testing.T) {
	const nasty = "\r\x1b[2J\xff\u202e\u2028\u0085\x7f\nFORGED pid=1"
	oneLine := strings.ReplaceAll(nasty, "\n", "")
	s := mounted(t)
	for _, name := range []string{s.mnt + "/" + nasty, s.mnt + "/t/" + nasty, s.path(nasty)} {
		if os.Mkdir(name, 0o777) == nil || os.WriteFile(name, nil, 0o666) == nil || os.Rename(s.path("log"), name) == nil {
			t.Errorf("%q could be made", name)
		}
	}
	for _, name := range []string{"@" + nasty, "@ts=" + nasty, "@0.." + nasty, "log." + nasty} {
		if _, err := os.Stat(s.path(name)); err == nil {
			t.Errorf("%q exists", name)
		}
	}
	for _, refused := range [][2]string{
		{"ctl", oneLine}, {"ctl", "delete-before " + oneLine}, {"../config", oneLine + "=1"}, {"../config", "flush.ms=" + oneLine},
		{"log.kv", oneLine}, {"log.jsonl", oneLine}, {"log.jsonl", `{"\u001b\nFORGED":1}`},
		{"log.jsonl", `{"value":"","timestamp":"\u001b\nFORGED"}`}, {"log.batches", nasty + nasty},
	} {
		file := open(t, s.path(refused[0]), appending)
		if _, err := file.WriteString(refused[1] + "\n"); file.Close() == nil && err == nil {
			t.Errorf("%s took %q", refused[0], refused[1])
		}
	}
	s.wantReported(`FORGED`)
	for path, start := range map[string]string{s.mnt + "/.errors": "2", s.data + "/topicfs.out": "time=", s.path("stats"): "{"} {
		for line := range strings.Lines(readFile(t, path)) {
			line = strings.TrimSuffix(line, "\n")
			if !strings.HasPrefix(line, start) || !utf8.ValidString(line) || slices.ContainsFunc([]rune(line), func(r rune) bool { return !unicode.IsPrint(r) }) {
				t.Errorf("%s has the line %q", path, line)
			}
		}
	}
}

func TestDamageInAnOddlyNamedDirectoryForgesNoLine(t *testing.T) {
	s := newSite(t)
	s.data, s.damaged = s.dir+"/da\x1b\nFORGED", true
	s.env = append(s.env, "DATA="+s.data)
	s.mount()
	s.sh(`mkdir -p "$P"; echo one >> "$P/log"; echo two >> "$P/log"; sync "$P/log"
		printf X | dd of="$DATA/t-0/00000000000000000000.log" bs=1 seek=68 conv=notrunc; ! cat "$P/log"`)
	var stats struct{ Damage string }
	check(t, json.Unmarshal([]byte(readFile(t, s.path("stats"))), &stats))
	for _, text := range []string{stats.Damage, readFile(t, s.mnt+"/.errors"), readFile(t, s.data+"/topicfs.out")} {
		if !strings.Contains(text, `\nFORGED`) || strings.Contains(text, "\nFORGED") || strings.Contains(text, "\x1b") {
			t.Errorf("the name is not escaped in %q", text)
		}
	}
}
