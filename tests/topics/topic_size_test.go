package tests

import (
	"os"
	"testing"

	"github.com/twmb/franz-go/pkg/kfake"
)

func wantSize(t *testing.T, what string, file *os.File, want int64) {
	t.Helper()
	if size := sizeOf(t, file); size != want {
		t.Errorf("%s has the size %d, want %d", what, size, want)
	}
}

func TestWriterOfATopicSeesItsExactSize(t *testing.T) {
	for _, flags := range [][]string{nil, {"--allow-other"}} {
		s := mounted(t, flags...)
		s.sh(`mkdir $MNT/t/1`)
		path := s.mnt + "/t/log"
		plain, keyed := open(t, path, appending), open(t, path+".kv", appending)
		wantSize(t, "an empty log", plain, 0)
		write(t, plain, "hello\n")
		wantSize(t, "log", plain, 6)
		write(t, keyed, "k\tv\n")
		wantSize(t, "log after another's write", plain, 8)
		wantSize(t, "log.kv", keyed, 11)

		wantFile(t, path, "hello\nv\n")
		write(t, plain, "x\n")
		wantSize(t, "log after a reader has left", plain, 10)
		s.restart()
		write(t, plain, "y\n")
		wantSize(t, "log after a restart", plain, 12)
	}
}

func TestWriterOfAClustersTopicSeesWhatItWroteAndFetchesNothing(t *testing.T) {
	s := startKafka(t, kfake.SeedTopics(2, "t")).mounted()
	file := open(t, s.mnt+"/t/log", appending)
	wantSize(t, "an empty log", file, 0)
	write(t, file, "hello\n")
	wantSize(t, "log", file, 6)
	s.restart()
	write(t, file, "x\n")
	wantSize(t, "log after a restart", file, 8)
	s.wantOutput(`ls "$DATA" | grep -c '^t-' || true`, "0\n")

	s.wantOutput(`echo other >> $MNT/t/1/log; stat -c %s $MNT/t/log`, "14\n")
	write(t, file, "y\n")
	wantSize(t, "log after another's stat", file, 10)
}
