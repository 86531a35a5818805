package mount

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"strings"
	"syscall"
	"testing"

	. "topicfs/tests/harness"
)

func longText(lines int) []byte {
	var text bytes.Buffer
	for i := range lines {
		fmt.Fprintf(&text, "%d %s\n", i, strings.Repeat("x", i*7%300))
	}
	return text.Bytes()
}

func TestStraightReadsOfAnySizeAgreeWithDump(t *testing.T) {
	s := Mounted(t, "--set", "segment.bytes=5MiB")
	Check(t, os.WriteFile(s.Dir+"/in", longText(60_000), 0o666))
	s.Sh(`cat in >> "$P/log"; cmp in "$P/log"`)
	for _, format := range []string{"jsonl", "batches"} {
		s.Sh(`set -o pipefail; topicfs dump --format "$1" "$DATA/t-0" > want; test $(wc -c < want) -gt $(wc -c < in)
			for size in 65537 512K 1M; do dd if="$P/log.$1" bs=$size status=none | cmp - want; done`, format)
	}
}

func TestStaleReadNamesWhatWasDeliveredNotWhatWasReadAhead(t *testing.T) {
	s := Mounted(t, "--set", "cleanup.policy=compact", "--set", "file.delete.delay.ms=0")
	Check(t, os.WriteFile(s.Dir+"/in", longText(60_000), 0o666))
	s.Sh(`sed 's/^/k\t/' in >> "$P/log.kv"; echo roll > "$P/ctl"`)
	f, err := os.Open(s.Path("log"))
	Check(t, err)
	defer f.Close()
	var got bytes.Buffer
	_, err = io.CopyN(&got, struct{ io.Reader }{f}, 3<<20)
	Check(t, err)

	s.Sh(`echo clean > "$P/ctl"`)
	if n, err := f.Read(make([]byte, 100)); !errors.Is(err, syscall.ESTALE) {
		t.Fatalf("read %d bytes with error %v after the delay, want ESTALE", n, err)
	}
	var resume int
	_, err = fmt.Sscanf(regexp.MustCompile(`go on from @\d+`).FindString(ReadFile(t, s.Mnt+"/.errors")), "go on from @%d", &resume)
	Check(t, err)
	if delivered := bytes.Count(got.Bytes(), []byte{'\n'}); resume > delivered {
		t.Errorf(".errors says to go on from %d, but only %d records were delivered", resume, delivered)
	}
}
