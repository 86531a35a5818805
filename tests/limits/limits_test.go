package tests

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
)

// wantPeakMemory bounds the most that the daemon has had resident.
func (s *site) wantPeakMemory(mib int) {
	s.t.Helper()
	if testenv.Race {
		mib *= 5 // for the detector's shadow memory
	}
	var kib int
	_, peak, _ := strings.Cut(readFile(s.t, fmt.Sprintf("/proc/%d/status", s.worker)), "VmHWM:")
	_, err := fmt.Sscan(peak, &kib)
	check(s.t, err)
	if s.t.Logf("the daemon's peak memory is %d MiB", kib>>10); kib>>10 > mib {
		s.t.Errorf("that is more than %d MiB", mib)
	}
}

// gzipBomb is a batch with a true checksum, whose records inflate to 512 MiB.
func gzipBomb(t *testing.T) string {
	var member bytes.Buffer
	w := gzip.NewWriter(&member)
	_, err := w.Write(make([]byte, 1<<20))
	check(t, err)
	check(t, w.Close())
	b := append(make([]byte, 61), bytes.Repeat(member.Bytes(), 512)...)
	b[16], b[22], b[60] = 2, 1, 1 // magic, codec, count
	copy(b[43:57], bytes.Repeat([]byte{0xff}, 14))
	byteorder.BigEndian.PutUint32(b[8:], uint32(len(b)-12))
	byteorder.BigEndian.PutUint32(b[17:], crc32.Checksum(b[21:], crc32.MakeTable(crc32.Castagnoli)))
	return string(b)
}

func TestEachLimitIsRefusedInLittleMemory(t *testing.T) {
	s := mounted(t)
	s.configure("max.message.bytes=2MiB")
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
		{"../config", "max.message.bytes=65MiB\n", syscall.EINVAL, "67108864"},
		{"ctl", endless, syscall.EINVAL, "is no command"},
	} {
		before := readFile(t, s.mnt+"/.errors")
		file := open(t, s.path(test.file), appending)
		_, err := file.WriteString(test.input)
		what := fmt.Sprintf("writing %.30q to %s", test.input, test.file)
		wantErrno(t, what, err, test.errno)
		_ = file.Close() // it fails the same way
		if said := strings.TrimPrefix(readFile(t, s.mnt+"/.errors"), before); !strings.Contains(said, test.says) {
			t.Errorf("after %s, .errors lacks %q: %s", what, test.says, said)
		}
	}
	wantFile(t, s.path("end"), "0\n")
	s.wantPeakMemory(160)
}

func TestUnfinishedLinesShareOneLimit(t *testing.T) {
	s := mounted(t)
	piece := strings.Repeat("x", 1_000_000)
	var files []*os.File
	for range scaled(280, 1000) {
		file := open(t, s.path("log"), appending)
		if _, err := file.WriteString(piece); err != nil {
			wantErrno(t, "an unfinished line past the limit", err, syscall.EMSGSIZE)
			_ = file.Close() // it fails the same way
		} else {
			files = append(files, file)
		}
	}
	if want := 256 << 20 / len(piece); len(files) != want {
		t.Errorf("%d unfinished lines are held, want %d", len(files), want)
	}
	s.wantReported("256 MiB")
	appendTo(t, s.path("log"), "whole\n")
	wantFile(t, s.path("log"), "whole\n")
	s.wantPeakMemory(640)

	write(t, files[0], "\n")
	write(t, open(t, s.path("log"), appending), piece) // there is room again
	s.endDaemon(syscall.SIGKILL)                       // which spares storing them all
	s.mount()
}

