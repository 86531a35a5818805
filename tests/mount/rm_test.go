package mount

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	. "topicfs/tests/harness"
)

// openTerminal returns the two ends of a new terminal.
func openTerminal(t *testing.T) (user, program *os.File) {
	user = Open(t, "/dev/ptmx", os.O_RDWR|syscall.O_NOCTTY)
	Check(t, unix.IoctlSetPointerInt(int(user.Fd()), unix.TIOCSPTLCK, 0))
	number, err := unix.IoctlGetInt(int(user.Fd()), unix.TIOCGPTN)
	Check(t, err)
	return user, Open(t, fmt.Sprintf("/dev/pts/%d", number), os.O_RDWR|syscall.O_NOCTTY)
}

func TestRmAtATerminalDeletesOnlyWhatWasAgreedTo(t *testing.T) {
	t.Parallel()
	s := Mounted(t)
	const fill = `mkdir -p $P; seq 3 >> $P/log`
	for _, c := range []struct{ meanwhile, answer, says, left string }{
		{"", "\n", "the answer was not yes", "1\n2\n3\n"},
		{"", "yesterday\n", "the answer was not yes", "1\n2\n3\n"},
		{"", "\x04", "the answer was not yes", "1\n2\n3\n"},
		{"echo 4 >> $P/log", "y\n", "nothing was removed", "1\n2\n3\n4\n"},
		{"mkdir $MNT/t/1; echo 4 >> $MNT/t/1/log", "y\n", "nothing was removed", "1\n2\n3\n4\n"},
		{"topicfs rm -f $MNT/t; " + fill, "y\n", "no longer the one", "1\n2\n3\n"},
		{"topicfs reload $MNT", "Yes\n", "with 3 records", ""},
	} {
		s.Sh(`topicfs rm -f $MNT/t; ` + fill)
		user, program := openTerminal(t)
		rm := s.Command(`exec topicfs rm $MNT/t`)
		rm.Stdin, rm.Stdout, rm.Stderr = program, program, program
		Check(t, rm.Start())
		Check(t, program.Close())
		screen := bufio.NewReader(user)
		question, _ := screen.ReadString(']')
		if !strings.Contains(question, "/t has 3 records") {
			t.Errorf("rm asked %q", question)
		}
		s.Sh(c.meanwhile)
		Write(t, user, c.answer)
		said, _ := io.ReadAll(screen) // A terminal ends with EIO.
		if err := rm.Wait(); (err == nil) != (c.left == "") || !strings.Contains(string(said), c.says) {
			t.Errorf("after %q and the answer %q: %v, and it said %q", c.meanwhile, c.answer, err, said)
		}
		s.WantOutput(`test ! -d $MNT/t || cat $MNT/t/*/log`, c.left)
	}
}

func TestRmSeesThroughBindMountsAndStopsAtAFailure(t *testing.T) {
	NeedRoot(t)
	s := Mounted(t)
	s.Sh(`cd $MNT; mkdir -p t/{1,2} u/0 $1; for p in t/? u/0; do echo x >> $p/log; done`, s.Dir+"/bound")
	inNamespace := func(script string) string { return "cd " + s.Dir + "; unshare -m bash -euc '" + script + "'" }

	s.WantFailure(inNamespace(`mount -t tmpfs none $MNT/t/1; topicfs rm -f $MNT/t`), 1, "something else is mounted there")
	s.WantFailure(inNamespace(`mount --bind $MNT/t bound; topicfs rm -f bound`), 1, "is a mount point")
	s.WantOutput(inNamespace(`mount --bind $MNT/t bound; topicfs rm -f bound/2 > /dev/null; topicfs status bound | cut -c 1-3`), "PAR\nt/0\nt/1\n")

	said := s.WantFailure(inNamespace(`mount --bind $MNT/t/1 $MNT/t/1; topicfs rm -f $MNT/t $MNT/u`), 1, "removed 1 of the 2 partitions")
	if !strings.Contains(said, "left as they were: "+s.Mnt+"/u") {
		t.Errorf("rm said %q", said)
	}
	s.WantOutput(`cd $MNT; grep . */*/log`, "t/1/log:x\nu/0/log:x\n")
}
