package tests

import (
	endian "encoding/binary"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"topicfs/internal/testenv"
)

// inotify gives each event as "WATCHED MODIFY" or "WATCHED/NAME CREATE".
type inotify struct {
	t     *testing.T
	fd    int
	names map[uint32]string
}

func newInotify(t *testing.T) *inotify {
	fd, err := unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
	check(t, err)
	t.Cleanup(func() { _ = unix.Close(fd) })
	return &inotify{t, fd, map[uint32]string{}}
}

func (in *inotify) watch(name, path string) {
	watch, err := unix.InotifyAddWatch(in.fd, path, unix.IN_MODIFY|unix.IN_CREATE)
	check(in.t, err)
	in.names[uint32(watch)] = name
}

func (in *inotify) take() (events []string) {
	buffer := make([]byte, 1<<20)
	size, _ := unix.Read(in.fd, buffer)
	for rest, word := buffer[:max(size, 0)], endian.NativeEndian.Uint32; len(rest) > 0; {
		end := unix.SizeofInotifyEvent + word(rest[12:])
		path := strings.TrimSuffix(in.names[word(rest)]+"/"+strings.TrimRight(string(rest[unix.SizeofInotifyEvent:end]), "\x00"), "/")
		events = append(events, path+map[uint32]string{unix.IN_MODIFY: " MODIFY", unix.IN_CREATE: " CREATE"}[word(rest[4:])])
		rest = rest[end:]
	}
	return events
}

// wantAfter drops the events so far, causes growth, and waits for those that are wanted.
func (in *inotify) wantAfter(what string, grow func(), want ...string) {
	in.t.Helper()
	in.take()
	grow()
	var got []string
	await(in.t, fmt.Sprint(want, " after ", what), func() bool {
		got = append(got, in.take()...)
		return !slices.ContainsFunc(want, func(event string) bool { return !slices.Contains(got, event) })
	})
}

func TestWatchersHearOfEveryGrowth(t *testing.T) {
	for name, script := range map[string]string{
		"log":        `echo x >> log`,
		"last close": `printf x >> log`,
		"kv":         `printf 'k\tv\n' >> log.kv`,
		"jsonl":      `echo '{"value":"v"}' >> log.jsonl`,
		"batches":    `cat @-1.batches > "$WORK/batch"; cat "$WORK/batch" >> log.batches`,
		"routing":    `printf 'k\tv\n' >> ../log.kv`,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s, in := mounted(t), newInotify(t)
			s.sh(`for i in 1 2 3; do echo $i; done >> "$P/log"`)
			in.watch("old", s.path("log"))
			s.sh(`echo delete-before 1 > "$P/ctl"`)
			in.watch("new", s.path("log"))
			in.watch("kv", s.path("log.kv"))
			in.watch("dir", s.partition)
			in.watch("segments", s.path("segments"))
			const first, second = "00000000000000000000", "00000000000000000004"
			in.watch("file", s.path("segments/"+first))
			grow, always := func() { s.sh(`cd "$P"; ` + script) }, []string{"old MODIFY", "new MODIFY", "kv MODIFY", "dir/log MODIFY"}
			in.wantAfter(name, grow, append(always, "file MODIFY", "segments/"+first+" MODIFY")...)
			s.sh(`echo roll > "$P/ctl"`)
			s.killWorker()
			in.wantAfter("a roll and a crash", grow, append(always, "segments/"+second+" MODIFY")...)
			s.sh(`echo roll > "$P/ctl"`)
			in.wantAfter("a roll", grow, "segments/00000000000000000005 CREATE")
			s.wantOutput(`grep -v restarted "$MNT/.errors" || true; ls -d "$MNT/.nudge/"* 2>&1 | grep -c 'No such' || true`, "1\n")
		})
	}
}

func TestWatchersHearOfAClustersGrowth(t *testing.T) {
	k := kafkaWithTopic(t)
	s, in := k.mounted(), newInotify(t)
	in.watch("log", s.path("log"))
	in.watch("dir", s.partition)
	in.wantAfter("another client's record", func() { k.produce("x\n") }, "log MODIFY", "dir/log MODIFY")
}

func TestPlainWritesNeedNoNudgeAndOthersFew(t *testing.T) {
	const writes = 2000
	s, in := mounted(t), newInotify(t)
	in.watch("log", s.path("log"))
	s.sh(`for i in $(seq $1); do echo x; done >> "$P/log"`, fmt.Sprint(writes))
	if nudgers := childrenOf(s.worker); len(nudgers) > 0 {
		t.Errorf("writes through log started %v", nudgers)
	}
	in.take()
	kv, events := open(t, s.path("log.kv"), appending), 0
	for range writes {
		write(t, kv, "k\tv\n")
		events += len(in.take())
	}
	if events > writes/10 {
		t.Errorf("%d writes raised %d events", writes, events)
	}
}

