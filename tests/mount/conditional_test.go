package mount

import (
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"topicfs/internal/testenv"
	. "topicfs/tests/harness"
)

func TestConditionalAppendIsAllOrNothing(t *testing.T) {
	s := Mounted(t, "--set", "max.message.bytes=64KiB")
	file := Open(t, s.Path("log@0"), Appending)
	Write(t, file, "a\nb\nc")
	s.KillWorker()
	Write(t, file, "\n")
	s.WantFailure(`echo late >> "$P/log@0"`, 1, "File exists")
	s.WantFailure(`echo early >> "$P/log@4"`, 1, "File exists")
	s.Sh(`printf 'k\td\n' >> "$P/log@3.kv"`)
	_, err := file.WriteString("overtaken\n")
	WantErrno(t, "a later write", err, syscall.EEXIST)

	for _, refused := range []struct {
		name, text string
		errno      syscall.Errno
	}{
		{"log@4.jsonl", `{"value":"good"}` + "\nbad\n", syscall.EINVAL},
		{"log@4", strings.Repeat("x\n", 20_000), syscall.EMSGSIZE},
		{"log@4", strings.Repeat(strings.Repeat("x", 999)+"\n", 3000), syscall.EMSGSIZE},
	} {
		n, err := WriteOnce(Open(t, s.Path(refused.name), Appending), refused.text)
		WantErrno(t, refused.name, err, refused.errno)
		if n > 0 {
			t.Errorf("%s took %d bytes", refused.name, n)
		}
	}
	_, err = unix.Writev(int(Open(t, s.Path("log@4"), Appending).Fd()), slices.Repeat([][]byte{[]byte("x\n")}, 1000))
	WantErrno(t, "a writev that the kernel cuts", err, syscall.EMSGSIZE)
	unfinished := Open(t, s.Path("log@4"), Appending)
	Write(t, unfinished, "no newline")
	WantErrno(t, "a close in mid-line", unfinished.Close(), syscall.EINVAL)
	WantFile(t, s.Path("log"), "a\nb\nc\nd\n")

	AppendTo(t, s.Path("log@4"), strings.Repeat("0123456789\n", 3000))
	s.WantOutput(`cmp "$P"/@{4..+1,3003}.batches; cat "$P/end"`, "3004\n") // one batch, which a crash cannot divide
	s.WantFailure(`cat "$P/log@3004"`, 1, "Permission denied")
	for _, name := range []string{"log@", "log@-1", "log@1.batches", "log@1.", "log@end", "log@+1"} {
		s.WantFailure(`stat "$P/`+name+`"`, 1, "No such file")
	}
}

func TestCounterRecipeUnderRacingWritersAndKills(t *testing.T) {
	t.Parallel()
	s := Mounted(t)
	const writers = 6
	each := testenv.Scaled(10, 25)
	s.WantOutput(s.Recipe("A counter under racing writers", 1)[0]+fmt.Sprintf(`
		for w in $(seq %d); do for i in $(seq %d); do increment; done > /dev/null & pids+=($!); done
		for i in {1..5}; do topicfs reload "$MNT"; kill -9 $(grep -oP '"worker":\K\d+' "$MNT/.daemon"); done
		for pid in "${pids[@]}"; do wait $pid; done; cmp "$MNT/counter/0/log" <(seq %d)`, writers, each, writers*each+1), "1\n")
}
