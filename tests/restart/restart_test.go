package restart

import (
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"topicfs/internal/testenv"
	. "topicfs/tests/harness"
)

func TestWritersKeepTheirStateThroughARestart(t *testing.T) {
	s := Mounted(t)
	unfinished, closed, failed := Open(t, s.Path("log"), Appending), Open(t, s.Path("log"), Appending), Open(t, s.Path("log.jsonl"), Appending)
	config, ctl := Open(t, s.Mnt+"/t/config", os.O_WRONLY|os.O_TRUNC), Open(t, s.Path("ctl"), os.O_WRONLY)
	cursor := Open(t, s.Path("cursors/c"), os.O_WRONLY|os.O_CREATE)
	Write(t, unfinished, "one\ntw")
	Write(t, closed, "three")
	Write(t, config, "retention.ms=12")
	_, err := failed.WriteString("{bad}\n")
	WantErrno(t, "a bad line", err, syscall.EINVAL)
	s.Restart()

	_, err = failed.WriteString(`{"value":"x"}` + "\n")
	WantErrno(t, "a good line after a bad one", err, syscall.EINVAL)
	Write(t, unfinished, "o\n")
	Write(t, config, "3456\n")
	Write(t, cursor, "1\n")
	Check(t, closed.Close())
	Check(t, config.Close())
	Write(t, ctl, "roll\n")
	WantFile(t, s.Path("log"), "one\ntwo\nthree\n")
	WantFile(t, s.Path("cursors/c"), "1\n")
	s.WantOutput(`grep -x retention.ms=123456 "$MNT/t/config"; grep -c 'log.jsonl EINVAL' "$MNT/.errors"; grep -o '"segments":2' "$P/stats"`, "retention.ms=123456\n1\n\"segments\":2\n")
}

func TestReadersKeepTheirBytesThroughARestart(t *testing.T) {
	t.Parallel()
	for name, cleaning := range map[string]string{
		"nothing":    `:`,
		"retention":  `echo delete-before 1500 > ctl`,
		"compaction": `echo cleanup.policy=compact > ../config; printf 'roll\nclean\n' > ctl; test $(wc -l < log) -lt 100`,
	} {
		t.Run(name, func(t *testing.T) {
			s := Mounted(t, "--set", "segment.bytes=8KiB")
			s.Sh(`for i in {0..99}; do seq $((i*20)) $((i*20+19)) | awk '{print $1 % 7 "\t" $1}' >> "$P/log.kv"; done`)
			files, wants := map[string]*os.File{}, map[string]string{}
			for _, name := range []string{"log", "log.kv", "log.jsonl", "log.batches", "@77", "@77..1900.jsonl", "@-1000.kv", "@5.batches", "@3..end.follow", "@3..end.batches.follow", "stats"} {
				wants[name], files[name] = ReadFile(t, s.Path(name)), Open(t, s.Path(name), os.O_RDONLY)
				WantText(t, name, ReadExactly(t, files[name], 101), wants[name][:101])
			}
			s.Sh(`cd "$P"; ` + cleaning)
			s.Restart()
			for name, file := range files {
				WantText(t, name, ReadRest(t, file), wants[name][101:])
				if !strings.HasSuffix(name, ".follow") {
					_, err := file.Seek(7, io.SeekStart)
					Check(t, err)
					WantText(t, name+" again", ReadRest(t, file), wants[name][7:])
				}
				Check(t, file.Close())
			}
			Await(t, "the kept segments to go", func() bool { return s.Sh(`ls "$DATA/t-0" | grep deleted || true`) == "" })
		})
	}
}

func TestDirectoriesAndLocksLastThroughARestart(t *testing.T) {
	s := Mounted(t)
	s.Sh(`mkdir "$MNT"/t/{1..300} "$MNT/gone" "$MNT/gone/0"`)
	listing, dir, gone := Open(t, s.Mnt+"/t", os.O_RDONLY), Open(t, s.Partition, os.O_RDONLY), Open(t, s.Mnt+"/gone/0/log", Appending)
	Check(t, unix.Flock(int(dir.Fd()), unix.LOCK_EX))
	first, err := listing.Readdirnames(5)
	Check(t, err)
	s.Sh(`rmdir "$MNT/gone/0"; mkdir "$MNT/gone/0"`)
	s.Restart()

	rest, err := listing.Readdirnames(-1)
	Check(t, err)
	WantText(t, "the listing", strings.Join(append(first, rest...), "\n")+"\n", s.Sh(`ls -U "$MNT/t"`))
	s.WantFailure(`flock -n "$P" true`, 1, "")
	s.Sh(fmt.Sprintf(`cd /proc/%d/fd/%d; echo here >> log`, os.Getpid(), dir.Fd()))
	WantFile(t, s.Path("log"), "here\n")
	_, err = gone.WriteString("for the partition that was removed\n")
	WantErrno(t, "a write to a removed partition", err, syscall.ESTALE)
	WantFile(t, s.Mnt+"/gone/0/log", "")
}

