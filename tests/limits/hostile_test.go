package limits

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"regexp"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"unicode"
	"unicode/utf8"

	"topicfs/internal/testenv"
	. "topicfs/tests/harness"
)

// race has readers, writers, mkdir, rmdir, ctl and config get in each other's
// way. Their calls must return, and fail only as the others' doings explain.
// What they read must be lines that were written.
type race struct {
	*Site
	moves  []*move
	turns  atomic.Int64
	actors sync.WaitGroup
	done   chan struct{}
	// lull pauses the writers of records. Otherwise the partition would rarely be empty enough for rmdir.
	lull sync.RWMutex
	// unmounting is set before the daemon is told to stop.
	unmounting atomic.Bool
}

// move is one thing that an actor does, over and over.
type move struct {
	name      string
	do        func() error
	excuses   []error
	succeeded atomic.Bool
}

var (
	racedLine = Numbered(7, 8)
	errEmpty  = errors.New("there was nothing to read")
	// The partition can be removed before an open, or under an open file.
	removed = []error{syscall.ENOENT, syscall.ESTALE}
	// The mount can be gone, its connection cut, or its store closed.
	unmounted = []error{syscall.ENOENT, syscall.ENOTCONN, syscall.ECONNABORTED, syscall.EIO}
)

func startRace(s *Site) *race {
	r := &race{Site: s, done: make(chan struct{})}
	put := func(name, text string, excuses ...error) *move {
		return &move{name: fmt.Sprintf("writing %.24q to %s", text, name), do: func() error { return r.put(name, text) }, excuses: excuses}
	}
	get := func(name string) *move {
		return &move{name: "reading " + name, do: func() error { return r.get(name) }, excuses: append([]error{errEmpty}, removed...)}
	}
	rmdir := &move{name: "rmdir", do: func() error { return syscall.Rmdir(s.Partition) }, excuses: append([]error{syscall.ENOTEMPTY}, removed...)}
	mkdir := &move{name: "mkdir", do: func() error { return syscall.Mkdir(s.Partition, 0o777) }, excuses: []error{syscall.EEXIST, syscall.ENOENT}}
	deleteAll := put("ctl", "delete-before end\n", removed...)
	removeInALull := &move{name: "a lull", do: func() error {
		r.lull.Lock()
		defer r.lull.Unlock()
		r.try(deleteAll)
		r.try(rmdir)
		return nil
	}}
	for _, actor := range [][]*move{
		{put("log.kv", strings.Repeat("key\t"+racedLine, 12), removed...)},
		{put("log.kv", "other\t"+racedLine, removed...)},
		{get("log"), get("@-5")},
		{get("@start.jsonl"), get("log.batches"), get("stats")},
		{get("@end..+1.follow")},
		{put("ctl", "roll\n", removed...), put("ctl", "clean\n", removed...)},
		{put("../config", "cleanup.policy=compact,delete\n"), put("../config", "cleanup.policy=\n")},
		{deleteAll, rmdir, mkdir, deleteAll, rmdir, mkdir, removeInALull, mkdir},
		{rmdir, mkdir},
	} {
		r.moves = append(r.moves, actor...)
		r.actors.Go(func() {
			for ; !IsClosed(r.done); r.turns.Add(1) {
				for _, m := range actor {
					r.try(m)
				}
			}
		})
	}
	s.T.Cleanup(r.stop)
	return r
}

func (r *race) try(m *move) {
	err := m.do()
	is := func(excuse error) bool { return errors.Is(err, excuse) }
	switch {
	case err == nil:
		m.succeeded.Store(true)
	case is(syscall.EINTR): // the Go runtime signals its own threads
	case slices.ContainsFunc(m.excuses, is):
	case r.unmounting.Load() && slices.ContainsFunc(unmounted, is):
	case !r.T.Failed():
		causes, _ := os.ReadFile(r.Mnt + "/.errors") // the daemon may be gone
		r.T.Errorf("%s: %v\n%s", m.name, err, causes)
	}
}

// open gives a blocking file that the caller closes.
func (r *race) open(name string, flags int) (*os.File, error) {
	fd, err := syscall.Open(r.Path(name), flags|syscall.O_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), name), nil
}

func (r *race) put(name, text string) error {
	file, err := r.open(name, Appending)
	if err != nil {
		return err
	}
	if name == "log.kv" {
		r.lull.RLock()
		defer r.lull.RUnlock()
	}
	_, err = file.WriteString(text)
	closeErr := file.Close()
	return cmp.Or(err, closeErr)
}