func TestManySegmentsAndPartitionsInFewDescriptors(t *testing.T) {
	segments, partitions, descriptors := scaled(200, 40_000), scaled(70, 1000), scaled(128, 1024)
	s := newSite(t)
	// Every script, and so the daemon, starts under the limit.
	check(t, os.WriteFile(s.dir+"/limit", fmt.Appendln(nil, "ulimit -n", descriptors), 0o600))
	s.env = append(s.env, "BASH_ENV="+s.dir+"/limit")
	s.mount("--set", "segment.bytes=1KiB")
	s.sh(`grep -q "Max open files  *$2 " /proc/$1/limits`, fmt.Sprint(s.worker), fmt.Sprint(descriptors))
	for i := range partitions {
		check(t, os.MkdirAll(fmt.Sprint(s.mnt, "/t/", i), 0o777))
		if i > 0 {
			appendTo(t, fmt.Sprint(s.mnt, "/t/", i, "/log"), fmt.Sprintln(i))
		}
	}
	const perSegment = 6
	file := open(t, s.path("log"), appending)
	for i := range segments {
		write(t, file, numbered(i*perSegment, (i+1)*perSegment))
	}
	check(t, file.Close())
	wantFile(t, s.mnt+"/.errors", "")
	s.unmount()
	s.mount()
	s.sh(`grep -q "\"segments\":$1," "$P/stats"`, fmt.Sprint(segments))
	wantFile(t, s.path("log"), numbered(0, segments*perSegment))
	wantFile(t, s.path("@-7..+2"), numbered(segments*perSegment-7, segments*perSegment-5))
	for i := 1; i < partitions; i++ {
		wantFile(t, fmt.Sprint(s.mnt, "/t/", i, "/log"), fmt.Sprintln(i))
	}
	s.control("delete-before -1")
	wantFile(t, s.path("log"), numbered(segments*perSegment-1, segments*perSegment))
	wantFile(t, s.mnt+"/.errors", "")
	s.wantPeakMemory(scaled(96, 512))
}

func TestAThousandOpenWriters(t *testing.T) {
	s := mounted(t)
	files := make([]*os.File, 1000)
	for i := range files {
		files[i] = open(t, s.path("log"), appending)
		write(t, files[i], numbered(i, i+1)[:50])
	}
	for i, file := range files {
		write(t, file, numbered(i, i+1)[50:])
		check(t, file.Close())
	}
	wantFile(t, s.path("log"), numbered(0, len(files)))
	s.wantPeakMemory(96)
}

func TestOffsetsPast32Bits(t *testing.T) {
	for _, edge := range []int{1 << 31, 1 << 32, 1 << 53} {
		s := newSite(t)
		s.mount("--set", "index.interval.bytes=0")
		check(t, os.MkdirAll(s.partition, 0o777))
		s.unmount()
		// An empty segment gives a partition its first offset.
		s.sh(`rm "$DATA"/t-0/*; touch "$DATA/t-0/$1.log"`, fmt.Sprintf("%020d", edge-3))
		s.mount()
		for i := edge - 3; i < edge+3; i++ {
			appendTo(t, s.path("log"), numbered(i, i+1))
		}
		s.endDaemon(syscall.SIGKILL)
		s.mount()
		wantFile(t, s.path("end"), fmt.Sprintln(edge+3))
		wantFile(t, s.path(fmt.Sprintf("@%d..+2", edge-1)), numbered(edge-1, edge+1))
		s.sh(`grep -q "\"offset\":$1," "$P/@-2.jsonl"`, fmt.Sprint(edge+1))
		s.control(fmt.Sprint("delete-before ", edge+1))
		wantFile(t, s.path("log"), numbered(edge+1, edge+3))
	}
}

func TestIdleReadersOfLargeRecordsGiveTheirMemoryBack(t *testing.T) {
	s := mounted(t)
	line := strings.Repeat("x", 1_000_000) + "\n"
	appendTo(t, s.path("log"), line)
	for i := range scaled(200, 500) {
		name := []string{"log", "log.jsonl", "log.follow", "log.batches.follow"}[i%4]
		readExactly(t, open(t, s.path(name), os.O_RDONLY), 100)
	}
	s.wantPeakMemory(128)
}

func TestReadersOfOneLargeBatchShareIt(t *testing.T) {
	s := mounted(t)
	s.configure("max.message.bytes=64MiB", "compression.type=zstd")
	appendTo(t, s.path("log"), strings.Repeat("x", 30<<20)+"\n")
	s.unmount() // the writer's memory is not the readers'
	s.mount()
	for i := range 20 {
		readExactly(t, open(t, s.path([]string{"log", "log.follow"}[i%2]), os.O_RDONLY), 100)
	}
	s.wantPeakMemory(128)
}

func TestOpenBatchesFilesTakeFewMappings(t *testing.T) {
	s := mounted(t)
	appendTo(t, s.path("log"), "a\n")
	const files = 900
	for range files {
		readExactly(t, open(t, s.path("log.batches"), os.O_RDONLY), 10)
	}
	if mappings := strings.Count(readFile(t, s.procPath("maps")), s.data+"/t-0/"); mappings > files/2 {
		t.Errorf("%d open files take %d mappings", files, mappings)
	}
}
