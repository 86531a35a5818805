package limits

import (
	"bytes"
	"compress/gzip"
	byteorder "encoding/binary"
	"fmt"
	"hash/crc32"
	"os"
	"strings"
	"syscall"
	"testing"

	"topicfs/internal/testenv"
	. "topicfs/tests/harness"
)

// gzipBomb is a batch with a true checksum, whose records inflate to 512 MiB.
func gzipBomb(t *testing.T) string {
	var member bytes.Buffer
	w := gzip.NewWriter(&member)
	_, err := w.Write(make([]byte, 1<<20))
	Check(t, err)
	Check(t, w.Close())
	b := append(make([]byte, 61), bytes.Repeat(member.Bytes(), 512)...)
	b[16], b[22], b[60] = 2, 1, 1 // magic, codec, count
	copy(b[43:57], bytes.Repeat([]byte{0xff}, 14))
	byteorder.BigEndian.PutUint32(b[8:], uint32(len(b)-12))
	byteorder.BigEndian.PutUint32(b[17:], crc32.Checksum(b[21:], crc32.MakeTable(crc32.Castagnoli)))
	return string(b)
}

func TestEachLimitIsRefusedInLittleMemory(t *testing.T) {
	s := Mounted(t)
	s.Configure("max.message.bytes=2MiB")
	endless := strings.Repeat("x", 32<<20)
	for _, test := range []struct {
		file, input string
		errno       syscall.Errno
		says        string
	}{
		{"log", endless, syscall.EMSGSIZE, "raise max.message.bytes"},
		{"log.kv", endless, syscall.EMSGSIZE, "raise max.message.bytes"},
		{"log.jsonl", `{"value":"` + endless, syscall.EMSGSIZE, "raise max.message.bytes"},
		{"log.jsonl", `{"value":` + strings.Repeat("[", 500_000) + "\n", syscall.EINVAL, "nested more than 1000"},
		{"log.jsonl", `{"value":"","headers":[` + strings.Repeat(`{"key":"","value":""},`, 65_536) + `{"key":"","value":""}]}` + "\n", syscall.EMSGSIZE, "65536"},
		{"log.batches", "\x00\x00\x00\x00\x00\x00\x00\x00\x03\x00\x00\x00\x00\x00\x00\x00\x02" + endless, syscall.EMSGSIZE, "max.message.bytes"},
		{"log.batches", gzipBomb(t), syscall.EMSGSIZE, "64 MiB"},
		{"../config", endless, syscall.EINVAL, "over 64 KiB"},
		{"../config", "max.message.bytes=2GiB\n", syscall.EINVAL, "2147483647"},
		{"ctl", endless, syscall.EINVAL, "is no command"},
	} {
		before := ReadFile(t, s.Mnt+"/.errors")
		file := Open(t, s.Path(test.file), Appending)
		_, err := file.WriteString(test.input)
		what := fmt.Sprintf("writing %.30q to %s", test.input, test.file)
		WantErrno(t, what, err, test.errno)
		_ = file.Close() // it fails the same way
		if said := strings.TrimPrefix(ReadFile(t, s.Mnt+"/.errors"), before); !strings.Contains(said, test.says) {
			t.Errorf("after %s, .errors lacks %q: %s", what, test.says, said)
		}
	}
	WantFile(t, s.Path("end"), "0\n")
	s.WantPeakMemory(160)
}

func TestUnfinishedLinesShareOneLimit(t *testing.T) {
	s := Mounted(t)
	piece := strings.Repeat("x", 1_000_000)
	var files []*os.File
	for range testenv.Scaled(280, 1000) {
		file := Open(t, s.Path("log"), Appending)
		if _, err := file.WriteString(piece); err != nil {
			WantErrno(t, "an unfinished line past the limit", err, syscall.EMSGSIZE)
			_ = file.Close() // it fails the same way
		} else {
			files = append(files, file)
		}
	}
	if want := 256 << 20 / len(piece); len(files) != want {
		t.Errorf("%d unfinished lines are held, want %d", len(files), want)
	}
	s.WantReported("256 MiB")
	AppendTo(t, s.Path("log"), "whole\n")
	WantFile(t, s.Path("log"), "whole\n")
	s.WantPeakMemory(640)

	Write(t, files[0], "\n")
	Write(t, Open(t, s.Path("log"), Appending), piece) // there is room again
	s.EndDaemon(syscall.SIGKILL)                       // A clean stop would spend time on storing all those lines.
	s.Mount()
}