func (r *race) get(name string) error {
	file, err := r.open(name, os.O_RDONLY)
	if err != nil {
		return err
	}
	defer file.Close()
	text, err := io.ReadAll(file)
	if name == "log" || name == "@-5" || strings.HasSuffix(name, ".follow") {
		want := strings.Repeat(racedLine, (len(text)+len(racedLine)-1)/len(racedLine))
		if !strings.HasPrefix(want, string(text)) || err == nil && len(text) < len(want) {
			return fmt.Errorf("it gave %.300q", text)
		}
	}
	if err == nil && len(text) == 0 {
		return errEmpty
	}
	return err
}

func (r *race) awaitTurns(count int64) {
	goal := r.turns.Load() + count
	Await(r.T, "the racers", func() bool { return r.turns.Load() > goal })
}

// awaitSuccesses keeps a daemon that refuses everything from passing.
func (r *race) awaitSuccesses() {
	for _, m := range r.moves {
		Await(r.T, "a success in "+m.name, func() bool { return m.succeeded.Load() || r.T.Failed() })
	}
}

func (r *race) stop() {
	if IsClosed(r.done) {
		return
	}
	close(r.done)
	stopped := make(chan struct{})
	go func() { r.actors.Wait(); close(stopped) }()
	Await(r.T, "the racers to return", func() bool {
		_ = r.put("log.kv", "last\t"+racedLine) // it wakes the follower, if there is one
		return IsClosed(stopped)
	})
}

// With smaller segments the writers make files faster than a disk syncs them.
var raceFlags = []string{"--set", "segment.bytes=32KiB", "--set", "min.cleanable.dirty.ratio=0", "--check-interval", "10ms"}

// heldFiles lists what the daemon has open or mapped in its data directory.
func heldFiles(s *Site) []string {
	// ls fails if a descriptor is closed under it.
	held := s.Sh(`ls -l /proc/$1/fd 2>&1 || true; cat /proc/$1/maps`, fmt.Sprint(s.Worker))
	return regexp.MustCompile(regexp.QuoteMeta(s.Data)+`.*`).FindAllString(held, -1)
}

// useAndRemoveTopic returns once the daemon has let go of topic t's files.
func useAndRemoveTopic(s *Site, heldWhenIdle []string) {
	holdsMore := func() bool {
		return slices.ContainsFunc(heldFiles(s), func(path string) bool { return !slices.Contains(heldWhenIdle, path) })
	}
	s.Sh(`mkdir -p "$P"; printf 'k\tv\n' >> "$P/log.kv"`)
	if !holdsMore() {
		s.T.Fatal("the files of a partition in use do not show as held")
	}
	s.Sh(`echo delete-before end > "$P/ctl"; rmdir "$P" "$MNT/t"`)
	Await(s.T, "the daemon to let go of the partition's descriptors and mappings", func() bool { return !holdsMore() })
}

// quitForGoroutines has the runtime list the worker's goroutines as it quits, and stops the daemon. It
// groups their stacks by this module's calls in them, and leaves out those with none.
func quitForGoroutines(s *Site) map[string][]string {
	log := s.Data + "/topicfs.out"
	s.CheckLog(ReadFile(s.T, log))
	quitting := s.Worker
	Check(s.T, syscall.Kill(quitting, syscall.SIGQUIT))
	Await(s.T, "a new worker", func() bool { s.FindDaemon(); return s.Worker != quitting })
	s.EndDaemon(syscall.SIGTERM)
	dump := ReadFile(s.T, log)
	Check(s.T, os.Remove(log))

	build, _ := debug.ReadBuildInfo()
	ownCall := regexp.MustCompile(`(?m)^((?:created by )?` + regexp.QuoteMeta(build.Main.Path) + `/\S+)(?:\(.*\)| in goroutine \d+)$`)
	stacks := map[string][]string{}
	for stack := range strings.SplitSeq(dump, "\n\n") {
		var calls string
		for _, match := range ownCall.FindAllStringSubmatch(stack, -1) {
			calls += match[1] + "\n"
		}
		if calls != "" {
			stacks[calls] = append(stacks[calls], stack)
		}
	}
	if len(stacks) == 0 {
		s.T.Fatalf("the log lists none of the daemon's goroutines:\n%s", dump)
	}
	return stacks
}

// isRunning matches the stack of a goroutine that is not waiting. That is no leak: the cleaner may be
// in the middle of a check when the daemon quits.
var isRunning = regexp.MustCompile(`^.*\[(running|runnable)`).MatchString

