package topics

import (
	"testing"

	. "topicfs/tests/harness"
)

func TestWriterOfATopicSeesItsExactSize(t *testing.T) {
	for _, flags := range [][]string{nil, {"--allow-other"}} {
		s := Mounted(t, flags...)
		s.Sh(`mkdir $MNT/t/1`)
		path := s.Mnt + "/t/log"
		plain, keyed := Open(t, path, Appending), Open(t, path+".kv", Appending)
		WantSize(t, "an empty log", plain, 0)
		Write(t, plain, "hello\n")
		WantSize(t, "log", plain, 6)
		Write(t, keyed, "k\tv\n")
		WantSize(t, "log after another's write", plain, 8)
		WantSize(t, "log.kv", keyed, 11)

		WantFile(t, path, "hello\nv\n")
		Write(t, plain, "x\n")
		WantSize(t, "log after a reader has left", plain, 10)
		s.Restart()
		Write(t, plain, "y\n")
		WantSize(t, "log after a restart", plain, 12)
	}
}
