package tests

import (
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"
)

func TestConditionalAppendIsAllOrNothing(t *testing.T) {
	s := mounted(t, "--set", "max.message.bytes=64KiB")
	file := open(t, s.path("log@0"), appending)
	write(t, file, "a\nb\nc")
	s.killWorker()
	write(t, file, "\n")
	s.wantFailure(`echo late >> "$P/log@0"`, 1, "File exists")
	s.wantFailure(`echo early >> "$P/log@4"`, 1, "File exists")
	s.sh(`printf 'k\td\n' >> "$P/log@3.kv"`)
	_, err := file.WriteString("overtaken\n")
	wantErrno(t, "a later write", err, syscall.EEXIST)

	for _, refused := range []struct {
		name, text string
		errno      syscall.Errno
	}{
		{"log@4.jsonl", `{"value":"good"}` + "\nbad\n", syscall.EINVAL},
		{"log@4", strings.Repeat("x\n", 20_000), syscall.EMSGSIZE},
		{"log@4", strings.Repeat(strings.Repeat("x", 999)+"\n", 3000), syscall.EMSGSIZE},
	} {
		n, err := writeOnce(open(t, s.path(refused.name), appending), refused.text)
		if wantErrno(t, refused.name, err, refused.errno); n > 0 {
			t.Errorf("%s took %d bytes", refused.name, n)
		}
	}
	_, err = unix.Writev(int(open(t, s.path("log@4"), appending).Fd()), slices.Repeat([][]byte{[]byte("x\n")}, 1000))
	wantErrno(t, "a writev that the kernel cuts", err, syscall.EMSGSIZE)
	unfinished := open(t, s.path("log@4"), appending)
	write(t, unfinished, "no newline")
	wantErrno(t, "a close in mid-line", unfinished.Close(), syscall.EINVAL)
	wantFile(t, s.path("log"), "a\nb\nc\nd\n")

	appendTo(t, s.path("log@4"), strings.Repeat("0123456789\n", 3000))
	s.wantOutput(`cmp "$P"/@{4..+1,3003}.batches; cat "$P/end"`, "3004\n") // one batch, which a crash cannot divide
	s.wantFailure(`cat "$P/log@3004"`, 1, "Permission denied")
	for _, name := range []string{"log@", "log@-1", "log@1.batches", "log@1.", "log@end", "log@+1"} {
		s.wantFailure(`stat "$P/`+name+`"`, 1, "No such file")
	}
}

func TestCounterRecipeUnderRacingWritersAndKills(t *testing.T) {
	t.Parallel()
	s := mounted(t)
	const writers, each = 6, 25
	s.wantOutput(s.recipe("A counter under racing writers", 1)[0]+fmt.Sprintf(`
		for w in $(seq %d); do for i in $(seq %d); do increment; done > /dev/null & pids+=($!); done
		for i in {1..5}; do topicfs reload "$MNT"; kill -9 $(grep -oP '"worker":\K\d+' "$MNT/.daemon"); done
		for pid in "${pids[@]}"; do wait $pid; done; cmp "$MNT/counter/0/log" <(seq %d)`, writers, each, writers*each+1), "1\n")
}
