package mount

import (
	"bufio"
	"errors"
	"io"
	"os"
	"syscall"
	"testing"

	"topicfs/internal/data/record"
	"topicfs/internal/testenv"
	. "topicfs/tests/harness"
)

func TestEveryFormatHasExactSizesAndFollows(t *testing.T) {
	for _, codec := range []string{"uncompressed", "zstd"} {
		s := Mounted(t, "--set", "segment.bytes=1KiB", "--set", "compression.type="+codec)
		const fill = `seq 100 | sed 's/.*/{"key":&,"value":"é\\n&"}\n{"value":null}\n{"value_base64":"gA=="}/' >> $P/log.jsonl`
		s.Sh(fill)
		for _, suffix := range []string{"", ".kv", ".jsonl", ".batches"} {
			stream, err := os.Open(s.Path("log" + suffix + ".follow"))
			Check(t, err)
			followed, seen := bufio.NewReader(stream), ""
			for range 2 {
				whole := ReadFile(t, s.Path("log"+suffix))
				news := make([]byte, len(whole)-len(seen))
				_, err := io.ReadFull(followed, news)
				Check(t, err)
				seen += string(news)
				if len(news) == 0 || seen != whole {
					t.Errorf("%s: log%s.follow differs from the file", codec, suffix)
				}
				s.Sh(fill)
			}
			Check(t, stream.Close())
			for _, name := range []string{"log", "@7", "@7..250", "@-1", "@end"} {
				info, err := os.Stat(s.Path(name + suffix))
				Check(t, err)
				// A bounded stream gives the bytes without regard to the size.
				bounded := map[string]string{"log": "@0..end", "@7..250": name}[name]
				if bounded == "" {
					bounded = name + "..end"
				}
				want := ReadFile(t, s.Path(bounded+suffix+".follow"))
				if got := ReadFile(t, s.Path(name+suffix)); got != want || (want == "") != (name == "@end") || info.Size() != int64(len(want)) {
					t.Errorf("%s: %s%s has size %d and gives %d bytes; its stream gives %d", codec, name, suffix, info.Size(), len(got), len(want))
				}
			}
		}
	}
}

func TestTransactionalAndControlBatchesAreRefused(t *testing.T) {
	s := Mounted(t)
	segment := []byte(ReadFile(t, testenv.Golden(t)+"/transactional/payments-0/00000000000000000000.log"))
	tried := map[bool]int{}
	for b, ok := record.Split(segment); ok; b, ok = record.Split(segment) {
		segment = segment[len(b):]
		if !b.Transactional() {
			continue
		}
		tried[b.Control()]++
		file, err := os.OpenFile(s.Path("log.batches"), os.O_WRONLY|os.O_APPEND, 0)
		Check(t, err)
		_, err = file.Write(b)
		if closeErr := file.Close(); !errors.Is(err, syscall.EINVAL) || !errors.Is(closeErr, syscall.EINVAL) {
			t.Errorf("the batch at %d: write gives %v and close %v, want EINVAL", b.FirstOffset(), err, closeErr)
		}
	}
	if end := ReadFile(t, s.Path("end")); len(tried) != 2 || end != "0\n" {
		t.Errorf("tried %d data and %d control batches, and the end is %q", tried[false], tried[true], end)
	}
	s.Sh(`grep -q 'transactional or control batch' $MNT/.errors`)
}
