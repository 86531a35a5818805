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
	}
	appends := []string{"echo a >> log", `printf "k\tv\n" >> log.kv`, ": >> log.batches", ": >> log.replica", `printf "k\tv\n" >> ../log.kv`, ": >> ../log.jsonl"}
	managing := []string{"echo roll > ctl", "echo retention.ms=1 > ../config", "mkdir ../1", `cat "$MNT/.daemon"`, `ls "$DATA"`, "chmod 777 .."}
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
