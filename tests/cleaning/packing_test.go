package cleaning

import (
	"io"
	"os"
	"strings"
	"testing"

	. "topicfs/tests/harness"
)

// logLines writes the lines for the offsets in [from, to), one at a time.
func logLines(s *Site, from, to int) {
	log := Open(s.T, s.Path("log"), Appending)
	for line := range strings.Lines(Numbered(from, to)) {
		Write(s.T, log, line)
	}
}

func TestNobodyCanTellThatALogWasPacked(t *testing.T) {
	s := Mounted(t)
	s.Configure("file.delete.delay.ms=0")
	logLines(s, 0, 1000)
	const describe = `cd $P; stat -c '%n %i %s %y' log segments/*00 segments.jsonl/*00; cat log.jsonl @ts=-1h.stamped | cksum`
	s.Control("roll")
	described := s.Sh(describe)
	rests := map[*os.File]string{}
	for _, name := range []string{"log", "log.jsonl", "log.batches", "@500..900.stamped", "@0..1000.follow", "../log", "../../@ts=-1h.jsonl", "segments/00000000000000000000"} {
		file := Open(t, s.Path(name), os.O_RDONLY)
		ReadExactly(t, file, 150)
		rests[file] = ReadFile(t, s.Path(name))[150:]
	}
	loose := s.LogsOnDisk("*.log")

	s.Control("clean")
	joined := s.LogsOnDisk("*.log")
	s.KillWorker()
	s.Configure("compression.type=zstd")
	s.Control("clean")
	if compressed := s.LogsOnDisk("*.log"); joined > 1000*NumberedSize*112/100 || compressed > joined/5 {
		t.Errorf("the log took %d bytes, then %d joined, and %d compressed", loose, joined, compressed)
	}
	s.Reload()
	for file, want := range rests {
		WantText(t, file.Name(), ReadRest(t, file), want)
		Check(t, file.Close())
	}
	Await(t, "the space to be freed", func() bool { return keptForOpenFiles(s) == 0 })
	s.WantOutput(describe, described)
	s.Restart()
	s.WantOutput(`cd $P; stat -c %i segments/*0000`, strings.Fields(strings.Split(described, "\n")[1])[1]+"\n")
}

func TestAQuietLoggerIsPackedByItselfUnderAFollower(t *testing.T) {
	s := Mounted(t, "--check-interval", "10ms")
	const count = 7000 // With their headers, these pass a mebibyte.
	follower := Open(t, s.Path("log"), os.O_RDONLY)
	logLines(s, 0, count)
	ReadExactly(t, follower, count*NumberedSize)
	Await(t, "packing", func() bool { return s.LogsOnDisk("*.log*") < count*NumberedSize*12/10 })
	logLines(s, count, count+1)
	WantText(t, "the next line", ReadRest(t, follower), Numbered(count, count+1))
	_, err := follower.Seek(0, io.SeekStart)
	Check(t, err)
	WantText(t, "the whole log", ReadRest(t, follower), Numbered(0, count+1))
}

func TestFullDiskOnlyPostponesPacking(t *testing.T) {
	s := onSmallDisk(t)
	logLines(s, 0, 1000)
	loose := s.LogsOnDisk("*.log")
	s.Sh(fillDisk)
	s.Control("clean")
	if size := s.LogsOnDisk("*.log*"); size != loose {
		t.Errorf("on a full disk the logs went from %d to %d bytes", loose, size)
	}
	s.Sh(`rm "$DISK/spare"`)
	s.Control("clean")
	if size := s.LogsOnDisk("*.log*"); size >= loose {
		t.Errorf("with room again, the logs take %d bytes", size)
	}
	WantFile(t, s.Path("log"), Numbered(0, 1000))
}

func TestRecipeReplacesLogrotate(t *testing.T) {
	s := Mounted(t)
	logLines(s, 0, 1000)
	blocks := s.Recipe("Replacing logrotate", 2)
	s.Sh(strings.ReplaceAll(blocks[0], "access/", "t/"))
	if size := s.LogsOnDisk("*.log"); size > 1000*NumberedSize/5 {
		t.Errorf("the log takes %d bytes", size)
	}
	s.WantOutput(strings.NewReplacer("access/", "t/", "' 500 '", "0999$").Replace(blocks[1]), Numbered(999, 1000))
}