func TestToolsFollowThroughRestarts(t *testing.T) {
	t.Parallel()
	s := Mounted(t)
	var followers []func(string)
	for _, script := range []string{
		`cat "$P/@0.follow"`, `tail -n +1 -f "$P/log"`, `tail -n +1 -F "$P/log"`, `topicfs consume --cursor c --follow "$P"`,
	} {
		followers = append(followers, s.Follow(script))
	}
	want := ""
	for n := range 6 {
		line := fmt.Sprintln("line", n)
		s.Sh(`printf %s "$1" >> "$P/log"`, line)
		want += line
		for _, follower := range followers {
			follower(want)
		}
		s.Restart()
	}
	Await(t, "the cursor", func() bool { return ReadFile(t, s.Path("cursors/c")) == "6\n" })
}

func TestBindMountInAContainerLastsThroughARestart(t *testing.T) {
	t.Parallel()
	NeedRoot(t)
	s := Mounted(t)
	s.Sh(`mkdir inside; unshare -m bash -euc "$1" bash $2`, `
		mount --bind "$P" inside; exec 3>> inside/log; cd inside
		echo before >&3; kill -9 $1; echo between >&3; topicfs reload "$MNT"; echo after >> log`, fmt.Sprint(s.Worker))
	WantFile(t, s.Path("log"), "before\nbetween\nafter\n")
}

func TestReadOnlyMountLastsThroughARestart(t *testing.T) {
	s := Mounted(t)
	s.Sh(`seq 1000 >> "$P/log"`)
	s.Unmount()
	s.Env = append(s.Env, "XDG_STATE_HOME="+s.Dir+"/state")
	s.Mount("--read-only")
	file := Open(t, s.Path("log"), os.O_RDONLY)
	start := ReadExactly(t, file, 5)
	s.Restart()
	WantText(t, "the log", start+ReadRest(t, file), s.Sh(`seq 1000`))
}

func TestRestartNeedsNoLockFile(t *testing.T) {
	s := Mounted(t, "--set", "retention.ms=5d")
	s.Sh(`rm "$DATA/.lock"`) // the keeper holds it, so no worker needs its name
	s.Restart()
	s.WantOutput(`grep -x 'retention.ms=[0-9]*' "$MNT/t/config"`, "retention.ms=432000000\n")
}

func TestRandomCleaningAndRestartsMoveNoReadersBytes(t *testing.T) {
	t.Parallel()
	s := Mounted(t, "--set", "segment.bytes=2KiB", "--set", "cleanup.policy=compact", "--set", "min.cleanable.dirty.ratio=0")
	type reader struct {
		file       *os.File
		name, rest string
	}
	var readers []*reader
	random, records := rand.New(rand.NewPCG(*Seed, 1)), 0
	offset := func(name string) (n int) {
		_, err := fmt.Sscan(ReadFile(t, s.Path(name)), &n)
		Check(t, err)
		return n
	}
	for range testenv.Scaled(250, 6000) {
		switch start, end := offset("start"), offset("end"); random.IntN(12) {
		case 0, 1, 2:
			var lines string
			for range 1 + random.IntN(60) {
				records++
				lines += fmt.Sprintf("%d\t%d\n", random.IntN(records), records)
			}
			AppendTo(t, s.Path("log.kv"), lines)
		case 3:
			AppendOver(t, s.Path("ctl"), []string{"roll\n", "clean\n", "roll\nclean\n", fmt.Sprintln("delete-before", start+random.IntN(1+(end-start)/2))}[random.IntN(4)])
		case 4, 5:
			name := fmt.Sprintf("@%d..%d%s%s", start+random.IntN(1+end-start), end, []string{"", ".kv", ".jsonl", ".batches"}[random.IntN(4)], []string{"", ".follow"}[random.IntN(2)])
			readers = append(readers, &reader{Open(t, s.Path(name), os.O_RDONLY), name, ReadFile(t, s.Path(name))})
		case 6:
			s.KillWorker()
		default:
			if len(readers) == 0 {
				continue
			}
			i := random.IntN(len(readers))
			r, size := readers[i], min(len(readers[i].rest), random.IntN(2000))
			WantText(t, r.name, ReadExactly(t, r.file, size), r.rest[:size])
			r.rest = r.rest[size:]
			if r.rest == "" || len(readers) > 20 {
				WantText(t, r.name, ReadRest(t, r.file), r.rest)
				Check(t, r.file.Close())
				readers = slices.Delete(readers, i, i+1)
			}
		}
	}
}
