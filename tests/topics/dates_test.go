package topics

import (
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"

	. "topicfs/tests/harness"
)

// mergedBetween is the text of the lines dated from since on and before until, merged.
func mergedBetween(partitions [][]timedLine, since, until int64) string {
	var dated [][]timedLine
	for _, lines := range partitions {
		dated = append(dated, slices.DeleteFunc(slices.Clone(lines), func(l timedLine) bool { return l.time < since || l.time >= until }))
	}
	return strings.Join(mergeOf(dated), "")
}

func TestTimeRangesHaveExactlyTheirRecordsAtEveryByte(t *testing.T) {
	t.Parallel()
	s := Mounted(t, "--set", "segment.bytes=200KiB", "--set", "index.interval.bytes=500")
	random := rand.New(rand.NewPCG(*Seed, 4))
	partitions := fillTopic(s, random, 4, 3000)
	for round := range 6 {
		since := 1_700_000_000_000 + random.Int64N(20_000)
		until := since + random.Int64N(8000)
		name := fmt.Sprintf("@ts=%d..%d", since, until)
		if round%3 == 0 {
			name, until = fmt.Sprintf("@ts=%d", since), math.MaxInt64
		} else {
			WantFile(t, s.Path(name+".follow"), mergedBetween(partitions[:1], since, until))
			WantFile(t, s.Mnt+"/t/"+name+".follow", mergedBetween(partitions, since, until))
		}
		WantFile(t, s.Path(name), mergedBetween(partitions[:1], since, until))
		WantFile(t, s.Mnt+"/t/"+name, mergedBetween(partitions, since, until))

		var files []*os.File
		var contents []string
		for _, path := range []string{s.Path(name), s.Path(name + ".jsonl"), s.Path(name + ".batches"), s.Mnt + "/t/" + name + ".stamped"} {
			files, contents = append(files, Open(t, path, os.O_RDONLY)), append(contents, ReadFile(t, path))
		}
		if round%2 == 0 {
			s.KillWorker()
		}
		for i, file := range files {
			wantRandomReads(t, random, file, contents[i])
		}
	}
}

func wantRandomReads(t *testing.T, random *rand.Rand, file *os.File, whole string) {
	t.Helper()
	if size := SizeOf(t, file); size != int64(len(whole)) {
		t.Fatalf("%s has the size %d, and %d bytes", file.Name(), size, len(whole))
	}
	for range min(10, len(whole)) {
		at := random.IntN(len(whole))
		buffer := make([]byte, min(len(whole)-at, 1+random.IntN(20_000)))
		_, err := file.ReadAt(buffer, int64(at))
		Check(t, err)
		WantText(t, fmt.Sprint(file.Name(), " at ", at), string(buffer), whole[at:at+len(buffer)])
	}
}

func TestOpenTimeRangesLeaveABackfillOut(t *testing.T) {
	t.Parallel()
	s := Mounted(t)
	AppendTo(t, s.Path("log"), "before\n")
	var files []*os.File
	for _, path := range []string{s.Path("@ts=-5m"), s.Path("@ts=-5m.follow"), s.Mnt + "/t/@ts=-5m", s.Mnt + "/t/@ts=-5m.follow"} {
		files = append(files, Open(t, path, os.O_RDONLY))
	}
	for _, line := range []string{"first\n", "second\n"} {
		AppendTo(t, s.Path("log.jsonl"), `{"timestamp":1700000000000,"value":"old"}`+"\n")
		AppendTo(t, s.Path("log"), line)
		s.Reload()
	}
	const want = "before\nfirst\nsecond\n"
	for _, file := range files {
		got := make([]byte, len(want))
		_, err := io.ReadFull(file, got)
		Check(t, err)
		WantText(t, file.Name(), string(got), want)
	}
}
