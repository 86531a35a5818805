package mount

import (
	"strings"
	"syscall"
	"testing"

	. "topicfs/tests/harness"
)

func TestLineThatCannotBeStoredIsKept(t *testing.T) {
	t.Parallel()
	s := Mounted(t)
	s.Sh(`mkdir -p $MNT/{compact,small}/0; echo cleanup.policy=compact > $MNT/compact/config; echo max.message.bytes=1000 > $MNT/small/config
		head -c 1048576 /dev/zero | tr '\0' x > long`)
	for script, want := range map[string]string{
		`printf broken >> $P/log.kv`:                                             "broken",
		`printf 'k\tv\nrouted' >> $MNT/t/log.kv`:                                 "routed",
		`{ env printf '{"val'; env printf 'ue"'; } >> $P/log.jsonl`:              `{"value"`,
		`printf short >> $P/log.batches`:                                         "short",
		`printf copy >> $P/log.replica`:                                          "copy",
		`printf conditional >> $P/log@0`:                                         "conditional",
		`printf keyless >> $MNT/compact/0/log`:                                   "keyless",
		`exec 3>> $P/log.kv; printf killed >&3; kill -9 $$`:                      "killed",
		`dd if=long bs=1M status=none >> $MNT/small/0/log`:                       strings.Repeat("x", 1<<20),
		`mkdir $MNT/t/7; exec 3>> $MNT/t/7/log; printf gone >&3; rmdir $MNT/t/7`: "gone",
	} {
		_ = s.Command(script).Run() // Some of these writers are told, and some are not.
		s.WantKept(script, want)
	}
	s.Sh(`rmdir $MNT/compact/0 $MNT/compact; topicfs snapshot $MNT copy; test -z "$(ls copy | grep dropped)"`)
}

func TestLineThatARestartOrAStopDropsIsKept(t *testing.T) {
	s := Mounted(t)
	s.Sh(`mkdir $MNT/t/1`)
	Write(t, Open(t, s.Mnt+"/t/1/log", Appending), "at a restart")
	Write(t, Open(t, s.Path("log.kv"), Appending), "at a stop")
	s.Sh(`rmdir $MNT/t/1`)
	s.Reload()
	s.WantKept("a reload", "at a restart")
	s.EndDaemon(syscall.SIGTERM)
	s.WantOutput(`cat $(grep -o 'kept in [^ ;"]*' $DATA/topicfs.out | tail -n 1 | cut -d ' ' -f 3)`, "at a stop")
}
