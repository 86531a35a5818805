package cluster

import (
	"os"
	"syscall"
	"testing"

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

func TestClustersOpenFileOfSeveralTopicsSeesWritesAndDeletions(t *testing.T) {
	t.Parallel()
	s := kafkaWithTopic(t).mounted()
	s.Sh(`mkdir "$MNT/u"`)
	all, named := Open(t, s.Mnt+"/@start", os.O_RDONLY), Open(t, s.Mnt+"/t,u/@start", os.O_RDONLY)
	for range 5 {
		for _, file := range []*os.File{all, named} {
			ReadRest(t, file)
			AppendTo(t, s.Path("log"), "written\n")
			WantText(t, file.Name(), ReadRest(t, file), "written\n")
		}
	}
	s.Sh(`rmdir "$MNT/u"`)
	_, err := named.Read(make([]byte, 100))
	WantErrno(t, "a file that named the topic", err, syscall.ESTALE)
	WantText(t, "the root's file", ReadRest(t, all), "written\n")
}
