package cluster

import (
	"fmt"
	"io"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	. "topicfs/tests/harness"
)

func TestClustersNewTopicJoinsTheRoot(t *testing.T) {
	t.Parallel()
	k := kafkaWithTopic(t)
	s, elsewhere := k.mounted("--topics", "t,new"), k.mounted()
	k.produce("first\n")
	follower := s.Follow(`cat "$MNT/@start.stamped.follow" > >(stdbuf -oL cut -f 2,3)`)
	follower("t/0:0\tfirst\n")
	s.KillWorker()
	elsewhere.Sh(`cd "$MNT"; mkdir hidden new; echo x >> hidden/0/log; echo second >> new/0/log`)
	follower("t/0:0\tfirst\nnew/0:0\tsecond\n")
}

func TestClustersFileOfSeveralTopicsNeverEndsBeforeOurOwnWrite(t *testing.T) {
	t.Parallel()
	k := kafkaWithTopic(t)
	s := k.site()
	k.mount(s, "-F", s.Properties("default.api.timeout.ms=300"))
	s.Sh(`mkdir "$MNT/u"`)
	files := []*os.File{Open(t, s.Mnt+"/@start", os.O_RDONLY), Open(t, s.Mnt+"/t,u/@start", os.O_RDONLY)}
	writer := Open(t, s.Path("log"), Appending)
	fault := k.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Fetch}, Err: kerr.ReplicaNotAvailable, Count: -1})
	Await(t, "a refusal", func() bool { return fault.Hits() > 0 })
	Write(t, writer, "a\n")
	line := make([]byte, 2)
	for _, file := range files {
		_, err := file.ReadAt(line, 0)
		WantErrno(t, file.Name(), err, syscall.EIO)
	}
	fault.Remove()
	for _, file := range files {
		Await(t, "the record", func() bool {
			_, err := file.ReadAt(line, 0)
			return err == nil && string(line) == "a\n"
		})
	}
}

func TestClustersDeletedTopicEndsOnlyTheFilesThatNameIt(t *testing.T) {
	t.Parallel()
	s := kafkaWithTopic(t).mounted()
	s.Sh(`mkdir "$MNT/u"`)
	all, named := Open(t, s.Mnt+"/@start", os.O_RDONLY), Open(t, s.Mnt+"/t,u/@end.follow", os.O_RDONLY)
	s.Sh(`rmdir "$MNT/u"; echo after >> "$P/log"`)
	_, err := named.Read(make([]byte, 100))
	WantErrno(t, "a file that named the topic", err, syscall.ESTALE)
	WantText(t, "the root's file", ReadRest(t, all), "after\n")
}

func TestClustersDeniedTopicIsNotLeftOutInSilence(t *testing.T) {
	t.Parallel()
	k := kafkaWithTopic(t)
	s, elsewhere := k.mounted(), k.mounted()
	k.produce("first\n")
	const follow = `cat "$MNT/%s@start.follow" &> >(sed -u 's/.*: //')`
	all, named := s.Follow(fmt.Sprintf(follow, "")), s.Follow(fmt.Sprintf(follow, "t,/"))
	file := Open(t, s.Mnt+"/@start", os.O_RDONLY)
	all("first\n")
	named("first\n")

	fault := k.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Fetch}, Topic: "denied", Err: kerr.TopicAuthorizationFailed, Count: -1})
	elsewhere.Sh(`mkdir "$MNT/denied"; echo second >> "$MNT/denied/0/log"`)
	all("first\nPermission denied\n")
	_, err := io.ReadAll(file)
	WantErrno(t, "the root's file", err, syscall.EACCES)
	s.WantReported("denied/0 cannot be fetched")
	k.produce("third\n")
	named("first\nthird\n")

	fault.Remove()
	Await(t, "the denied record", func() bool {
		text, err := io.ReadAll(io.NewSectionReader(file, 0, 100))
		return err == nil && strings.Contains(string(text), "second")
	})
}
