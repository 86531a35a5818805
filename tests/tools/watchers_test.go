package tools

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"topicfs/internal/testenv"
	. "topicfs/tests/harness"
)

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
			s, in := Mounted(t), NewInotify(t)
			s.Sh(`for i in 1 2 3; do echo $i; done >> "$P/log"`)
			in.Watch("old", s.Path("log"))
			s.Sh(`echo delete-before 1 > "$P/ctl"`)
			in.Watch("new", s.Path("log"))
			in.Watch("kv", s.Path("log.kv"))
			in.Watch("dir", s.Partition)
			in.Watch("segments", s.Path("segments"))
			const first, second = "00000000000000000000", "00000000000000000004"
			in.Watch("file", s.Path("segments/"+first))
			grow, always := func() { s.Sh(`cd "$P"; ` + script) }, []string{"old MODIFY", "new MODIFY", "kv MODIFY", "dir/log MODIFY"}
			in.WantAfter(name, grow, append(always, "file MODIFY", "segments/"+first+" MODIFY")...)
			s.Sh(`echo roll > "$P/ctl"`)
			s.KillWorker()
			in.WantAfter("a roll and a crash", grow, append(always, "segments/"+second+" MODIFY")...)
			// A round that is due from before can announce the segment as soon as it exists.
			rollAndGrow := func() { s.Sh(`cd "$P"; echo roll > ctl; ` + script) }
			in.WantAfter("a roll", rollAndGrow, "segments/00000000000000000005 CREATE")
			s.WantOutput(`grep -v restarted "$MNT/.errors" || true; ls -d "$MNT/.nudge/"* 2>&1 | grep -c 'No such' || true`, "1\n")
		})
	}
}

func TestPlainWritesNeedNoNudgeAndOthersFew(t *testing.T) {
	const writes = 2000
	s, in := Mounted(t), NewInotify(t)
	in.Watch("log", s.Path("log"))
	s.Sh(`for i in $(seq $1); do echo x; done >> "$P/log"`, fmt.Sprint(writes))
	if nudgers := s.Children("nudger"); len(nudgers) > 0 {
		t.Errorf("writes through log started %v", nudgers)
	}
	in.Take()
	kv, events := Open(t, s.Path("log.kv"), Appending), 0
	began := time.Now()
	for range writes {
		Write(t, kv, "k\tv\n")
		events += len(in.Take())
	}
	// The daemon raises at most one event in this time, however many writes it holds.
	const interval = 40 * time.Millisecond
	took := time.Since(began)
	if events > int(took/interval)+1 {
		t.Errorf("%d writes in %v raised %d events", writes, took, events)
	}
}

func TestOrdinaryUsersWatchersHear(t *testing.T) {
	t.Parallel()
	NeedRoot(t)
	testenv.Tool(t, "inotifywait")
	NewSite(t).Sh(`unshare -m bash -euc "$1" bash "$2"`, InNamespace+`as_user "$1"`, `
		cd; topicfs mount "$MNT" > /dev/null; mkdir -p "$MNT/t/0"; cd "$MNT/t/0"
		inotifywait -qq -e create segments &
		while kill -0 $! 2> /dev/null; do printf 'k\tv\n' >> log.kv; echo roll > ctl; done
		wait $!; cd; topicfs unmount "$MNT"`)
}

func TestUutilsTailFollowsUnderRetention(t *testing.T) {
	t.Parallel()
	testenv.Tool(t, "coreutils")
	s := Mounted(t)
	s.Sh(`echo 0 >> "$P/log"`)
	tail, want := s.Follow(`coreutils tail -f "$P/segments/00000000000000000000"`), "0\n"
	tail(want)
	for n := 1; n < 4; n++ {
		s.Sh(`printf 'k\t%d\n' $1 >> "$MNT/t/log.kv"`, fmt.Sprint(n))
		want += fmt.Sprintln(n)
		tail(want)
	}
	tail = s.Follow(`coreutils tail -f "$P/log"`)
	tail(want)
	s.Sh(`echo roll > "$P/ctl"; echo delete-before end > "$P/ctl"; printf 'k\tlast\n' >> "$P/log.kv"`)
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
func shipUnderRetention(s *Site, ship func()) {
	const rounds, each = 11, 200
	for round := range rounds {
		s.Sh(`cd "$P"; seq $1 $2 | case $(($3 % 3)) in 0) cat >> log;; 1) sed 's/^/k\t/' >> log.kv;; 2) sed 's/^/k\t/' >> ../log.kv;; esac`,
			fmt.Sprint(round*each+1), fmt.Sprint((round+1)*each), fmt.Sprint(round))
		Await(s.T, fmt.Sprint("round ", round), func() bool {
			ship()
			text, _ := os.ReadFile(s.Dir + "/shipped")
			return strings.Count(string(text), "\n") >= (round+1)*each
		})
		s.Sh(`echo clean > "$P/ctl"`)
		if round == rounds/2 {
			s.Reload()
		}
	}
	s.WantOutput(fmt.Sprintf(`sort -n shipped | cmp - <(seq %d); test $(< "$P/start") -gt 0`, rounds*each), "")
}

func TestImfileShipsEveryLineUnderRetention(t *testing.T) {
	t.Parallel()
	testenv.Tool(t, "rsyslogd")
	for _, file := range []string{"log", "segments/*"} {
		t.Run(file, func(t *testing.T) {
			s := Mounted(t, "--set", "retention.bytes=6KiB")
			config := fmt.Sprintf(imfileConfig, s.Dir, s.Path(file))
			Check(t, os.WriteFile(s.Dir+"/rsyslog.conf", []byte(strings.Replace(config, "shipped", s.Dir+"/shipped", 1)), 0o644))
			startService(s, `exec rsyslogd -n -f "$WORK/rsyslog.conf" -i "$WORK/pid"`)
			shipUnderRetention(s, func() {})
		})
	}
}

func TestLogtailShipsEveryLineUnderRetention(t *testing.T) {
	t.Parallel()
	testenv.Tool(t, "logtail2")
	s := Mounted(t, "--set", "retention.bytes=6KiB")
	script := strings.NewReplacer("app/0", "t/0", "/var/lib/shipper", s.Dir).Replace(s.Recipe("Shippers", 1)[0])
	rounds := 0
	shipUnderRetention(s, func() {
		s.Sh("{ " + script + "} >> " + s.Dir + "/shipped")
		if rounds == 3 {
			s.Unmount()
			s.Mount()
		}
		rounds++
	})
}
