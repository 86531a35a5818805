package cluster

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	. "topicfs/tests/harness"
)

func TestRestartOutlivesAClusterThatRefusesIt(t *testing.T) {
	k := kafkaWithTopic(t, kfake.ClusterID("first"))
	s := k.mounted()
	AppendTo(t, s.Path("log"), "kept\n")
	file := Open(t, s.Path("log"), os.O_RDONLY)
	k.stop()
	k.start(kfake.ClusterID("second"))
	s.Restart()
	WantText(t, "the replica", ReadRest(t, file), "kept\n")
}

func TestClusterWriteThatIsCutShortIsNotRepeated(t *testing.T) {
	k := kafkaWithTopic(t)
	s := k.mounted()
	file, follower := Open(t, s.Path("log"), Appending), s.Follow(`cat "$P/@0.follow"`)
	Write(t, file, "one\ntw")
	s.Restart()
	Write(t, file, "o\n")

	k.ControlKey(int16(kmsg.Produce), func(kmsg.Request) (kmsg.Response, error, bool) {
		k.DropControl()
		_ = syscall.Kill(s.Worker, syscall.SIGKILL)
		return nil, nil, false
	})
	_, err := file.WriteString("three\n")
	WantErrno(t, "a write that was on its way", err, syscall.EIO)
	AppendTo(t, s.Path("log"), "four\n")
	follower("one\ntwo\nthree\nfour\n")
	if errors := ReadFile(t, s.Mnt+"/.errors"); !strings.Contains(errors, "the outcome is unknown") {
		t.Errorf(".errors holds %q", errors)
	}
}

func TestReloadFailsNoWriteToACluster(t *testing.T) {
	k := kafkaWithTopic(t)
	s := k.mounted()
	file, reloads := Open(t, s.Path("log"), Appending), s.Command(`for i in {1..10}; do topicfs reload "$MNT"; done`)
	done := make(chan error, 1)
	go func() { done <- reloads.Run() }()
	var want bytes.Buffer
	for n := 0; len(done) == 0; n++ {
		_, err := fmt.Fprintln(io.MultiWriter(file, &want), n)
		Check(t, err)
	}
	Check(t, <-done)
	s.WantOutput(kcatReads, want.String())
}
