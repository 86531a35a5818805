package tests

import (
	"strings"
	"testing"

	"topicfs/internal/testenv"
)

// The users of these tests, as setpriv's flags. Group 2000 is the readers'.
const (
	logOwner  = "--reuid 1001 --regid 1001 --clear-groups"
	logReader = "--reuid 1002 --regid 1002 --groups 2000"
	stranger  = "--reuid 1003 --regid 1003 --clear-groups"
)

func openToOthers(t *testing.T) *site {
	needRoot(t)
	testenv.Tool(t, "setpriv")
	s := mounted(t, "--allow-other")
	s.sh(`chmod 755 . ..; echo secret >> "$P/log"; touch "$P/cursors/c"`)
	return s
}

func (s *site) wantAllowed(user string, scripts ...string) {
	s.t.Helper()
	for _, script := range scripts {
		s.sh(`cd "$P"; setpriv `+user+` bash -euc "$1"`, script)
	}
}

func (s *site) wantDenied(user string, scripts ...string) {
	s.t.Helper()
	for _, script := range scripts {
		output, err := s.command(`cd "$P"; setpriv `+user+` bash -euc "$1"`, script).CombinedOutput()
		if text := strings.ToLower(string(output)); err == nil || !strings.Contains(text, "permission denied") && !strings.Contains(text, "not permitted") {
			s.t.Errorf("%s, with %s: %v, and printed %q", script, user, err, output)
		}
	}
}

func TestEveryNameObeysTheLogsMode(t *testing.T) {
	s := openToOthers(t)
	reads := []string{
		"cat log", "cat log.jsonl", "cat log.batches", "cat @0", "cat @0..1.kv.follow", "stat @0..+1", "cat @cursor=c",
		"cat @end.offset", "cat start", "cat end", "cat stats", "cat cursors/c", "echo 0 > cursors/c", "touch cursors/d; rm cursors/d",
		"ls segments", "cat segments.kv/00000000000000000000", "topicfs consume --cursor e .",
	}
	appends := []string{"echo a >> log", `printf "k\tv\n" >> log.kv`, ": >> log.batches", ": >> log.replica", `printf "k\tv\n" >> ../log.kv`, ": >> ../log.jsonl"}
	managing := []string{"echo roll > ctl", "echo retention.ms=1 > ../config", "mkdir ../1", `cat "$MNT/.daemon"`, `ls "$DATA"`, "chmod 777 .."}
	s.sh(`chown 1001:2000 "$P/log"; chmod 640 "$P/log"; chmod 777 "$P/cursors"`)
	s.unmount()
	s.mount("--allow-other")
	wantText(t, "the rights", s.sh(`cd "$P"; stat -c "%u:%g %a" log @0 ctl`), "1001:2000 640\n1001:2000 440\n0:0 200\n")

	s.wantDenied(stranger, reads...)
	s.wantDenied(stranger, "rm -f cursors/c", "chmod 666 log", "chmod 666 log.kv", "chown 1003 log")
	s.wantDenied(stranger, appends...)
	s.wantAllowed(logReader, reads...)
	s.wantDenied(logReader, appends...)
	s.wantAllowed(logOwner, appends...)
	s.wantDenied(logOwner, managing...)

	s.sh(`chmod 622 "$P/log"`)
	s.wantAllowed(stranger, appends...)
	s.wantDenied(stranger, "cat log", "exec 3<> log", "cat @0", "cat stats", "echo roll > ctl")
}

func TestRoutingNeedsTheRightToEveryPartition(t *testing.T) {
	s := openToOthers(t)
	s.sh(`chmod 666 "$P/log"; chmod 777 "$MNT/t"`)
	s.wantDenied(stranger, `exec 3>> ../log.kv; mkdir ../1; printf "\ta\n\tb\n" >&3`, ": >> ../log.kv")
	wantFile(t, s.mnt+"/t/1/log", "")
}

func TestATopicCanBeGivenAway(t *testing.T) {
	s := openToOthers(t)
	s.sh(`chown -R 1001:2000 "$MNT/t"`)
	s.wantAllowed(logOwner, `chmod -R o-rwx "$MNT/t"; chmod -R g+w "$MNT/t"`, "echo roll > ctl", "echo 1 > cursors/c")
	s.unmount()
	s.mount("--allow-other")
	wantText(t, "the rights", s.sh(`cd "$P"; stat -c %u:%g .. ../config . * cursors/c | uniq; stat -c %a .. ../config . log stats cursors/c | xargs`),
		"1001:2000\n770 660 770 660 440 660\n")
	s.wantDenied(stranger, `cat "$P/log"`)
}

func TestOthersStayOutByDefault(t *testing.T) {
	s := openToOthers(t)
	s.unmount()
	s.mount()
	s.wantDenied(stranger, `cat "$P/log"`, `ls "$MNT"`)
}