func TestOrdinaryUsersWatchersHear(t *testing.T) {
	t.Parallel()
	needRoot(t)
	testenv.Tool(t, "inotifywait")
	newSite(t).sh(`unshare -m bash -euc "$1" bash "$2"`, inNamespace+`as_user "$1"`, `
		cd; topicfs mount "$MNT" > /dev/null; mkdir -p "$MNT/t/0"; cd "$MNT/t/0"
		inotifywait -qq -e create segments &
		while kill -0 $! 2> /dev/null; do printf 'k\tv\n' >> log.kv; echo roll > ctl; done
		wait $!; cd; topicfs unmount "$MNT"`)
}

func TestUutilsTailFollowsUnderRetention(t *testing.T) {
	t.Parallel()
	testenv.Tool(t, "coreutils")
	s := mounted(t)
	s.sh(`echo 0 >> "$P/log"`)
	tail, want := s.follow(`coreutils tail -f "$P/segments/00000000000000000000"`), "0\n"
	tail(want)
	for n := 1; n < 4; n++ {
		s.sh(`printf 'k\t%d\n' $1 >> "$MNT/t/log.kv"`, fmt.Sprint(n))
		want += fmt.Sprintln(n)
		tail(want)
	}
	tail = s.follow(`coreutils tail -f "$P/log"`)
	tail(want)
	s.sh(`echo roll > "$P/ctl"; echo delete-before end > "$P/ctl"; printf 'k\tlast\n' >> "$P/log.kv"`)
	tail(want + "last\n")
}

const imfileConfig = `
global(workDirectory="%s")
module(load="imfile" mode="inotify")
input(type="imfile" file="%s" tag="app")
template(name="short" type="string" string="%%msg%%\n")
if $syslogtag == "app" then action(type="omfile" file="shipped" template="short")
`

// shipUnderRetention writes lines by several paths, and cuts the head whenever the shipper has caught up.
func (s *site) shipUnderRetention(ship func()) {
	const rounds, each = 11, 200
	for round := range rounds {
		s.sh(`cd "$P"; seq $1 $2 | case $(($3 % 3)) in 0) cat >> log;; 1) sed 's/^/k\t/' >> log.kv;; 2) sed 's/^/k\t/' >> ../log.kv;; esac`,
			fmt.Sprint(round*each+1), fmt.Sprint((round+1)*each), fmt.Sprint(round))
		await(s.t, fmt.Sprint("round ", round), func() bool {
			ship()
			text, _ := os.ReadFile(s.dir + "/shipped")
			return strings.Count(string(text), "\n") >= (round+1)*each
		})
		if s.sh(`echo clean > "$P/ctl"`); round == rounds/2 {
			s.reload()
		}
	}
	s.wantOutput(fmt.Sprintf(`sort -n shipped | cmp - <(seq %d); test $(< "$P/start") -gt 0`, rounds*each), "")
}

func TestImfileShipsEveryLineUnderRetention(t *testing.T) {
	testenv.Tool(t, "rsyslogd")
	for _, file := range []string{"log", "segments/*"} {
		t.Run(file, func(t *testing.T) {
			s := mounted(t, "--set", "retention.bytes=6KiB")
			config := fmt.Sprintf(imfileConfig, s.dir, s.path(file))
			check(t, os.WriteFile(s.dir+"/rsyslog.conf", []byte(strings.Replace(config, "shipped", s.dir+"/shipped", 1)), 0o644))
			s.startService(`exec rsyslogd -n -f "$WORK/rsyslog.conf" -i "$WORK/pid"`)
			s.shipUnderRetention(func() {})
		})
	}
}

func TestLogtailShipsEveryLineUnderRetention(t *testing.T) {
	t.Parallel()
	testenv.Tool(t, "logtail2")
	s := mounted(t, "--set", "retention.bytes=6KiB")
	script := strings.NewReplacer("app/0", "t/0", "/var/lib/shipper", s.dir).Replace(s.recipe("Shippers", 1)[0])
	rounds := 0
	s.shipUnderRetention(func() {
		if s.sh("{ " + script + "} >> " + s.dir + "/shipped"); rounds == 3 {
			s.unmount()
			s.mount()
		}
		rounds++
	})
}