func TestManySegmentsAndPartitionsInFewDescriptors(t *testing.T) {
	segments, partitions, descriptors := testenv.Scaled(200, 40_000), testenv.Scaled(70, 1000), testenv.Scaled(128, 1024)
	s := NewSite(t)
	// Every script, and so the daemon, starts under the limit.
	Check(t, os.WriteFile(s.Dir+"/limit", fmt.Appendln(nil, "ulimit -n", descriptors), 0o600))
	s.Env = append(s.Env, "BASH_ENV="+s.Dir+"/limit")
	s.Mount("--set", "segment.bytes=1KiB")
	s.Sh(`grep -q "Max open files  *$2 " /proc/$1/limits`, fmt.Sprint(s.Worker), fmt.Sprint(descriptors))
	for i := range partitions {
		Check(t, os.MkdirAll(fmt.Sprint(s.Mnt, "/t/", i), 0o777))
		if i > 0 {
			AppendTo(t, fmt.Sprint(s.Mnt, "/t/", i, "/log"), fmt.Sprintln(i))
		}
	}
	const perSegment = 6
	file := Open(t, s.Path("log"), Appending)
	for i := range segments {
		Write(t, file, Numbered(i*perSegment, (i+1)*perSegment))
	}
	Check(t, file.Close())
	WantFile(t, s.Mnt+"/.errors", "")
	s.Unmount()
	s.Mount()
	s.Sh(`grep -q "\"segments\":$1," "$P/stats"`, fmt.Sprint(segments))
	WantFile(t, s.Path("log"), Numbered(0, segments*perSegment))
	WantFile(t, s.Path("@-7..+2"), Numbered(segments*perSegment-7, segments*perSegment-5))
	for i := 1; i < partitions; i++ {
		WantFile(t, fmt.Sprint(s.Mnt, "/t/", i, "/log"), fmt.Sprintln(i))
	}
	s.Control("delete-before -1")
	WantFile(t, s.Path("log"), Numbered(segments*perSegment-1, segments*perSegment))
	WantFile(t, s.Mnt+"/.errors", "")
	s.WantPeakMemory(testenv.Scaled(96, 512))
}

func TestAThousandOpenWriters(t *testing.T) {
	s := Mounted(t)
	files := make([]*os.File, 1000)
	for i := range files {
		files[i] = Open(t, s.Path("log"), Appending)
		Write(t, files[i], Numbered(i, i+1)[:50])
	}
	for i, file := range files {
		Write(t, file, Numbered(i, i+1)[50:])
		Check(t, file.Close())
	}
	WantFile(t, s.Path("log"), Numbered(0, len(files)))
	s.WantPeakMemory(96)
}

func TestOffsetsPast32Bits(t *testing.T) {
	for _, edge := range []int{1 << 31, 1 << 32, 1 << 53} {
		s := NewSite(t)
		s.Mount("--set", "index.interval.bytes=0")
		Check(t, os.MkdirAll(s.Partition, 0o777))
		s.Unmount()
		// An empty segment gives a partition its first offset.
		s.Sh(`rm "$DATA"/t-0/*; touch "$DATA/t-0/$1.log"`, fmt.Sprintf("%020d", edge-3))
		s.Mount()
		for i := edge - 3; i < edge+3; i++ {
			AppendTo(t, s.Path("log"), Numbered(i, i+1))
		}
		s.EndDaemon(syscall.SIGKILL)
		s.Mount()
		WantFile(t, s.Path("end"), fmt.Sprintln(edge+3))
		WantFile(t, s.Path(fmt.Sprintf("@%d..+2", edge-1)), Numbered(edge-1, edge+1))
		s.Sh(`grep -q "\"offset\":$1," "$P/@-2.jsonl"`, fmt.Sprint(edge+1))
		s.Control(fmt.Sprint("delete-before ", edge+1))
		WantFile(t, s.Path("log"), Numbered(edge+1, edge+3))
	}
}

func TestIdleReadersOfLargeRecordsGiveTheirMemoryBack(t *testing.T) {
	s := Mounted(t)
	line := strings.Repeat("x", 1_000_000) + "\n"
	AppendTo(t, s.Path("log"), line)
	for i := range testenv.Scaled(200, 500) {
		name := []string{"log", "log.jsonl", "log.follow", "log.batches.follow"}[i%4]
		ReadExactly(t, Open(t, s.Path(name), os.O_RDONLY), 100)
	}
	s.WantPeakMemory(128)
}

func TestReadersOfOneLargeBatchShareIt(t *testing.T) {
	s := Mounted(t)
	s.Configure("max.message.bytes=64MiB", "compression.type=zstd")
	AppendTo(t, s.Path("log"), strings.Repeat("x", 30<<20)+"\n")
	s.Unmount() // the writer's memory is not the readers'
	s.Mount()
	for i := range 20 {
		ReadExactly(t, Open(t, s.Path([]string{"log", "log.follow"}[i%2]), os.O_RDONLY), 100)
	}
	s.WantPeakMemory(128)
}

func TestOpenBatchesFilesTakeFewMappings(t *testing.T) {
	s := Mounted(t)
	AppendTo(t, s.Path("log"), "a\n")
	const files = 900
	for range files {
		ReadExactly(t, Open(t, s.Path("log.batches"), os.O_RDONLY), 10)
	}
	if mappings := strings.Count(ReadFile(t, s.ProcPath("maps")), s.Data+"/t-0/"); mappings > files/2 {
		t.Errorf("%d open files take %d mappings", files, mappings)
	}
}

func TestIdleReadersOfATableShareTheMemoryBudget(t *testing.T) {
	s := NewSite(t)
	s.WithoutRaceDetector()
	s.Mount()
	s.Sh(`mkdir -p "$P"; printf 'k\t%1000000s\n' >> "$P/log.kv"`)
	for range 600 {
		_, err := Open(t, s.Mnt+"/t/latest", os.O_RDONLY).Read(make([]byte, 10))
		Check(t, err)
	}
	s.WantPeakMemory(200)
}