func TestRacesLeakNothing(t *testing.T) {
	s := NewSite(t)
	s.Mount(raceFlags...)
	heldWhenIdle := heldFiles(s)
	useAndRemoveTopic(s, heldWhenIdle) // whatever starts at first use belongs to the idle daemon too
	idle := quitForGoroutines(s)

	s.Mount(raceFlags...)
	Check(t, os.MkdirAll(s.Partition, 0o777))
	r := startRace(s)
	for range testenv.Scaled(1, 30) {
		r.awaitTurns(250)
	}
	r.awaitSuccesses()
	r.stop()
	useAndRemoveTopic(s, heldWhenIdle)
	for calls, stacks := range quitForGoroutines(s) {
		allowed := len(idle[calls])
		switch {
		case strings.Contains(calls, "(*waitSet).sleep"):
			allowed = 2 // One or two wait for the device.
		case strings.Contains(calls, "(*Watchers).runRound"):
			allowed = 1 // The last round of inotify events may still be under way.
		}
		if waiting := slices.DeleteFunc(stacks, isRunning); len(waiting) > allowed {
			t.Errorf("%d goroutines are left waiting where an idle daemon has %d:\n%s", len(waiting), allowed, waiting[0])
		}
	}
	s.Mount()
}

func TestUnmountInTheMidstOfRaces(t *testing.T) {
	s, random := NewSite(t), rand.New(rand.NewPCG(*Seed, 0))
	for range testenv.Scaled(2, 20) {
		s.Mount(raceFlags...)
		Check(t, os.MkdirAll(s.Partition, 0o777))
		r := startRace(s)
		r.awaitSuccesses()
		r.awaitTurns(random.Int64N(400))
		r.unmounting.Store(true)
		Check(t, syscall.Kill(s.PID, syscall.SIGTERM))
		s.EndDaemon(0)
		r.stop()
		s.Verify(s.Data)
	}
}

func TestUsersBytesForgeNoLine(t *testing.T) {
	const nasty = "\r\x1b[2J\xff\u202e\u2028\u0085\x7f\nFORGED pid=1"
	oneLine := strings.ReplaceAll(nasty, "\n", "")
	s := Mounted(t)
	for _, name := range []string{s.Mnt + "/" + nasty, s.Mnt + "/t/" + nasty, s.Path(nasty)} {
		if os.Mkdir(name, 0o777) == nil || os.WriteFile(name, nil, 0o666) == nil || os.Rename(s.Path("log"), name) == nil {
			t.Errorf("%q could be made", name)
		}
	}
	for _, name := range []string{"@" + nasty, "@ts=" + nasty, "@0.." + nasty, "log." + nasty} {
		if _, err := os.Stat(s.Path(name)); err == nil {
			t.Errorf("%q exists", name)
		}
	}
	for _, refused := range [][2]string{
		{"ctl", oneLine}, {"ctl", "delete-before " + oneLine}, {"../config", oneLine + "=1"}, {"../config", "flush.ms=" + oneLine},
		{"log.kv", oneLine}, {"log.jsonl", oneLine}, {"log.jsonl", `{"\u001b\nFORGED":1}`},
		{"log.jsonl", `{"value":"","timestamp":"\u001b\nFORGED"}`}, {"log.batches", nasty + nasty},
	} {
		file := Open(t, s.Path(refused[0]), Appending)
		if _, err := file.WriteString(refused[1] + "\n"); file.Close() == nil && err == nil {
			t.Errorf("%s took %q", refused[0], refused[1])
		}
	}
	s.WantReported(`FORGED`)
	s.Sh(`grep -q FORGED "$DATA/topicfs.out"`)
	for path, start := range map[string]string{s.Mnt + "/.errors": "2", s.Data + "/topicfs.out": "time=", s.Path("stats"): "{"} {
		for line := range strings.Lines(ReadFile(t, path)) {
			line = strings.TrimSuffix(line, "\n")
			if !strings.HasPrefix(line, start) || !utf8.ValidString(line) || slices.ContainsFunc([]rune(line), func(r rune) bool { return !unicode.IsPrint(r) }) {
				t.Errorf("%s has the line %q", path, line)
			}
		}
	}
}

func TestDamageInAnOddlyNamedDirectoryForgesNoLine(t *testing.T) {
	s := NewSite(t)
	s.Data, s.Damaged = s.Dir+"/da\x1b\nFORGED", true
	s.Env = append(s.Env, "DATA="+s.Data)
	s.Mount()
	s.Sh(`mkdir -p "$P"; echo one >> "$P/log"; echo two >> "$P/log"; sync "$P/log"
		printf X | dd of="$DATA/t-0/00000000000000000000.log" bs=1 seek=68 conv=notrunc; ! cat "$P/log"`)
	var stats struct{ Damage string }
	Check(t, json.Unmarshal([]byte(ReadFile(t, s.Path("stats"))), &stats))
	for _, text := range []string{stats.Damage, ReadFile(t, s.Mnt+"/.errors"), ReadFile(t, s.Data+"/topicfs.out")} {
		if !strings.Contains(text, `\nFORGED`) || strings.Contains(text, "\nFORGED") || strings.Contains(text, "\x1b") {
			t.Errorf("the name is not escaped in %q", text)
		}
	}
}
