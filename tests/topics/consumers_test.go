package topics

import (
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"

	. "topicfs/tests/harness"
)

func TestConsumeCoversATopic(t *testing.T) {
	t.Parallel()
	s := Mounted(t)
	s.WantOutput(`cd "$MNT/t"; mkdir 2 10; for p in 10 2 0; do echo old$p >> $p/log; done
		topicfs consume --cursor new.only --from end .; echo new >> 2/log; mkdir 3; echo added >> 3/log
		topicfs consume --cursor new.only --from end .
		topicfs consume --cursor all . -- sh -c 'echo $TOPICFS_PARTITION $TOPICFS_FROM $TOPICFS_TO; cat > /dev/null'
		topicfs consume --cursor all .; topicfs consume --cursor one --from -1 2 -- sh -c 'echo $TOPICFS_PARTITION; cat'; cat "$MNT/.errors"`,
		"new\nadded\n0 0 1\n2 0 2\n3 0 1\n10 0 1\n2\nnew\n")
	s.WantFailure(`topicfs consume --cursor c --from 5 "$MNT/t"`, 2, "each partition has its own")
	s.WantFailure(`topicfs consume --cursor c --from 99 "$P" || { test ! -e "$P/cursors/c"; false; }`, 1, "cannot find --from")
	s.WantFailure(`topicfs consume --cursor c "$MNT/t" -- false`, 1, "stays at 0")
	for _, name := range []string{"a..b", ".a", "a.", "a.jsonl", "a.follow", "a.offset", "a.raw"} {
		s.WantFailure(`topicfs consume --cursor `+name+` "$P"`, 2, "no cursor name")
	}
	s.WantOutput(`cd "$P"; echo 0 > cursors/kv; echo 1 > cursors/a.kv.b; cat @cursor=kv.kv @cursor=kv..cursor=a.kv.b @cursor=a.kv.b.offset`, "\told0\nold0\n1\n")
}

func TestConsumeOfATopicStartsAtAnotherCursorUnderAnyonesLock(t *testing.T) {
	t.Parallel()
	s := Mounted(t)
	s.Sh(`cd "$MNT/t"; mkdir 1; seq 2 >> 0/log; echo 3 >> 1/log; echo 1 > 0/cursors/old`)
	s.WantOutput(`cd "$MNT"; flock t timeout -s KILL 20 topicfs consume --cursor new --from cursor=old t`, "2\n3\n")
	s.WantFailure(`topicfs consume --cursor other --from cursor=none "$MNT/t"`, 1, "cannot find --from")
}

func TestConsumersShareATopicAndTakeOver(t *testing.T) {
	t.Parallel()
	s := Mounted(t)
	s.Sh(`mkdir "$MNT"/t/{1..3}; for p in "$MNT"/t/?; do echo first >> $p/log; done; touch done`)
	stuck := s.Command(`exec topicfs consume --cursor c --follow "$MNT/t" -- sh -c 'touch stuck; exec sleep 600'`)
	Check(t, stuck.Start())
	Await(t, "the first consumer", func() bool { return strings.Contains(s.Sh(`ls`), "stuck") })
	for range 2 {
		s.Follow(`topicfs consume --cursor c --follow "$MNT/t" -- sh -c 'sed "s/^/$TOPICFS_PARTITION /" >> done'`)
	}
	awaitDone := func(want string) {
		Await(t, "the consumers", func() bool { return len(s.Sh(`cat done`)) >= len(want) })
		s.WantOutput(`sort -s -n -k 1,1 done`, want)
	}
	awaitDone("1 first\n2 first\n3 first\n")
	Check(t, stuck.Process.Signal(syscall.SIGKILL))
	_ = stuck.Wait()
	s.Sh(`mkdir "$MNT/t/4"; echo first >> "$MNT/t/4/log"; for i in {1..30}; do for p in "$MNT"/t/?; do echo $i >> $p/log; done; done`)
	want := ""
	for p := range 5 {
		want += s.Sh(`{ echo first; seq 30; } | sed "s/^/$1 /"`, fmt.Sprint(p))
	}
	awaitDone(want)
}

func TestChangesNamesThePartitionsThatHaveWork(t *testing.T) {
	t.Parallel()
	s := Mounted(t)
	s.WantOutput(`cd "$MNT/t"; mkdir 1 2; exec 3< .changes
		next() { read -r line <&3; echo "$line"; }
		next; echo a >> 2/log; next; echo b >> 2/log; next
		echo 2 > 2/cursors/c; read -t 0 <&3 || echo nothing
		echo 0 > 2/cursors/c; next
		topicfs reload "$MNT"; next`, "*\n2\n2\nnothing\n2\n*\n")
}

func TestFollowerOfATopicVisitsOnlyWhatHasChanged(t *testing.T) {
	t.Parallel()
	s := Mounted(t)
	s.Sh(`cd "$MNT/t"; mkdir 1 2; echo a >> 0/log; echo b >> 1/log; echo c >> 2/log`)
	awaitOutput := s.Follow(`topicfs consume --cursor c --max 1 --follow "$MNT/t" 2> /dev/null`)
	awaitOutput("a\nb\nc\n")
	s.Sh(`echo begun >> "$MNT/t/2/log"`) // A follower begins with up to two rounds of all partitions.
	awaitOutput("a\nb\nc\nbegun\n")

	// A visit would make the cursor again, and repeat the partition.
	s.Sh(`cd "$MNT/t"; flock 0/cursors/c rm 0/cursors/c; printf 'd\ne\n' | cat >> 2/log`)
	awaitOutput("a\nb\nc\nbegun\nd\ne\n")
	s.Sh(`echo start > "$MNT/t/1/cursors/c"`)
	awaitOutput("a\nb\nc\nbegun\nd\ne\nb\n")
}

func TestFollowerSaysThatItsInputWasRemoved(t *testing.T) {
	t.Parallel()
	for _, input := range []string{"t", "t/0"} {
		s := Mounted(t)
		s.Sh(`echo a >> $P/log`)
		var said strings.Builder
		follower := s.Command(`exec topicfs consume --cursor c --follow "$MNT/$1"`, input)
		follower.Stderr = &said
		Check(t, follower.Start())
		Await(t, "the first run", func() bool {
			offset, _ := os.ReadFile(s.Path("cursors/c"))
			return string(offset) == "1\n"
		})
		s.Sh(`topicfs rm --force "$MNT/t"`)
		_ = follower.Wait()
		if status := follower.ProcessState.ExitCode(); status != 1 || !strings.Contains(said.String(), s.Mnt+"/"+input+" has been removed") {
			t.Errorf("the follower of %s exited %d, and said:\n%s", input, status, &said)
		}
	}
}
