package mount

import (
	"testing"

	. "topicfs/tests/harness"
)

func TestEveryNameObeysTheLogsMode(t *testing.T) {
	s := OpenToOthers(t)
	reads := []string{
		"cat log", "cat log.jsonl", "cat log.batches", "cat @0", "cat @0..1.kv.follow", "stat @0..+1", "cat @cursor=c",
		"cat @end.offset", "cat start", "cat end", "cat stats", "cat cursors/c", "echo 0 > cursors/c", "touch cursors/d; rm cursors/d",
		"ls segments", "cat segments.kv/00000000000000000000", "topicfs consume --cursor e .",
		"stat current", "cat current", "cat ../cursors/c", "echo start > ../cursors/c", "touch ../cursors/d; rm ../cursors/d",
	}
	appends := []string{"echo a >> log", `printf "k\tv\n" >> log.kv`, ": >> log.batches", ": >> log.replica", `printf "k\tv\n" >> ../log.kv`, ": >> ../log.jsonl"}
	managing := []string{"echo roll > ctl", "echo roll > ../ctl", "echo retention.ms=1 > ../config", "mkdir ../1", `cat "$MNT/.daemon"`, `ls "$DATA"`, "chmod 777 .."}
	s.Sh(`chown 1001:2000 "$P/log"; chmod 640 "$P/log"; chmod 777 "$P/cursors"`)
	s.Unmount()
	s.Mount("--allow-other")
	WantText(t, "the rights", s.Sh(`cd "$P"; stat -c "%u:%g %a" log @0 ctl`), "1001:2000 640\n1001:2000 440\n0:0 200\n")

	s.WantDenied(Stranger, reads...)
	s.WantDenied(Stranger, "rm -f cursors/c", "chmod 666 log", "chmod 666 log.kv", "chown 1003 log")
	s.WantDenied(Stranger, appends...)
	s.WantAllowed(LogReader, reads...)
	s.WantDenied(LogReader, appends...)
	s.WantAllowed(LogOwner, appends...)
	s.WantDenied(LogOwner, managing...)

	s.Sh(`chmod 622 "$P/log"`)
	s.WantAllowed(Stranger, appends...)
	s.WantDenied(Stranger, "cat log", "exec 3<> log", "cat @0", "cat stats", "echo roll > ctl")
}

func TestRoutingNeedsTheRightToEveryPartition(t *testing.T) {
	s := OpenToOthers(t)
	s.Sh(`chmod 666 "$P/log"; chmod 777 "$MNT/t"`)
	s.WantDenied(Stranger, `exec 3>> ../log.kv; mkdir ../1; printf "\ta\n\tb\n" >&3`, ": >> ../log.kv")
	WantFile(t, s.Mnt+"/t/1/log", "")
}

func TestATopicsCursorNeedsTheRightInEveryPartition(t *testing.T) {
	s := OpenToOthers(t)
	s.Sh(`cd "$MNT/t"; mkdir 1; echo start > cursors/c; seq 3 | tee -a 0/log >> 1/log; chmod 777 0/cursors; chmod 755 1/cursors`)
	s.WantDenied(Stranger, "echo end > ../cursors/c", "touch ../cursors/d", "rm -f ../cursors/c")
	s.Sh(`cd "$MNT/t"; chmod 777 1/cursors; chmod 700 1`)
	s.WantDenied(Stranger, "echo end > ../cursors/c", "cat ../cursors/c", "rm -f ../cursors/c")
	WantFile(t, s.Mnt+"/t/cursors/c", "0 0\n1 0\n")
}

func TestRmWithTooFewRightsDeletesNothing(t *testing.T) {
	s := OpenToOthers(t)
	const rm = `topicfs rm --force "$MNT/t"`
	const allowAll = `cd "$MNT"; chmod 777 . t t/1; chmod 666 t/config; `
	s.Sh(`mkdir "$MNT/t/1"; echo kept >> "$MNT/t/1/log"`)
	before := s.Sh(`cat "$MNT"/t/*/log`)
	for _, obstacle := range []string{"chmod 755 .", "chmod 1777 .", "chmod 755 t", "chmod 1777 t", "chmod 644 t/config", "chmod 700 t/1"} {
		s.Sh(allowAll + obstacle)
		s.WantDenied(Stranger, rm)
		s.WantOutput(`cat "$MNT"/t/{0,1}/log`, before)
	}
	s.Sh(allowAll)
	s.WantAllowed(Stranger, rm)
	s.WantOutput(`ls "$MNT"`, "")
}

func TestATopicCanBeGivenAway(t *testing.T) {
	s := OpenToOthers(t)
	s.Sh(`chown -R 1001:2000 "$MNT/t"`)
	s.WantAllowed(LogOwner, `chmod -R o-rwx "$MNT/t"; chmod -R g+w "$MNT/t"`, "echo roll > ctl", "echo 1 > cursors/c")
	s.Unmount()
	s.Mount("--allow-other")
	WantText(t, "the rights", s.Sh(`cd "$P"; stat -c %u:%g .. ../config . * cursors/c | uniq; stat -c %a .. ../config . log stats cursors/c | xargs`),
		"1001:2000\n770 660 770 660 440 660\n")
	s.WantDenied(Stranger, `cat "$P/log"`)
}

func TestOthersStayOutByDefault(t *testing.T) {
	s := OpenToOthers(t)
	s.Unmount()
	s.Mount()
	s.WantDenied(Stranger, `cat "$P/log"`, `ls "$MNT"`)
}
