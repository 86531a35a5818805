package tests

import (
	"bytes"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sys/unix"
)

// restart has the mount go through both ways to a new worker.
func (s *site) restart() {
	s.t.Helper()
	s.killWorker()
	appendOver(s.t, s.mnt+"/.daemon", "reload\n")
	s.findDaemon()
}

func TestWritersKeepTheirStateThroughARestart(t *testing.T) {
	s := mounted(t)
	unfinished, closed, failed := open(t, s.path("log"), appending), open(t, s.path("log"), appending), open(t, s.path("log.jsonl"), appending)
	config, ctl := open(t, s.mnt+"/t/config", os.O_WRONLY|os.O_TRUNC), open(t, s.path("ctl"), os.O_WRONLY)
	cursor := open(t, s.path("cursors/c"), os.O_WRONLY|os.O_CREATE)
	write(t, unfinished, "one\ntw")
	write(t, closed, "three")
	write(t, config, "retention.ms=12")
	_, err := failed.WriteString("{bad}\n")
	wantErrno(t, "a bad line", err, syscall.EINVAL)
	s.restart()

	_, err = failed.WriteString(`{"value":"x"}` + "\n")
	wantErrno(t, "a good line after a bad one", err, syscall.EINVAL)
	write(t, unfinished, "o\n")
	write(t, config, "3456\n")
	write(t, cursor, "1\n")
	check(t, closed.Close())
	check(t, config.Close())
	write(t, ctl, "roll\n")
	wantFile(t, s.path("log"), "one\ntwo\nthree\n")
	wantFile(t, s.path("cursors/c"), "1\n")
	s.wantOutput(`grep -x retention.ms=123456 "$MNT/t/config"; grep -c 'log.jsonl EINVAL' "$MNT/.errors"; grep -o '"segments":2' "$P/stats"`, "retention.ms=123456\n1\n\"segments\":2\n")
}

func TestReadersKeepTheirBytesThroughARestart(t *testing.T) {
	for name, cleaning := range map[string]string{
		"nothing":    `:`,
		"retention":  `echo delete-before 1500 > ctl`,
		"compaction": `echo cleanup.policy=compact > ../config; printf 'roll\nclean\n' > ctl; test $(wc -l < log) -lt 100`,
	} {
		t.Run(name, func(t *testing.T) {
			s := mounted(t, "--set", "segment.bytes=8KiB")
			s.sh(`for i in {0..99}; do seq $((i*20)) $((i*20+19)) | awk '{print $1 % 7 "\t" $1}' >> "$P/log.kv"; done`)
			files, wants := map[string]*os.File{}, map[string]string{}
			for _, name := range []string{"log", "log.kv", "log.jsonl", "log.batches", "@77", "@77..1900.jsonl", "@-1000.kv", "@5.batches", "@3..end.follow", "@3..end.batches.follow", "stats"} {
				wants[name], files[name] = readFile(t, s.path(name)), open(t, s.path(name), os.O_RDONLY)
				wantText(t, name, readExactly(t, files[name], 101), wants[name][:101])
			}
			s.sh(`cd "$P"; ` + cleaning)
			s.restart()
			for name, file := range files {
				wantText(t, name, readRest(t, file), wants[name][101:])
				if !strings.HasSuffix(name, ".follow") {
					_, err := file.Seek(7, io.SeekStart)
					check(t, err)
					wantText(t, name+" again", readRest(t, file), wants[name][7:])
				}
				check(t, file.Close())
			}
			await(t, "the kept segments to go", func() bool { return s.sh(`ls "$DATA/t-0" | grep deleted || true`) == "" })
		})
	}
}

func TestDirectoriesAndLocksLastThroughARestart(t *testing.T) {
	s := mounted(t)
	s.sh(`mkdir "$MNT"/t/{1..300} "$MNT/gone" "$MNT/gone/0"`)
	listing, dir, gone := open(t, s.mnt+"/t", os.O_RDONLY), open(t, s.partition, os.O_RDONLY), open(t, s.mnt+"/gone/0/log", appending)
	check(t, unix.Flock(int(dir.Fd()), unix.LOCK_EX))
	first, err := listing.Readdirnames(5)
	check(t, err)
	s.sh(`rmdir "$MNT/gone/0"; mkdir "$MNT/gone/0"`)
	s.restart()

	rest, err := listing.Readdirnames(-1)
	check(t, err)
	wantText(t, "the listing", strings.Join(append(first, rest...), "\n")+"\n", s.sh(`ls -U "$MNT/t"`))
	s.wantFailure(`flock -n "$P" true`, 1, "")
	s.sh(fmt.Sprintf(`cd /proc/%d/fd/%d; echo here >> log`, os.Getpid(), dir.Fd()))
	wantFile(t, s.path("log"), "here\n")
	_, err = gone.WriteString("for the partition that was removed\n")
	wantErrno(t, "a write to a removed partition", err, syscall.ESTALE)
	wantFile(t, s.mnt+"/gone/0/log", "")
}

func TestToolsFollowThroughRestarts(t *testing.T) {
	t.Parallel()
	s := mounted(t)
	var followers []func(string)
	for _, script := range []string{
		`cat "$P/@0.follow"`, `tail -n +1 -f "$P/log"`, `tail -n +1 -F "$P/log"`, `topicfs consume --cursor c --follow "$P"`,
	} {
		followers = append(followers, s.follow(script))
	}
	want := ""
	for n := range 6 {
		line := fmt.Sprintln("line", n)
		s.sh(`printf %s "$1" >> "$P/log"`, line)
		want += line
		for _, follower := range followers {
			follower(want)
		}
		s.restart()
	}
	await(t, "the cursor", func() bool { return readFile(t, s.path("cursors/c")) == "6\n" })
}

