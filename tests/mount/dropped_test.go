package tests

import (
	"os"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

var keptIn = regexp.MustCompile(`kept in ([^\s;]+)`)

// wantKept checks the file that the last line of .errors names.
func (s *site) wantKept(what, want string) {
	s.t.Helper()
	lines := strings.Split(strings.TrimSpace(readFile(s.t, s.mnt+"/.errors")), "\n")
	named := keptIn.FindStringSubmatch(lines[len(lines)-1])
	if named == nil {
		s.t.Errorf("after %s, .errors names no file: %s", what, lines[len(lines)-1])
		return
	}
	wantFile(s.t, named[1], want)
	wantText(s.t, "its mode and place", s.sh(`stat -c %a "$1"; dirname "$1"`, named[1]), "600\n"+s.data+"\n")
}

func TestLineThatCannotBeStoredIsKept(t *testing.T) {
	t.Parallel()
	s := mounted(t)
	s.sh(`mkdir -p $MNT/{compact,small}/0; echo cleanup.policy=compact > $MNT/compact/config; echo max.message.bytes=1000 > $MNT/small/config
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
		_ = s.command(script).Run() // Some of these writers are told, and some are not.
		s.wantKept(script, want)
	}
	s.sh(`rmdir $MNT/compact/0 $MNT/compact; topicfs snapshot $MNT copy; test -z "$(ls copy | grep dropped)"`)
}

func TestLineThatARestartOrAStopDropsIsKept(t *testing.T) {
	s := mounted(t)
	s.sh(`mkdir $MNT/t/1`)
	write(t, open(t, s.mnt+"/t/1/log", appending), "at a restart")
	write(t, open(t, s.path("log.kv"), appending), "at a stop")
	s.sh(`rmdir $MNT/t/1`)
	s.reload()
	s.wantKept("a reload", "at a restart")
	s.endDaemon(syscall.SIGTERM)
	s.wantOutput(`cat $(grep -o 'kept in [^ ;"]*' $DATA/topicfs.out | tail -n 1 | cut -d ' ' -f 3)`, "at a stop")
}

func TestLineThatAClusterRefusesIsKept(t *testing.T) {
	k := kafkaWithTopic(t)
	s := k.mounted()
	k.ControlKey(int16(kmsg.Produce), func(request kmsg.Request) (kmsg.Response, error, bool) {
		produce := request.(*kmsg.ProduceRequest)
		response := produce.ResponseKind().(*kmsg.ProduceResponse)
		response.Topics = []kmsg.ProduceResponseTopic{{
			Topic: produce.Topics[0].Topic, TopicID: produce.Topics[0].TopicID,
			Partitions: []kmsg.ProduceResponseTopicPartition{{ErrorCode: kerr.TopicAuthorizationFailed.Code}},
		}}
		return response, nil, true
	})
	file := open(t, s.path("log"), os.O_WRONLY|os.O_APPEND)
	write(t, file, "refused")
	check(t, file.Close())
	s.wantKept("the brokers' refusal", "refused")
}