func TestBindMountInAContainerLastsThroughARestart(t *testing.T) {
	t.Parallel()
	needRoot(t)
	s := mounted(t)
	s.sh(`mkdir inside; unshare -m bash -euc "$1" bash $2`, `
		mount --bind "$P" inside; exec 3>> inside/log; cd inside
		echo before >&3; kill -9 $1; echo between >&3; topicfs reload "$MNT"; echo after >> log`, fmt.Sprint(s.worker))
	wantFile(t, s.path("log"), "before\nbetween\nafter\n")
}

func TestReadOnlyMountLastsThroughARestart(t *testing.T) {
	s := mounted(t)
	s.sh(`seq 1000 >> "$P/log"`)
	s.unmount()
	s.env = append(s.env, "XDG_STATE_HOME="+s.dir+"/state")
	s.mount("--read-only")
	file := open(t, s.path("log"), os.O_RDONLY)
	start := readExactly(t, file, 5)
	s.restart()
	wantText(t, "the log", start+readRest(t, file), s.sh(`seq 1000`))
}

func TestRestartNeedsNoLockFile(t *testing.T) {
	s := mounted(t, "--set", "retention.ms=5d")
	s.sh(`rm "$DATA/.lock"`) // the keeper holds it, so no worker needs its name
	s.restart()
	s.wantOutput(`grep -x 'retention.ms=[0-9]*' "$MNT/t/config"`, "retention.ms=432000000\n")
}

func TestClusterWriteThatIsCutShortIsNotRepeated(t *testing.T) {
	k := kafkaWithTopic(t)
	s := k.mounted()
	file, follower := open(t, s.path("log"), appending), s.follow(`cat "$P/@0.follow"`)
	write(t, file, "one\ntw")
	s.restart()
	write(t, file, "o\n")

	k.ControlKey(int16(kmsg.Produce), func(kmsg.Request) (kmsg.Response, error, bool) {
		k.DropControl()
		_ = syscall.Kill(s.worker, syscall.SIGKILL)
		return nil, nil, false
	})
	_, err := file.WriteString("three\n")
	wantErrno(t, "a write that was on its way", err, syscall.EIO)
	appendTo(t, s.path("log"), "four\n")
	follower("one\ntwo\nthree\nfour\n")
	if errors := readFile(t, s.mnt+"/.errors"); !strings.Contains(errors, "the outcome is unknown") {
		t.Errorf(".errors holds %q", errors)
	}
}

func TestReloadFailsNoWriteToACluster(t *testing.T) {
	k := kafkaWithTopic(t)
	s := k.mounted()
	file, reloads := open(t, s.path("log"), appending), s.command(`for i in {1..10}; do topicfs reload "$MNT"; done`)
	done := make(chan error, 1)
	go func() { done <- reloads.Run() }()
	var want bytes.Buffer
	for n := 0; len(done) == 0; n++ {
		_, err := fmt.Fprintln(io.MultiWriter(file, &want), n)
		check(t, err)
	}
	check(t, <-done)
	s.wantOutput(kcatReads, want.String())
}

func TestRandomCleaningAndRestartsMoveNoReadersBytes(t *testing.T) {
	s := mounted(t, "--set", "segment.bytes=2KiB", "--set", "cleanup.policy=compact", "--set", "min.cleanable.dirty.ratio=0")
	type reader struct {
		file       *os.File
		name, rest string
	}
	var readers []*reader
	random, records := rand.New(rand.NewPCG(*seed, 1)), 0
	offset := func(name string) (n int) {
		_, err := fmt.Sscan(readFile(t, s.path(name)), &n)
		check(t, err)
		return n
	}
	for range scaled(600, 6000) {
		switch start, end := offset("start"), offset("end"); random.IntN(12) {
		case 0, 1, 2:
			var lines string
			for range 1 + random.IntN(60) {
				records++
				lines += fmt.Sprintf("%d\t%d\n", random.IntN(records), records)
			}
			appendTo(t, s.path("log.kv"), lines)
		case 3:
			appendOver(t, s.path("ctl"), []string{"roll\n", "clean\n", "roll\nclean\n", fmt.Sprintln("delete-before", start+random.IntN(1+(end-start)/2))}[random.IntN(4)])
		case 4, 5:
			name := fmt.Sprintf("@%d..%d%s%s", start+random.IntN(1+end-start), end, []string{"", ".kv", ".jsonl", ".batches"}[random.IntN(4)], []string{"", ".follow"}[random.IntN(2)])
			readers = append(readers, &reader{open(t, s.path(name), os.O_RDONLY), name, readFile(t, s.path(name))})
		case 6:
			s.killWorker()
		default:
			if len(readers) == 0 {
				continue
			}
			i := random.IntN(len(readers))
			r, size := readers[i], min(len(readers[i].rest), random.IntN(2000))
			wantText(t, r.name, readExactly(t, r.file, size), r.rest[:size])
			if r.rest = r.rest[size:]; r.rest == "" || len(readers) > 20 {
				wantText(t, r.name, readRest(t, r.file), r.rest)
				check(t, r.file.Close())
				readers = slices.Delete(readers, i, i+1)
			}
		}
	}
}
